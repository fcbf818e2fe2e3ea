//! A server process that a test can kill, stop, pause and start again. It never outlives its handle.

use std::{
    env,
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::Arc,
    thread,
};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::Wait;

const LOG_TAIL_LINES: usize = 30;

/// The program under test: `$BITSHARD`, or the one that cargo built along with the tests.
pub fn binary() -> PathBuf {
    let path = env::var_os("BITSHARD").map(PathBuf::from).unwrap_or_else(|| {
        // Not by the test's own path, since a doc test runs from a temporary folder.
        Path::new(env!("OUT_DIR")).ancestors().nth(3).expect("it is TARGET/build/PACKAGE/out").join("bitshard")
    });
    assert!(path.is_file(), "{} is missing: run `cargo build`, or test with --workspace", path.display());
    path
}

/// A temporary folder, removed when its last clone is dropped.
#[derive(Clone)]
pub struct Folder(Arc<TempDir>);

impl Folder {
    pub fn new() -> Self {
        Self(Arc::new(TempDir::with_prefix("bitshard-test-").expect("a temporary folder")))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// The path of `name` in the folder, as text, for use as an argument.
    pub fn join(&self, name: &str) -> String {
        self.path().join(name).display().to_string()
    }

    /// Writes a file and returns its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        let path = self.join(name);
        fs::write(&path, contents).expect("the temporary folder is writable");
        path
    }
}

impl Default for Folder {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let keep = thread::panicking() && env::var_os("KEEP_TEST_FOLDERS").is_some();
        if let Some(folder) = Arc::get_mut(&mut self.0).filter(|_| keep) {
            folder.disable_cleanup(true);
            eprintln!("kept {}", folder.path().display());
        }
    }
}

/// What a test adds to the usual way of starting a process.
#[derive(Clone, Debug, Default)]
pub struct Launch {
    /// A command that `exec`s the program, such as `ip netns exec NAME`.
    pub prefix: Vec<String>,
    /// Another program than [`binary`].
    pub program: Option<PathBuf>,
    pub flags: Vec<String>,
    pub env: Vec<(String, String)>,
    /// The IP address for a server to listen on, if not 127.0.0.1.
    pub host: Option<String>,
}

impl Launch {
    pub fn flags(mut self, flags: impl IntoIterator<Item: ToString>) -> Self {
        self.flags.extend(strings(flags));
        self
    }

    pub fn env(mut self, name: &str, value: impl ToString) -> Self {
        self.env.push((name.to_owned(), value.to_string()));
        self
    }

    pub fn prefix(self, prefix: impl IntoIterator<Item: ToString>) -> Self {
        Self { prefix: strings(prefix), ..self }
    }

    pub fn program(self, program: impl Into<PathBuf>) -> Self {
        Self { program: Some(program.into()), ..self }
    }

    pub fn host(self, host: impl ToString) -> Self {
        Self { host: Some(host.to_string()), ..self }
    }

    pub(crate) fn free_address(&self) -> String {
        format!("{}:{}", self.host.as_deref().unwrap_or("127.0.0.1"), crate::free_port())
    }

    /// The whole command. It inherits no `BITSHARD_…` or `AWS_…` setting from whoever runs the tests.
    pub(crate) fn command(&self, arguments: &[String]) -> Command {
        let program = self.program.clone().unwrap_or_else(binary).display().to_string();
        let mut words = self.prefix.iter().chain([&program]).chain(arguments).chain(&self.flags);
        let mut command = Command::new(words.next().expect("the program is among the words"));
        let is_setting = |name: &str| name.starts_with("BITSHARD_") || name.starts_with("AWS_");
        for (name, _) in env::vars_os().filter(|(name, _)| is_setting(&name.to_string_lossy())) {
            command.env_remove(name);
        }
        command.args(words).envs(self.env.iter().cloned());
        command
    }
}

pub(crate) fn strings(words: impl IntoIterator<Item: ToString>) -> Vec<String> {
    words.into_iter().map(|word| word.to_string()).collect()
}

pub struct Process {
    /// Changes to this and to `arguments` take effect at the next start.
    pub launch: Launch,
    pub arguments: Vec<String>,
    name: String,
    child: Option<Child>,
    folder: Folder,
}

