//! Finds the servers to migrate from: one Redis, or every master of a Redis Cluster.
//!
//! Scanning a Redis Cluster's masters can miss a key that moves between them. So `survey` fails if any slot is moving
//! or unassigned, and a migration is complete only if the surveys before and after it find the same layout.
//! Likewise, a replica must be in step with its master in both surveys.

use std::{path::Path, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use tokio_rustls::{
    TlsConnector,
    rustls::{
        ClientConfig, RootCertStore,
        pki_types::{CertificateDer, pem::PemObject},
    },
};

use super::{
    info::Info,
    redis::{Address, Redis},
    url::Url,
};

const CLUSTER_SLOTS: u64 = 16_384;

pub struct Source {
    url: Url,
    tls: Option<TlsConnector>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Master {
    pub address: Address,
    /// Inclusive ranges of slots. Empty for a standalone Redis.
    slots: Vec<(u16, u16)>,
}

/// One database of one server.
pub struct Keyspace {
    pub address: Address,
    pub database: u32,
    /// Absent if the server keeps no count.
    pub keys: Option<u64>,
    /// Whether the server has `PEXPIRETIME`, which gives a key's exact deadline.
    pub tells_deadlines: bool,
}

pub struct Survey {
    pub layout: Vec<Master>,
    /// The databases that have keys and are to be copied.
    pub keyspaces: Vec<Keyspace>,
    /// The `Info::replication` of each server that is a replica.
    pub replications: Vec<String>,
}

impl Source {
    pub fn new(url: Url, ca: Option<&Path>) -> Result<Self> {
        let tls = match (url.tls, ca) {
            (false, None) => None,
            (true, Some(ca)) => Some(connector(ca).with_context(|| format!("cannot use {}", ca.display()))?),
            (true, None) => bail!("rediss:// needs --from-ca, such as /etc/ssl/certs/ca-certificates.crt"),
            (false, Some(_)) => bail!("--from-ca needs a rediss:// URL"),
        };
        Ok(Self { url, tls })
    }

    pub async fn connect(&self, address: &Address, database: u32) -> Result<Redis> {
        let mut redis = Redis::connect(address, self.tls.as_ref()).await?;
        if !self.url.credentials.is_empty() {
            let command: Vec<_> =
                [&b"AUTH"[..]].into_iter().chain(self.url.credentials.iter().map(Vec::as_slice)).collect();
            // Discard the server's error message, which may repeat the password.
            let refused = "it did not accept the user and the password; if it wants TLS, use rediss://";
            redis.call(&command).await.ok().context(refused)?;
        }
        if database != 0 {
            redis.call(&[b"SELECT", database.to_string().as_bytes()]).await?;
        }
        Ok(redis)
    }

    pub async fn survey(&self) -> Result<Survey> {
        let seed = &self.url.address;
        let (_, masters) = self.ask(seed).await.with_context(|| format!("Redis at {seed}"))?;
        let layout = masters.unwrap_or_else(|| vec![Master { address: seed.clone(), slots: Vec::new() }]);
        let (mut keyspaces, mut replications) = (Vec::new(), Vec::new());
        for Master { address, .. } in &layout {
            let whole = self.ask(address).await.and_then(|(info, _)| info.check_whole().map(|()| info));
            let info = whole.with_context(|| format!("Redis at {address}"))?;
            let wanted =
                info.key_counts().filter(|&(database, _)| self.url.database.is_none_or(|only| only == database));
            keyspaces.extend(wanted.map(|(database, keys)| Keyspace {
                address: address.clone(),
                database,
                keys,
                tells_deadlines: info.tells_deadlines(),
            }));
            replications.extend(info.replication());
        }
        Ok(Survey { layout, keyspaces, replications })
    }

    /// Returns a server's `INFO` and, if the server is in a Redis Cluster, the masters that it knows of.
    async fn ask(&self, address: &Address) -> Result<(Info, Option<Vec<Master>>)> {
        let mut redis = self.connect(address, 0).await?;
        let info = Info(redis.call(&[b"INFO"]).await?);
        if !info.is_on("cluster_enabled") {
            return Ok((info, None));
        }
        let nodes = redis.call(&[b"CLUSTER", b"NODES"]).await?;
        Ok((info, Some(masters(&nodes, address)?)))
    }
}

fn connector(ca: &Path) -> Result<TlsConnector> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_file_iter(ca)?.flatten());
    ensure!(!roots.is_empty(), "it holds no PEM certificate");
    let config = ClientConfig::builder_with_provider(bitshard_router::frontend::cryptography())
        .with_safe_default_protocol_versions()?;
    Ok(Arc::new(config.with_root_certificates(roots).with_no_client_auth()).into())
}

