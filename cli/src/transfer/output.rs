//! The output files and summaries of the transfer commands. An [`Output`] file appears under its final name only once
//! it is complete and synced.

use std::{
    fs::{self, File, Permissions},
    io::{self, BufWriter, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use serde_json::Value;
use tempfile::TempPath;
use tokio::signal::unix::{SignalKind, signal};

/// A file mode that lets the umask decide who may read the file.
pub const SHARED: u32 = 0o666;
pub const PRIVATE: u32 = 0o600;

/// A draft's name is this prefix and so many random letters and digits.
const DRAFT_PREFIX: &str = ".bitshard-";
const DRAFT_LETTERS: usize = 6;
/// No command that still runs leaves its draft untouched for this long.
const ABANDONED_AFTER: Duration = Duration::from_secs(60 * 60);

pub fn is_standard_stream(path: &Path) -> bool {
    path == Path::new("-")
}

pub struct Output {
    writer: BufWriter<Box<dyn Write + Send>>,
    /// `None` for standard output, a pipe or a device, which cannot be replaced by a rename.
    draft: Option<Draft>,
}

/// A temporary file that is renamed to `target` on success, and deleted if it is dropped before then.
struct Draft {
    file: File,
    path: TempPath,
    target: PathBuf,
}

impl Output {
    pub fn create(path: &Path, mode: u32) -> Result<Self> {
        Self::open(path, mode).with_context(|| format!("cannot write {}", path.display()))
    }

    fn open(path: &Path, mode: u32) -> io::Result<Self> {
        let over =
            |writer: Box<dyn Write + Send>, draft| Self { writer: BufWriter::with_capacity(1 << 18, writer), draft };
        if is_standard_stream(path) {
            return Ok(over(Box::new(io::stdout()), None));
        }
        let (target, mode) = match fs::metadata(path) {
            Ok(old) if old.is_file() => (fs::canonicalize(path)?, old.permissions().mode() & mode),
            Ok(_) => return Ok(over(Box::new(File::options().write(true).open(path)?), None)),
            Err(_) => (std::path::absolute(path)?, mode),
        };
        let (file, path) = tempfile::Builder::new()
            .prefix(DRAFT_PREFIX)
            .rand_bytes(DRAFT_LETTERS)
            .permissions(Permissions::from_mode(mode))
            .tempfile_in(folder_of(&target))?
            .into_parts();
        Ok(over(Box::new(file.try_clone()?), Some(Draft { file, path, target })))
    }

    /// Runs `work`. A regular file is created or replaced only if `work` succeeds.
    pub async fn fill<T>(mut self, work: impl AsyncFnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let done = if self.draft.is_some() {
            unless_stopped(work(&mut self), "no file was written").await?
        } else {
            work(&mut self).await?
        };
        self.writer.flush()?;
        if let Some(Draft { file, path, target }) = self.draft {
            file.sync_all()?;
            path.persist(&target).with_context(|| format!("cannot write {}", target.display()))?;
            File::open(folder_of(&target))?.sync_all()?;
        }
        Ok(done)
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// Runs `work`, but fails if SIGINT or SIGTERM comes first, so that the caller can clean up. `outcome` tells the user
/// what that leaves. From the first call on, those signals no longer end the process by themselves.
pub async fn unless_stopped<T>(work: impl Future<Output = Result<T>>, outcome: &str) -> Result<T> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::select! {
        done = work => done,
        _ = interrupt.recv() => bail!("interrupted; {outcome}"),
        _ = terminate.recv() => bail!("terminated; {outcome}"),
    }
}

/// Deletes the drafts that killed commands have left in a folder, as far as it can.
pub fn remove_abandoned_drafts(folder: &Path) {
    let is_random = |rest: &str| rest.len() == DRAFT_LETTERS && rest.bytes().all(|byte| byte.is_ascii_alphanumeric());
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let is_draft = entry.file_name().to_string_lossy().strip_prefix(DRAFT_PREFIX).is_some_and(is_random);
        let idle = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
        if is_draft && idle() > Some(ABANDONED_AFTER) {
            let _ = fs::remove_file(entry.path());
        }
    }
}

/// A JSON Lines file of the rows or keys that a command skipped. Entries are appended as the command runs, so that they
/// are kept if the command fails.
pub struct Journal {
    path: PathBuf,
    writer: BufWriter<File>,
}

impl Journal {
    pub fn create(path: &Path) -> Result<Self> {
        let file = File::create(path).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self { path: path.to_owned(), writer: BufWriter::new(file) })
    }

    pub fn add(&mut self, entry: &Value) -> Result<()> {
        writeln!(self.writer, "{entry}").with_context(|| format!("cannot write {}", self.path.display()))
    }

    pub fn flush(&mut self) -> Result<()> {
        self.writer.flush().with_context(|| format!("cannot write {}", self.path.display()))
    }
}

/// A command's final report, as JSON for programs and as text for people.
pub struct Summary {
    pub json: Value,
    pub text: String,
}

impl Summary {
    pub fn print(self, as_json: bool) {
        self.write(as_json, io::stdout());
    }

    /// Prints the summary, using standard error if `data` is standard output.
    pub fn print_beside(self, data: &Path, as_json: bool) {
        if is_standard_stream(data) { self.write(as_json, io::stderr()) } else { self.print(as_json) }
    }

    fn write(self, as_json: bool, mut stream: impl Write) {
        // Ignore write errors: the command has succeeded even if the reader has closed the pipe.
        let _ = if as_json { writeln!(stream, "{}", self.json) } else { writeln!(stream, "{}", self.text) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_failure_leaves_the_old_file_and_no_draft() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out");
        fs::write(&path, "old").unwrap();
        let write = async |succeed: bool| {
            let work = async |output: &mut Output| {
                output.write_all(&vec![b'n'; 1 << 20])?;
                if succeed { Ok(()) } else { bail!("failed") }
            };
            Output::create(&path, SHARED).unwrap().fill(work).await
        };

        write(false).await.unwrap_err();
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);

        write(true).await.unwrap();
        assert_eq!(fs::read(&path).unwrap().len(), 1 << 20);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
