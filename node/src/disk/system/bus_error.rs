//! Ending the process with a file's name when a read of that file's mapping fails.
//!
//! A node loads mapped bytes before it reads them, and gets an ordinary error then. This is for a file that is cut, or a
//! disk that fails, between those two moments. The kernel then sends SIGBUS, and the read cannot go on.
#![expect(unsafe_code, reason = "only a signal handler learns of a failed read")]

use std::{
    collections::BTreeMap,
    ffi::{c_int, c_void},
    mem,
    path::Path,
    ptr,
    sync::{Once, RwLock},
};

/// For each mapping's first address: the address after it, and what to say.
static MESSAGES: RwLock<BTreeMap<usize, (usize, String)>> = RwLock::new(BTreeMap::new());

/// A mapping is named for as long as this lives.
pub struct Named(usize);

pub fn name(mapped: &[u8], path: &Path) -> Named {
    static INSTALL: Once = Once::new();
    // SAFETY: All zeros is a valid `sigaction`, and the handler has the signature that `SA_SIGINFO` asks for.
    INSTALL.call_once(|| unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = handle as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGBUS, &action, ptr::null_mut());
    });
    let (start, message) = (mapped.as_ptr().addr(), format!("error: {} is damaged: a read failed\n", path.display()));
    MESSAGES.write().expect("no holder panics").insert(start, (start + mapped.len(), message));
    Named(start)
}

impl Drop for Named {
    fn drop(&mut self) {
        MESSAGES.write().expect("no holder panics").remove(&self.0);
    }
}

/// This allocates nothing. It may wait for the lock, since no holder of that reads a mapping.
extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: The kernel passes a valid `siginfo_t`, and `write`, `_exit`, `signal` and `raise` may be called in a handler.
    unsafe {
        let address = (*info).si_addr().addr();
        if let Ok(messages) = MESSAGES.read()
            && let Some((_, (end, message))) = messages.range(..=address).next_back()
            && address < *end
        {
            libc::write(libc::STDERR_FILENO, message.as_ptr().cast(), message.len());
            libc::_exit(1);
        }
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}

#[cfg(test)]
mod tests {
    use std::{env, fs, process::Command};

    use crate::disk::{Disk, SystemDisk};

    /// The test runs itself again, as the process that is ended.
    #[test]
    fn a_read_of_a_file_that_was_cut_ends_the_process_with_its_name() {
        if let Some(path) = env::var_os("FILE_TO_CUT") {
            fs::write(&path, [1; 1 << 16]).unwrap();
            let mapping = SystemDisk.map(path.as_ref()).unwrap();
            fs::write(&path, []).unwrap();
            panic!("{} was read", std::hint::black_box(mapping.bytes())[40_000]);
        }
        let path = env::temp_dir().join(format!("bitshard-cut-{}", std::process::id()));
        let mut child = Command::new(env::current_exe().unwrap());
        let output = child.arg("a_read_of_a_file_that_was_cut").env("FILE_TO_CUT", &path).output().unwrap();
        fs::remove_file(&path).unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && said.contains(&format!("{} is damaged", path.display())), "{said}");
    }
}
