//! A cluster of separate node and router processes, formed and inspected through `bitshard cluster`.
//!
//! Nodes and routers are named by their index, which never changes.

use anyhow::{Context, ensure};
use serde_json::Value as Json;
use tonic::transport::Channel;

use crate::{Cli, Folder, Launch, Node, Resp, Router, Wait};

/// What to add when starting each kind of process.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub node: Launch,
    pub router: Launch,
    /// For `cluster apply` and `cluster status`.
    pub admin: Launch,
}

impl Options {
    /// Routers wait long enough that a busy test machine causes no error.
    pub fn patient() -> Self {
        Self::with_timeout("80s")
    }

    pub fn with_timeout(timeout: &str) -> Self {
        Self { router: Launch::default().flags(["--timeout", timeout]), ..Self::default() }
    }

    /// Sets a variable for all three kinds, as a cluster secret needs.
    pub fn env(self, name: &str, value: &str) -> Self {
        let Self { node, router, admin } = self;
        Self { node: node.env(name, value), router: router.env(name, value), admin: admin.env(name, value) }
    }
}

pub struct Cluster {
    pub nodes: Vec<Node>,
    pub routers: Vec<Router>,
    /// The nodes of each shard, as of the last [`apply`](Self::apply).
    pub layout: Vec<Vec<usize>>,
    pub options: Options,
    pub folder: Folder,
}

impl Cluster {
    /// A serving cluster with one router. Shard `s` has the nodes from `s * replicas` on.
    pub async fn start(shards: usize, replicas: usize) -> Self {
        Self::start_with(shards, replicas, Options::default()).await
    }

    pub async fn start_with(shards: usize, replicas: usize, options: Options) -> Self {
        let mut cluster = Self::empty(options);
        let layout: Vec<_> = (0..shards).map(|_| cluster.add_nodes(replicas)).collect();
        for node in &mut cluster.nodes {
            node.started().await;
        }
        cluster.apply(&layout).await;
        cluster.add_router().await;
        cluster.routers[0].spread_if_asked().await;
        cluster
    }

    /// No processes yet.
    pub fn empty(options: Options) -> Self {
        Self { nodes: Vec::new(), routers: Vec::new(), layout: Vec::new(), options, folder: Folder::new() }
    }

    /// Starts a blank node, without waiting for it.
    pub fn add_node(&mut self) -> usize {
        self.add_node_with(self.options.node.clone())
    }

    pub fn add_node_with(&mut self, launch: Launch) -> usize {
        let index = self.nodes.len();
        self.nodes.push(Node::spawn(&self.folder, &format!("node-{index}"), launch));
        index
    }

    pub fn add_nodes(&mut self, count: usize) -> Vec<usize> {
        (0..count).map(|_| self.add_node()).collect()
    }

    /// Starts a router that knows of every node so far, and waits until it serves.
    pub async fn add_router(&mut self) -> usize {
        self.add_router_with(self.options.router.clone()).await
    }

    pub async fn add_router_with(&mut self, launch: Launch) -> usize {
        let index = self.routers.len();
        self.routers.push(Router::spawn(&self.folder, &format!("router-{index}"), &self.addresses(), launch));
        self.routers[index].ready().await;
        index
    }

    /// The address of every node, running or not.
    pub fn addresses(&self) -> Vec<String> {
        self.nodes.iter().map(|node| node.address.clone()).collect()
    }

    /// The `cluster apply` for a layout, to add flags to, to run in the background or to see fail.
    pub fn apply_command(&self, layout: &[Vec<usize>]) -> Cli {
        let shard = |nodes: &Vec<usize>| nodes.iter().map(|&at| &*self.nodes[at].address).collect::<Vec<_>>().join(",");
        let shards = layout.iter().flat_map(|nodes| ["--shard".to_owned(), shard(nodes)]);
        Cli::with(["cluster", "apply"], self.options.admin.clone()).args(shards)
    }

    /// Makes the cluster match `layout`.
    pub async fn apply(&mut self, layout: &[Vec<usize>]) {
        self.apply_command(layout).ok().await;
        self.layout = layout.to_vec();
    }

