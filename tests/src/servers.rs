//! The kinds of server that tests start. Each derefs to its [`Process`].

use std::{
    fs, io,
    ops::{Deref, DerefMut},
    path::{Path, PathBuf},
    time::Duration,
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tonic::transport::{Channel, Endpoint};

use crate::{Cli, Folder, Launch, Process, Resp, Value, Wait, free_port, process::strings};

/// A `bitshard node`.
pub struct Node {
    pub address: String,
    pub http: Http,
    pub data: PathBuf,
    process: Process,
}

impl Node {
    /// Starts a node on the folder `name`. This does not wait until it serves.
    pub fn spawn(folder: &Folder, name: &str, launch: Launch) -> Self {
        let (address, http, data) = (launch.free_address(), launch.free_address(), folder.join(name));
        let arguments = ["node", "--listen", &address, "--http", &http, "--data", &data];
        let process = Process::spawn(folder, name, arguments, launch);
        Self { address, http: Http(http), data: data.into(), process }
    }

    /// Waits until it listens and has loaded its data, if it has any.
    pub async fn started(&mut self) {
        self.http.passes("/startupz", &mut self.process).await;
    }

    /// Waits until it is a voter that has caught up with a leader, or has been blank for some seconds.
    pub async fn ready(&mut self) {
        self.http.passes("/readyz", &mut self.process).await;
    }

    /// Kills it and deletes its data. `start` brings it back blank.
    pub fn wipe(&mut self) {
        self.kill();
        fs::remove_dir_all(&self.data).expect("the data folder exists");
    }

    /// Stops it, copies its folder as a snapshot of its volume would, and starts it again.
    pub async fn copy_data(&mut self) -> Folder {
        let copy = Folder::new();
        self.kill();
        copy_folder(&self.data, copy.path()).expect("the folder can be copied");
        self.start();
        self.ready().await;
        copy
    }

    /// Kills it and puts a copy in the place of its folder. `start` brings it back on that.
    pub fn restore_data(&mut self, copy: &Folder) {
        self.wipe();
        copy_folder(copy.path(), &self.data).expect("the folder can be copied");
    }

    /// Kills it and gives it another address, which `start` will use.
    pub fn change_address(&mut self) {
        self.kill();
        self.address = self.launch.free_address();
        self.process.set_argument("--listen", &self.address);
    }
}

fn copy_folder(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    fs::read_dir(from)?.try_for_each(|entry| {
        let name = entry?.file_name();
        let (from, to) = (from.join(&name), to.join(&name));
        if from.is_dir() { copy_folder(&from, &to) } else { fs::copy(from, to).map(drop) }
    })
}

/// A `bitshard router`, or a `bitshard up`, which has the same ports.
pub struct Router {
    pub grpc_address: String,
    pub resp_address: String,
    pub http: Http,
    process: Process,
}

impl Router {
    /// Starts a router for `nodes`. This does not wait until it serves.
    pub fn spawn(folder: &Folder, name: &str, nodes: &[String], launch: Launch) -> Self {
        Self::with_ports(folder, name, ["router", "--nodes", &nodes.join(",")], launch)
    }

    /// Starts `bitshard up` with its data in `folder.join("data")`, and waits until it serves. This is the cheapest
    /// cluster for a test that kills no node.
    pub async fn up(folder: &Folder, launch: Launch) -> Self {
        let mut up = Self::with_ports(folder, "up", ["up", "--data", &folder.join("data")], launch);
        up.ready().await;
        up.spread_if_asked().await;
        up
    }

    fn with_ports(folder: &Folder, name: &str, command: [&str; 3], launch: Launch) -> Self {
        let [grpc_address, resp_address, http] = [(); 3].map(|()| launch.free_address());
        let ports = ["--grpc", &grpc_address, "--resp", &resp_address, "--http", &http];
        let process = Process::spawn(folder, name, command.iter().chain(&ports), launch);
        Self { grpc_address, resp_address, http: Http(http), process }
    }

    /// Waits until it has a cluster map.
    pub async fn ready(&mut self) {
        self.http.passes("/readyz", &mut self.process).await;
    }

    pub async fn resp(&self) -> Resp {
        Resp::connect(&self.resp_address).await
    }

    pub(crate) async fn spread_if_asked(&self) {
        if spreads_every_key() {
            let mut client = self.resp().await;
            for db in 0..16 {
                assert_eq!(client.run(&format!("SELECT {db}")).await, Value::ok());
                assert_eq!(client.call(&["BITSPREAD", "ADD", ""]).await, Value::ok());
            }
        }
    }

    /// A plain channel that connects on first use, and again after a restart.
    pub fn channel(&self) -> Channel {
        Endpoint::from_shared(format!("http://{}", self.grpc_address)).expect("a valid address").connect_lazy()
    }

    /// A client subcommand, such as `import`, aimed at this router.
    pub fn cli(&self, arguments: impl IntoIterator<Item: ToString>) -> Cli {
        Cli::new(arguments).env("BITSHARD_SERVER", &self.grpc_address)
    }
}

/// Starts a cluster for an example in the client's documentation. Returns it with its gRPC address.
pub async fn example_cluster() -> (Router, String) {
    let router = Router::up(&Folder::new(), Launch::default().flags(["--shards", "1"])).await;
    let address = router.grpc_address.clone();
    (router, address)
}

/// Whether each cluster that starts gets the empty spread prefix, in every database.
pub fn spreads_every_key() -> bool {
    std::env::var_os("SPREAD_EVERY_KEY").is_some()
}

/// A real `redis-server`, for checks that are kept apart from `cargo test` by `#[ignore]`.
pub struct Redis {
    pub address: String,
    process: Process,
}

impl Redis {
    /// Starts the `redis-server` on PATH in a folder of its own, saving nothing unless `flags` say so.
    pub async fn start(flags: &[&str]) -> Self {
        let (folder, port) = (Folder::new(), free_port().to_string());
        let arguments = strings(["--bind", "127.0.0.1", "--port", &port, "--save", "", "--dir", &folder.join("")]);
        let launch = Launch::default().program("redis-server").flags(flags);
        let mut process = Process::spawn(&folder, "redis", arguments, launch);
        let address = format!("127.0.0.1:{port}");
        let ping = async || Resp::try_connect(&address).await?.try_call(&["PING"]).await;
        let wait = Wait::new("redis-server to answer");
        while !ping().await.is_ok_and(|reply| !matches!(reply, Value::Error(text) if text.starts_with("LOADING"))) {
            assert!(process.is_running(), "redis-server has exited");
            wait.tick().await;
        }
        Self { address, process }
    }

    pub async fn resp(&self) -> Resp {
        Resp::connect(&self.address).await
    }
}

macro_rules! deref_to_process {
    ($($server:ty),*) => {$(
        impl Deref for $server {
            type Target = Process;
            fn deref(&self) -> &Process {
                &self.process
            }
        }

        impl DerefMut for $server {
            fn deref_mut(&mut self) -> &mut Process {
                &mut self.process
            }
        }
    )*};
}

deref_to_process!(Node, Router, Redis);

/// The address of a server's metrics and probes.
#[derive(Clone, Debug)]
pub struct Http(pub String);

fn has_declared_length(response: &[u8]) -> bool {
    let Some(end) = response.windows(4).position(|bytes| bytes == b"\r\n\r\n") else { return false };
    let head = String::from_utf8_lossy(&response[..end]).to_ascii_lowercase();
    head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok()) == Some(response.len() - end - 4)
}

