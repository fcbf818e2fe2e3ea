//! Hosts in network namespaces, joined by a bridge, that can be cut off from each other.
//!
//! The bridge is made in the test's own namespace, so `tests/checks/faults` gives it a new one.

use std::{
    process::Command,
    sync::atomic::{AtomicU8, Ordering::Relaxed},
};

use bitshard_tests::Launch;

pub struct Network {
    id: u8,
    hosts: usize,
}

fn shell(script: &str) {
    let output = Command::new("sh").args(["-ec", script]).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
}

impl Network {
    pub fn new(hosts: usize) -> Self {
        static NEXT_ID: AtomicU8 = AtomicU8::new(0);
        assert!(std::env::var_os("IN_OWN_NETWORK").is_some(), "run this through tests/checks/faults");
        let network = Self { id: NEXT_ID.fetch_add(1, Relaxed), hosts };
        let id = network.id;
        shell(&format!("ip link add bridge{id} up type bridge; ip address add 10.77.{id}.254/24 dev bridge{id}"));
        for host in 0..hosts {
            let (name, address) = (network.name(host), network.address(host));
            shell(&format!(
                "ip netns add {name}; ip link add {name} up master bridge{id} type veth peer eth0 netns {name}
                 ip -n {name} address add {address}/24 dev eth0; ip -n {name} link set eth0 up; ip -n {name} link set lo up"
            ));
        }
        network
    }

    fn name(&self, host: usize) -> String {
        format!("host{}-{host}", self.id)
    }

    fn address(&self, host: usize) -> String {
        format!("10.77.{}.{}", self.id, host + 1)
    }

    pub fn on(&self, host: usize, launch: Launch) -> Launch {
        launch
            .prefix(["ip", "netns", "exec", &self.name(host)])
            .host(self.address(host))
            .flags(["--allow-unauthenticated"])
    }

    /// Silently drops what passes between these hosts and the others. The test itself still reaches all.
    pub fn isolate(&self, island: &[usize]) {
        let others: Vec<_> =
            (0..self.hosts).filter(|host| !island.contains(host)).map(|host| self.address(host)).collect();
        let chain = |hook, field| {
            format!(
                "chain {hook} {{ type filter hook {hook} priority 0; ip {field} {{ {} }} drop; }};",
                others.join(", ")
            )
        };
        for &host in island {
            let table = format!("table ip cut {{ {} {} }}", chain("input", "saddr"), chain("output", "daddr"));
            shell(&format!("echo '{table}' | ip netns exec {} nft -f -", self.name(host)));
        }
    }

    pub fn heal(&self, island: &[usize]) {
        island.iter().for_each(|&host| shell(&format!("ip netns exec {} nft flush ruleset", self.name(host))));
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        (0..self.hosts).for_each(|host| shell(&format!("ip link delete {0}; ip netns delete {0}", self.name(host))));
        shell(&format!("ip link delete bridge{}", self.id));
    }
}