/// Returns the nodes that own slots. `nodes` is the reply to `CLUSTER NODES` from the server at `asked`.
fn masters(nodes: &str, asked: &Address) -> Result<Vec<Master>> {
    let mut masters = Vec::new();
    for line in nodes.lines() {
        let fields: Vec<_> = line.split_whitespace().collect();
        let [_id, place, _flags, _master, _ping, _pong, _epoch, _link, slots @ ..] = &fields[..] else {
            bail!("it sent a list of nodes that cannot be read")
        };
        // A node lists only its own migrating slots, which is why `survey` asks every master.
        ensure!(!slots.iter().any(|slot| slot.starts_with('[')), "its slots are moving; wait until they have settled");
        if !slots.is_empty() {
            masters.push(master(place, slots, asked).context("it sent a list of nodes that cannot be read")?);
        }
    }
    let ranges = masters.iter().flat_map(|master| &master.slots);
    let served: u64 = ranges.map(|&(first, last)| (first..=last).len() as u64).sum();
    ensure!(served == CLUSTER_SLOTS, "its cluster serves {served} of {CLUSTER_SLOTS} slots, so keys may be missing");
    masters.sort();
    Ok(masters)
}

/// Parses one master. `place` is `IP:PORT@BUS_PORT[,HOSTNAME[,…]]`. A node that has not met another node does not know
/// its own IP, so the host in `asked` is the fallback.
fn master(place: &str, slots: &[&str], asked: &Address) -> Option<Master> {
    let (ip, port) = place.split(['@', ',']).next()?.rsplit_once(':')?;
    let hostname = place.split(',').nth(1).unwrap_or_default();
    let host = [hostname, ip, &asked.host].into_iter().find(|host| !host.is_empty())?.to_owned();
    let range = |text: &&str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some((first.parse().ok()?, last.parse().ok()?))
    };
    let slots = slots.iter().map(range).collect::<Option<_>>()?;
    Some(Master { address: Address { host, port: port.parse().ok()? }, slots })
}

#[cfg(test)]
mod tests {
    use super::*;

    const NODES: &str = "a :7000@17000 myself,master - 0 0 1 connected 0-99 200\n\
        b ::1:7001@17001,,shard-id=x master - 0 0 2 connected 100-199\n\
        c 10.0.0.3:7002@17002,cache-3 master - 0 0 3 connected 201-16383\n\
        d 10.0.0.4:7003@17003 slave c 0 0 3 connected\n\
        e :0@0 master,fail,noaddr - 0 0 0 disconnected\n";

    fn addresses(nodes: &str) -> Result<Vec<String>> {
        let masters = masters(nodes, &Address { host: "seed".to_owned(), port: 1 })?;
        Ok(masters.iter().map(|master| master.address.to_string()).collect())
    }

    #[test]
    fn only_nodes_with_slots_are_read() {
        assert_eq!(addresses(NODES).unwrap(), ["[::1]:7001", "cache-3:7002", "seed:7000"]);
    }

    #[test]
    fn a_cluster_that_could_hide_keys_is_refused() {
        for (slots, cause) in [("", "16383 of 16384"), (" 200 [200->-b]", "moving"), (" x", "cannot be read")] {
            let error = addresses(&NODES.replace(" 200", slots)).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