impl Http {
    /// The status code and the body.
    pub async fn try_get(&self, path: &str) -> io::Result<(u16, String)> {
        let mut response = Vec::new();
        let exchange = async {
            let mut stream = TcpStream::connect(&self.0).await?;
            stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await?;
            // SeaweedFS often leaves the connection open after its response.
            while !has_declared_length(&response) && stream.read_buf(&mut response).await? > 0 {}
            io::Result::Ok(())
        };
        tokio::time::timeout(Duration::from_secs(20), exchange).await??;
        let response = String::from_utf8_lossy(&response);
        let (head, body) = response.split_once("\r\n\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
        let code = head.split(' ').nth(1).and_then(|code| code.parse().ok()).ok_or(io::ErrorKind::InvalidData)?;
        Ok((code, body.to_owned()))
    }

    pub async fn is_ok(&self, path: &str) -> bool {
        matches!(self.try_get(path).await, Ok((200, _)))
    }

    pub async fn metrics(&self) -> String {
        self.try_get("/metrics").await.expect("the server answers").1
    }

    /// The sum of the series of the metric `name` whose text holds all of `labels`, such as `command="setbit"`.
    pub async fn metric(&self, name: &str, labels: &[&str]) -> f64 {
        let metrics = self.metrics().await;
        let declared = metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
        assert!(declared.into_iter().any(|family| name.starts_with(family)), "there is no metric {name}");
        let series =
            metrics.lines().filter_map(|line| line.strip_prefix(name)).filter(|rest| rest.starts_with(['{', ' ']));
        let chosen = series.filter(|rest| labels.iter().all(|label| rest.contains(label)));
        chosen.map(|rest| rest.rsplit(' ').next().and_then(|value| value.parse::<f64>().ok()).expect("a number")).sum()
    }

    async fn passes(&self, probe: &str, process: &mut Process) {
        let wait = Wait::new(format!("{} to pass {probe}", process.name()));
        while !self.is_ok(probe).await {
            assert!(process.is_running(), "{} has exited", process.name());
            wait.tick().await;
        }
    }
}