    pub async fn try_status(&self) -> anyhow::Result<Status> {
        let arguments = ["cluster", "status", "--json", "--nodes", &self.addresses().join(",")];
        let output = Cli::with(arguments, self.options.admin.clone()).output().await;
        ensure!(output.status.success(), "`cluster status` failed: {}", output.stderr);
        let json = serde_json::from_slice(&output.stdout)?;
        Status::parse(&json).with_context(|| format!("`cluster status` printed {json}"))
    }

    pub async fn status(&self) -> Status {
        self.try_status().await.unwrap()
    }

    /// Waits until a shard has a leader, and returns that node.
    pub async fn leader(&self, shard: usize) -> usize {
        let wait = Wait::new(format!("shard {shard} to have a leader"));
        loop {
            let leader = self.try_status().await.ok().and_then(|status| status.shards.get(shard)?.leader.clone());
            match self.nodes.iter().position(|node| Some(&node.address) == leader.as_ref()) {
                Some(node) => return node,
                None => wait.tick().await,
            }
        }
    }

    /// Waits until every replica of a shard has applied as much as any.
    pub async fn settled(&self, shard: usize) {
        let wait = Wait::new(format!("the replicas of shard {shard} to catch up"));
        while self.status().await.shards[shard].replicas.iter().any(|replica| replica.lag != Some(0)) {
            wait.tick().await;
        }
    }

    /// The shard that a key is on.
    pub async fn shard_of(&self, key: &str) -> usize {
        let plan = self.resp().await.call(&["BITQUERY", "EXPLAIN", key]).await;
        plan.field("shards").array()[0].field("shard").int() as usize
    }

    /// A key on that shard: `prefix` and a number.
    pub async fn key_on(&self, shard: usize, prefix: &str) -> String {
        for key in (0..1000).map(|number| format!("{prefix}{number}")) {
            if self.shard_of(&key).await == shard {
                return key;
            }
        }
        panic!("no key is on shard {shard}")
    }

    /// A connection to the first router.
    pub async fn resp(&self) -> Resp {
        self.routers[0].resp().await
    }

    /// A gRPC channel to the first router.
    pub fn channel(&self) -> Channel {
        self.routers[0].channel()
    }

    /// A client subcommand, such as `import`, aimed at the first router.
    pub fn cli(&self, arguments: impl IntoIterator<Item: ToString>) -> Cli {
        self.routers[0].cli(arguments)
    }
}

/// What `cluster status --json` prints. The counts of a shard that did not answer read as 0.
#[derive(Clone, Debug)]
pub struct Status {
    pub shards: Vec<ShardStatus>,
    pub moving: bool,
    pub slots_to_move: u64,
    pub json: Json,
}

#[derive(Clone, Debug)]
pub struct ShardStatus {
    pub slots: u64,
    pub keys: u64,
    pub memory_bytes: u64,
    pub leader: Option<String>,
    pub replicas: Vec<ReplicaStatus>,
}

#[derive(Clone, Debug)]
pub struct ReplicaStatus {
    pub address: String,
    pub id: String,
    pub role: String,
    pub lag: Option<u64>,
}

impl Status {
    fn parse(json: &Json) -> Option<Self> {
        let text = |json: &Json| json.as_str().map(str::to_owned);
        let replica = |json: &Json| {
            Some(ReplicaStatus {
                address: text(&json["address"])?,
                id: text(&json["id"]).unwrap_or_else(|| json["id"].to_string()),
                role: text(&json["role"])?,
                lag: json["lag"].as_u64(),
            })
        };
        let shard = |json: &Json| {
            Some(ShardStatus {
                slots: json["slots"].as_u64()?,
                keys: json.get("keys")?.as_u64().unwrap_or(0),
                memory_bytes: json.get("memory_bytes")?.as_u64().unwrap_or(0),
                leader: text(&json["leader"]),
                replicas: json["replicas"].as_array()?.iter().map(replica).collect::<Option<_>>()?,
            })
        };
        Some(Self {
            shards: json["shards"].as_array()?.iter().map(shard).collect::<Option<_>>()?,
            moving: !matches!(json.get("moving")?, Json::Null | Json::Bool(false)),
            slots_to_move: json["slots_to_move"].as_u64()?,
            json: json.clone(),
        })
    }
}
