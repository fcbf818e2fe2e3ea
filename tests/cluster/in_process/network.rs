//! A network of byte streams between numbered hosts, with distances and partitions.
//!
//! It fails as TCP does. A cut link holds its bytes back, and delivers them if it heals before the ends have given up.
//! A connection takes a round trip to make, and breaks when either of its hosts crashes.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    sync::{Arc, Mutex},
    time::Duration,
};

use bitshard_cluster::socket::{Connector, Listener, Socket};
use futures_util::future::BoxFuture;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, duplex, split},
    sync::{mpsc, watch},
    time::{Instant, sleep, sleep_until},
};
use tonic::transport::Uri;

const BUFFER_BYTES: usize = 1 << 16;

pub type Host = usize;

pub fn address(host: Host) -> String {
    format!("host.invalid:{}", host + 1)
}

/// What a link from one host to another has lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cut {
    /// The bytes that go this way, whichever host has dialled.
    Bytes,
    /// The connections that the first host dials, as behind a firewall.
    Calls,
}

#[derive(Default)]
pub struct Network {
    listeners: Mutex<BTreeMap<Host, mpsc::UnboundedSender<Socket>>>,
    links: watch::Sender<Links>,
}

#[derive(Default)]
struct Links {
    /// Two hosts are as far apart, there and back, as the more remote of them.
    round_trips: BTreeMap<Host, Duration>,
    cuts: BTreeSet<(Host, Host, Cut)>,
    crashes: BTreeMap<Host, usize>,
}

impl Links {
    fn round_trip(&self, a: Host, b: Host) -> Duration {
        self.round_trips.get(&a).max(self.round_trips.get(&b)).filter(|_| a != b).copied().unwrap_or_default()
    }

    fn passes(&self, (from, to): (Host, Host), (caller, called): (Host, Host)) -> bool {
        !self.cuts.contains(&(from, to, Cut::Bytes)) && !self.cuts.contains(&(caller, called, Cut::Calls))
    }

    fn crashes(&self, host: Host) -> usize {
        self.crashes.get(&host).copied().unwrap_or(0)
    }
}

impl Network {
    pub fn listen(&self, host: Host) -> Box<dyn Listener> {
        let (sender, receiver) = mpsc::unbounded_channel();
        self.listeners.lock().unwrap().insert(host, sender);
        Box::new(Port(receiver.into()))
    }

    /// Returns a host's connector, which works until the host next crashes.
    pub fn connector(self: &Arc<Self>, host: Host) -> Arc<dyn Connector> {
        Arc::new(Dialler { network: self.clone(), host, crashes: self.links.borrow().crashes(host) })
    }

    pub fn set_round_trip(&self, host: Host, time: Duration) {
        self.links.send_modify(|links| _ = links.round_trips.insert(host, time));
    }

    pub fn cut(&self, from: Host, to: Host, cut: Cut) {
        self.links.send_modify(|links| _ = links.cuts.insert((from, to, cut)));
    }

    pub fn separate(&self, a: Host, b: Host) {
        self.cut(a, b, Cut::Bytes);
        self.cut(b, a, Cut::Bytes);
    }

    pub fn heal(&self) {
        self.links.send_modify(|links| links.cuts.clear());
    }

    pub fn crash(&self, host: Host) {
        self.listeners.lock().unwrap().remove(&host);
        self.links.send_modify(|links| *links.crashes.entry(host).or_default() += 1);
    }

    async fn until(&self, test: impl Fn(&Links) -> bool) {
        drop(self.links.subscribe().wait_for(test).await.unwrap());
    }

    /// Carries one direction of the connection `call`, until its sender closes it.
    async fn carry(
        &self,
        way: (Host, Host),
        call: (Host, Host),
        mut from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
    ) {
        let (sent, mut arriving) = mpsc::unbounded_channel();
        let send = async move {
            let mut buffer = vec![0; BUFFER_BYTES];
            while let Ok(len @ 1..) = from.read(&mut buffer).await {
                let due = Instant::now() + self.links.borrow().round_trip(way.0, way.1) / 2;
                let _ = sent.send((due, buffer[..len].to_vec()));
            }
        };
        let deliver = async move {
            while let Some((due, bytes)) = arriving.recv().await {
                if due > Instant::now() {
                    sleep_until(due).await;
                }
                self.until(|links| links.passes(way, call)).await;
                to.write_all(&bytes).await?;
            }
            self.until(|links| links.passes(way, call)).await;
            to.shutdown().await
        };
        let _ = tokio::join!(send, deliver);
    }
}

#[derive(Clone)]
struct Dialler {
    network: Arc<Network>,
    host: Host,
    crashes: usize,
}

impl Connector for Dialler {
    fn connect(&self, uri: Uri) -> BoxFuture<'static, io::Result<Socket>> {
        let Self { network, host, crashes } = self.clone();
        let called = Host::from(uri.port_u16().unwrap()) - 1;
        let (out, back) = ((host, called), (called, host));
        Box::pin(async move {
            network
                .until(|links| links.crashes(host) == crashes && links.passes(out, out) && links.passes(back, out))
                .await;
            let round_trip = network.links.borrow().round_trip(host, called);
            sleep(round_trip).await;
            let ((near, near_end), (far, far_end)) = (duplex(BUFFER_BYTES), duplex(BUFFER_BYTES));
            let listener = network.listeners.lock().unwrap().get(&called).cloned();
            listener.and_then(|listener| listener.send(Box::new(far)).ok()).ok_or(io::ErrorKind::ConnectionRefused)?;
            let lives = (crashes, network.links.borrow().crashes(called));
            tokio::spawn(async move {
                let ((near_reader, near_writer), (far_reader, far_writer)) = (split(near_end), split(far_end));
                let outward = network.carry(out, out, near_reader, far_writer);
                let homeward = network.carry(back, out, far_reader, near_writer);
                tokio::select! {
                    biased;
                    () = network.until(|links| (links.crashes(host), links.crashes(called)) != lives) => {}
                    _ = async { tokio::join!(outward, homeward) } => {}
                }
            });
            Ok(Box::new(near) as Socket)
        })
    }
}

struct Port(tokio::sync::Mutex<mpsc::UnboundedReceiver<Socket>>);

impl Listener for Port {
    fn accept(&self) -> BoxFuture<'_, (Socket, String)> {
        Box::pin(async {
            let Some(socket) = self.0.lock().await.recv().await else { return std::future::pending().await };
            (socket, "a peer".into())
        })
    }

    fn port(&self) -> io::Result<u16> {
        Ok(1)
    }
}
