//! One run of a `bitshard` subcommand that ends by itself.

use std::{
    fs::{self, File},
    io::Write,
    process::{Child, ExitStatus, Stdio},
    thread,
    time::Duration,
};

use rustix::process::Signal;

use crate::{
    Folder, Launch, Wait,
    process::{send, strings},
};

#[must_use]
pub struct Cli {
    arguments: Vec<String>,
    launch: Launch,
    stdin: Vec<u8>,
}

impl Cli {
    pub fn new(arguments: impl IntoIterator<Item: ToString>) -> Self {
        Self::with(arguments, Launch::default())
    }

    pub fn with(arguments: impl IntoIterator<Item: ToString>, launch: Launch) -> Self {
        Self { arguments: strings(arguments), launch, stdin: Vec::new() }
    }

    pub fn args(self, more: impl IntoIterator<Item: ToString>) -> Self {
        Self { launch: self.launch.flags(more), ..self }
    }

    pub fn env(self, name: &str, value: impl ToString) -> Self {
        Self { launch: self.launch.env(name, value), ..self }
    }

    /// What it reads from stdin, through a pipe.
    pub fn stdin(self, bytes: impl Into<Vec<u8>>) -> Self {
        Self { stdin: bytes.into(), ..self }
    }

    pub fn spawn(self) -> Running {
        let folder = Folder::new();
        let file = |name| File::create(folder.join(name)).expect("the temporary folder is writable");
        let mut command = self.launch.command(&self.arguments);
        command.stdin(Stdio::piped()).stdout(file("stdout")).stderr(file("stderr"));
        let mut child = command.spawn().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        let mut pipe = child.stdin.take().expect("stdin is piped");
        // The program need not read it all.
        thread::spawn(move || pipe.write_all(&self.stdin).ok());
        Running { command: [self.arguments, self.launch.flags].concat().join(" "), child, folder }
    }

    pub async fn output(self) -> Output {
        self.spawn().output().await
    }

    /// Checks that it succeeds, and returns its stdout.
    pub async fn ok(self) -> String {
        self.output().await.ok()
    }

    /// Checks that it succeeds, and parses its stdout.
    pub async fn json(self) -> serde_json::Value {
        let text = self.ok().await;
        serde_json::from_str(&text).unwrap_or_else(|error| panic!("{error} in {text}"))
    }

    /// Checks that it reports a failure, without crashing, and returns its stderr.
    pub async fn fails(self) -> String {
        let Output { command, status, stderr, .. } = self.output().await;
        assert!(matches!(status.code(), Some(1 | 2)), "`bitshard {command}` ended with {status}\n{stderr}");
        stderr
    }
}

/// Dropping it kills the command.
pub struct Running {
    command: String,
    child: Child,
    folder: Folder,
}

impl Running {
    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().expect("the child is ours").is_none()
    }

    /// Does nothing if it has ended.
    pub fn signal(&mut self, signal: Signal) {
        if self.is_running() {
            send(&self.child, signal);
        }
    }

    /// What it has written to stderr so far.
    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&self.read("stderr")).into_owned()
    }

    pub async fn output(self) -> Output {
        let wait = Wait::new(format!("`bitshard {}` to end", self.command));
        self.output_by(wait).await
    }

    /// For a command that takes longer than a test may wait.
    pub async fn output_within(self, limit: Duration) -> Output {
        let wait = Wait::at_most(limit, format!("`bitshard {}` to end", self.command));
        self.output_by(wait).await
    }

    async fn output_by(mut self, wait: Wait) -> Output {
        while self.is_running() {
            wait.tick().await;
        }
        let status = self.child.wait().expect("the child is ours");
        Output { command: self.command.clone(), status, stdout: self.read("stdout"), stderr: self.stderr() }
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.folder.join(name)).unwrap_or_default()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).expect("the child is ours");
        if thread::panicking() {
            eprintln!("---- bitshard {} ----\n{}", self.command, self.stderr());
        }
    }
}

#[derive(Debug)]
pub struct Output {
    command: String,
    pub status: ExitStatus,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Output {
    /// Checks that it succeeded, and returns its stdout.
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.status.success(), "`bitshard {}` ended with {}\n{}", self.command, self.status, self.stderr);
        String::from_utf8(self.stdout).expect("stdout is text")
    }
}
