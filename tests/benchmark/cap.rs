//! Control groups that hold one process to a share of a core, or to an amount of memory. Making one needs root.

use std::{
    fs,
    path::{Path, PathBuf},
};

/// Dropping it frees the process.
pub struct Cap {
    group: PathBuf,
    pid: u32,
}

impl Cap {
    pub fn on_cpu(pid: u32, quota_micros: u32, period_micros: u32) -> Self {
        let version_1 =
            [("cpu.cfs_period_us", period_micros.to_string()), ("cpu.cfs_quota_us", quota_micros.to_string())];
        Self::new(pid, "cpu", &version_1, ("cpu.max", format!("{quota_micros} {period_micros}")))
    }

    /// The page cache that the process fills from now on counts too.
    pub fn on_memory(pid: u32, bytes: u64) -> Self {
        Self::new(pid, "memory", &[("memory.limit_in_bytes", bytes.to_string())], ("memory.max", bytes.to_string()))
    }

    /// In version 1 the group is made within this process's own, so that every limit of that still holds.
    fn new(pid: u32, controller: &str, version_1: &[(&str, String)], version_2: (&str, String)) -> Self {
        let (groups, root) =
            (fs::read_to_string("/proc/self/cgroup").expect("this is Linux"), Path::new("/sys/fs/cgroup"));
        let own = groups.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
            controllers.split(',').any(|each| each == controller).then(|| root.join(controller).join(path))
        });
        let settings = if own.is_some() { version_1.to_vec() } else { vec![version_2] };
        let group = own.unwrap_or(root.into()).join(format!("bitshard-benchmark-{pid}"));
        fs::create_dir(&group).expect("capping a node needs root");
        for (file, value) in settings.into_iter().chain([("cgroup.procs", pid.to_string())]) {
            fs::write(group.join(file), value).expect("the group has the controller");
        }
        Self { group, pid }
    }
}

impl Drop for Cap {
    fn drop(&mut self) {
        let _ = fs::write(self.group.with_file_name("cgroup.procs"), self.pid.to_string());
        let _ = fs::remove_dir(&self.group);
    }
}
