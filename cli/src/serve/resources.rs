//! What the process takes from the operating system: open files and memory.

use std::{fmt, fs, thread, time::Duration};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::gauge::ConstGauge,
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const RETURN_MEMORY_EVERY: Duration = Duration::from_secs(4);

/// The usual soft limit of 1,024 is far below `--max-connections`.
pub fn raise_open_files_limit() {
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        tracing::info!(%error, limit = limit.current, "cannot raise the limit on open files");
    }
}

/// Returns the memory of the process's container, or else of its machine.
pub fn memory_limit() -> u64 {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory)
}

/// The allocator gives freed memory back only in the course of later allocations, so an idle server would keep it.
pub fn keep_returning_memory() {
    // A worker must release its own empty pages. The system calls that follow take milliseconds, so they get a thread.
    tokio::spawn(async {
        loop {
            tokio::time::sleep(RETURN_MEMORY_EVERY).await;
            mimalloc::collect(false);
        }
    });
    thread::spawn(|| {
        loop {
            thread::sleep(RETURN_MEMORY_EVERY);
            mimalloc::collect(true);
        }
    });
}

/// By default the allocator keeps freed memory for seconds, which is 100 MB under a fast load.
pub fn return_memory_promptly() {
    const PURGE_DELAY_MILLIS: std::ffi::c_long = 100;
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, PURGE_DELAY_MILLIS);
}

/// Prometheus's standard process metrics, as far as `/proc` has them.
#[derive(Debug)]
pub struct Usage;

impl Collector for Usage {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let open_files = fs::read_dir("/proc/self/fd").ok().map(|files| files.count() as u64);
        for (name, help, value) in [
            ("process_resident_memory_bytes", "Resident memory, with mapped files.", memory_bytes("VmRSS:")),
            ("process_anonymous_memory_bytes", "Resident memory, without mapped files.", memory_bytes("RssAnon:")),
            ("process_open_fds", "Open files and sockets.", open_files),
            ("process_max_fds", "The limit on open files and sockets.", getrlimit(Resource::Nofile).current),
        ] {
            let Some(gauge) = value.map(|value| ConstGauge::new(value as f64)) else { continue };
            gauge.encode(encoder.encode_descriptor(name, help, None, gauge.metric_type())?)?;
        }
        Ok(())
    }
}

fn memory_bytes(label: &str) -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix(label)?.strip_suffix("kB"))?;
    Some(kib.trim().parse::<u64>().ok()? * 1024)
}

#[cfg(all(test, target_os = "linux", target_env = "gnu"))]
mod tests {
    /// Fails if the linker has taken the crate's copy of the allocator, and not that of `build.rs`.
    #[test]
    fn a_page_of_the_allocator_holds_many_dense_chunks() {
        let blocks: Vec<Vec<u8>> = (0..200).map(|_| vec![1; 8192]).collect();
        let mut addresses: Vec<usize> = blocks.iter().map(|block| block.as_ptr().addr()).collect();
        addresses.sort_unstable();
        let longest_row = addresses.chunk_by(|block, next| next - block == 8192).map(<[usize]>::len).max();
        assert!(longest_row >= Some(31), "{longest_row:?}");
    }
}
