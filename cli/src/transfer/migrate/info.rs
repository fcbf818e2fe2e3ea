//! What a server's `INFO` says about its keys, and whether they can be trusted to be all of them.

use anyhow::{Result, ensure};

/// A master pings its replicas every 10 seconds by default, but a replica calls a silent link down only after 60.
const SILENT_SECONDS: i64 = 30;

pub struct Info(pub String);

impl Info {
    fn field(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.field(name) == Some("1")
    }

    fn is_replica(&self) -> bool {
        matches!(self.field("role"), Some("slave" | "replica"))
    }

    /// Fails if the server may lack keys, or have old values. A replica in that state still answers reads.
    pub fn check_whole(&self) -> Result<()> {
        ensure!(
            self.0.lines().any(|line| line == "# Keyspace"),
            "it holds no keys; if it is a Sentinel, name the master"
        );
        if self.is_replica() {
            let [host, port] =
                ["master_host", "master_port"].map(|name| self.field(name).unwrap_or("?").escape_debug());
            let advice = format!("wait until it has caught up, or migrate from its master, {host}:{port}");
            ensure!(!self.is_on("master_sync_in_progress"), "it is a replica that is still syncing; {advice}");
            ensure!(
                self.field("master_link_status") == Some("up"),
                "it is a replica that is cut off from its master, or has not synced yet; {advice}"
            );
            let silence = self.field("master_last_io_seconds_ago").and_then(|text| text.parse().ok()).unwrap_or(0);
            ensure!(
                silence <= SILENT_SECONDS,
                "it is a replica that is cut off from its master, which has been silent for {silence} s; {advice}"
            );
        }
        ensure!(!self.is_on("loading"), "it is still loading its data; wait until it has finished");
        Ok(())
    }

    /// For a replica, a text that changes when it gets another master or, from Redis 8.2 on, syncs again. A full sync
    /// replaces every key, so a scan that spans one can miss some.
    pub fn replication(&self) -> Option<String> {
        let fields = ["master_host", "master_port", "master_replid", "master_total_sync_attempts"];
        self.is_replica().then(|| fields.map(|name| self.field(name).unwrap_or_default()).join(" "))
    }

    /// Whether the server has `PEXPIRETIME`.
    pub fn tells_deadlines(&self) -> bool {
        self.field("redis_version").and_then(|version| version.split('.').next()?.parse().ok()) >= Some(7_u32)
    }

    /// Each database and its number of keys, from lines such as `db0:keys=7,expires=0`. Kvrocks gives the count of its
    /// last `DBSIZE SCAN`, which is 0 if there was none, so its count is left out.
    pub fn key_counts(&self) -> impl Iterator<Item = (u32, Option<u64>)> {
        let is_counted = self.field("kvrocks_version").is_none();
        self.0.lines().filter_map(move |line| {
            let (database, counts) = line.strip_prefix("db")?.split_once(":keys=")?;
            Some((database.parse().ok()?, counts.split(',').next()?.parse().ok().filter(|_| is_counted)))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const REPLICA: &str = "loading:0\r\nrole:slave\r\nmaster_host:m\r\nmaster_port:7\r\nmaster_link_status:up\r\n\
        master_last_io_seconds_ago:9\r\nmaster_sync_in_progress:0\r\nmaster_replid:a\r\n# Keyspace\r\n";

    #[test]
    fn only_a_replica_in_step_with_its_master_is_whole() {
        Info(REPLICA.to_owned()).check_whole().unwrap();
        for (from, to, cause) in [
            ("progress:0", "progress:1", "still syncing"),
            (":up", ":down", "cut off from its master"),
            ("ago:9", "ago:45", "silent for 45 s; wait until it has caught up, or migrate from its master, m:7"),
            ("loading:0", "loading:1", "still loading"),
            ("# Keyspace", "# Sentinel", "Sentinel"),
        ] {
            let error = Info(REPLICA.replace(from, to)).check_whole().unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn a_replica_of_another_history_is_told_apart() {
        let replication = |from, to| Info(REPLICA.replace(from, to)).replication();
        assert_eq!(replication("ago:9", "ago:1"), replication("ago:9", "ago:2"));
        assert_ne!(replication("replid:a", "replid:b"), replication("replid:a", "replid:c"));
        assert_eq!(replication("slave", "master"), None);
    }
}