impl Process {
    /// Starts a process whose stdout and stderr go to `NAME.log` in `folder`.
    pub fn spawn(folder: &Folder, name: &str, arguments: impl IntoIterator<Item: ToString>, launch: Launch) -> Self {
        let mut process =
            Self { launch, arguments: strings(arguments), name: name.to_owned(), child: None, folder: folder.clone() };
        process.start();
        process
    }

    /// Starts it again after it has ended. This does not wait until it serves.
    pub fn start(&mut self) {
        assert!(!self.is_running(), "{} is still running", self.name);
        let log = || File::options().create(true).append(true).open(self.log_path()).expect("the log opens");
        let mut command = self.launch.command(&self.arguments);
        command.stdin(Stdio::null()).stdout(log()).stderr(log());
        self.child = Some(command.spawn().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}")));
    }

    /// Gives one of its usual flags, such as `--listen`, another value for the next start.
    pub fn set_argument(&mut self, flag: &str, value: &str) {
        let at = self.arguments.iter().position(|word| word == flag).expect("the flag is among the arguments");
        self.arguments[at + 1] = value.to_owned();
    }

    pub fn is_running(&mut self) -> bool {
        self.child.as_mut().is_some_and(|child| child.try_wait().expect("the child is ours").is_none())
    }

    pub fn pid(&self) -> u32 {
        self.child.as_ref().expect("it was started").id()
    }

    pub fn signal(&mut self, signal: Signal) {
        assert!(self.is_running(), "{} is not running", self.name);
        send(self.child.as_ref().expect("it is running"), signal);
    }

    /// `kill -9`. It has ended when this returns. Killing it twice is harmless.
    pub fn kill(&mut self) {
        if let Some(child) = &mut self.child {
            child.kill().and_then(|()| child.wait()).expect("the child is ours");
        }
    }

    /// `kill -9`, then [`start`](Self::start).
    pub fn restart(&mut self) {
        self.kill();
        self.start();
    }

    /// Sends SIGTERM, and checks that it exits with success.
    pub async fn stop(&mut self) {
        self.signal(Signal::TERM);
        let status = self.exit().await;
        assert!(status.success(), "{} stopped with {status}", self.name);
    }

    pub fn pause(&mut self) {
        self.signal(Signal::STOP);
    }

    pub fn resume(&mut self) {
        self.signal(Signal::CONT);
    }

    /// Waits for it to end.
    pub async fn exit(&mut self) -> ExitStatus {
        let wait = Wait::new(format!("{} to exit", self.name));
        loop {
            match self.child.as_mut().expect("it was started").try_wait().expect("the child is ours") {
                Some(status) => return status,
                None => wait.tick().await,
            }
        }
    }

    /// All that it has printed, over all its starts.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log_path()).unwrap_or_default()).into_owned()
    }

    /// Waits for a line of the log that contains `text`, and returns it.
    pub async fn logged(&self, text: &str) -> String {
        let wait = Wait::new(format!("{} to log {text:?}", self.name));
        loop {
            match self.log().split_inclusive('\n').find(|line| line.contains(text) && line.ends_with('\n')) {
                Some(line) => return line.trim_end().to_owned(),
                None => wait.tick().await,
            }
        }
    }

    /// Its resident memory. Linux only.
    pub fn resident_bytes(&self) -> u64 {
        memory_bytes(self.pid(), "VmRSS")
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    fn log_path(&self) -> String {
        self.folder.join(&format!("{}.log", self.name))
    }
}

pub(crate) fn send(child: &Child, signal: Signal) {
    kill_process(Pid::from_child(child), signal).expect("the child is ours");
}

impl Drop for Process {
    fn drop(&mut self) {
        let ended = self.child.as_mut().and_then(|child| child.try_wait().ok().flatten());
        self.kill();
        if thread::panicking() {
            let state = ended.map_or("running".to_owned(), |status| status.to_string());
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(LOG_TAIL_LINES)..].join("\n");
            eprintln!("---- {} ({state}) ----\n{tail}", self.name);
        }
    }
}

/// Returns one of a running process's sizes, by its name in `/proc/PID/status`. Linux only.
pub fn memory_bytes(pid: u32, name: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).expect("the process is in /proc");
    let kib = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.strip_suffix("kB"));
    kib.and_then(|kib| kib.trim().parse::<u64>().ok()).expect("the process is running") * 1024
}
