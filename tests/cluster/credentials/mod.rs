//! Changing the secrets, tokens, certificates and TLS of a cluster that serves.

mod certificates;
mod modes;
mod secrets;
mod upgrade;

use std::{fs, os::unix::fs::symlink};

use bitshard_tests::{Cluster, Folder, Process, wait_until};

/// Files that are laid out and replaced as in a Kubernetes Secret's volume: all at once, by a swap of one symbolic link.
struct Mount {
    folder: Folder,
    versions: usize,
}

impl Mount {
    fn new(files: &[(&str, &str)]) -> Self {
        let mut mount = Self { folder: Folder::new(), versions: 0 };
        mount.swap(files);
        for (name, _) in files {
            symlink(format!("..data/{name}"), mount.path(name)).unwrap();
        }
        mount
    }

    fn path(&self, name: &str) -> String {
        self.folder.join(name)
    }

    fn swap(&mut self, files: &[(&str, &str)]) {
        self.versions += 1;
        let version = format!("..{}", self.versions);
        fs::create_dir(self.path(&version)).unwrap();
        for (name, text) in files {
            self.folder.write(&format!("{version}/{name}"), text);
        }
        symlink(version, self.path("..next")).unwrap();
        fs::rename(self.path("..next"), self.path("..data")).unwrap();
    }

    /// Swaps the files, and waits until each server has logged `text` once more.
    async fn swap_until(&mut self, files: &[(&str, &str)], servers: &[&Process], text: &str) {
        let count = |server: &Process| server.log().matches(text).count();
        let before: Vec<usize> = servers.iter().map(|server| count(server)).collect();
        self.swap(files);
        for (server, before) in servers.iter().zip(before) {
            wait_until(text, async || count(server) > before).await;
        }
    }
}

fn servers(cluster: &Cluster) -> Vec<&Process> {
    cluster.nodes.iter().map(|node| &**node).chain(cluster.routers.iter().map(|router| &**router)).collect()
}
