//! A network of byte streams between numbered hosts, with distances, delays and partitions.
//!
//! It fails as TCP does. A cut link holds its bytes back, and delivers them if it heals before the ends have given up. A
//! process that ends closes its connections. A host that is unplugged says nothing, and resets them when it is back.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    io::{self, ErrorKind},
    pin::Pin,
    sync::{Arc, Mutex, MutexGuard},
    task::{Context, Poll, Waker},
    time::Duration,
};

use bitshard_cluster::socket::{Connector, Ends, Listener, Socket};
use bytes::Bytes;
use fastrand::Rng;
use futures_util::future::BoxFuture;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    sync::mpsc,
    time::sleep,
};
use tonic::transport::Uri;
use xxhash_rust::xxh3::Xxh3;

/// How soon a host dials again when it has had no answer.
const REDIAL: Duration = Duration::from_millis(50);

pub type Host = usize;

pub fn address(host: Host, port: u16) -> String {
    format!("{host}.invalid:{port}")
}

/// What a link from one host to another has lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cut {
    /// The bytes that go this way, whichever host has dialled.
    Bytes,
    /// The connections that the first host dials, as behind a firewall.
    Calls,
}

#[derive(Clone)]
pub struct Network(Arc<Mutex<State>>);

struct State {
    now: Duration,
    links: Links,
    listeners: BTreeMap<(Host, u16), mpsc::UnboundedSender<Socket>>,
    /// A connection is two pipes, whose indexes differ in the lowest bit.
    pipes: Vec<Pipe>,
    /// The pipes that have something on its way.
    busy: BTreeSet<usize>,
    random: Rng,
    trace: Xxh3,
}

#[derive(Default)]
struct Links {
    /// Two hosts are as far apart, there and back, as the more remote of them.
    round_trips: BTreeMap<Host, Duration>,
    /// One message in eight is delayed by up to this much.
    jitter: Duration,
    cuts: BTreeSet<(Host, Host, Cut)>,
    unplugged: BTreeSet<Host>,
}

/// One direction of a connection.
#[derive(Default)]
struct Pipe {
    from: Host,
    to: Host,
    is_from_caller: bool,
    on_its_way: VecDeque<(Duration, Segment)>,
    arrived: VecDeque<Segment>,
    reader: Option<Waker>,
    has_lost_its_reader: bool,
}

enum Segment {
    Data(Bytes),
    End,
    Reset,
}

impl Links {
    fn round_trip(&self, a: Host, b: Host) -> Duration {
        self.round_trips.get(&a).max(self.round_trips.get(&b)).filter(|_| a != b).copied().unwrap_or_default()
    }

    fn pass(&self, from: Host, to: Host, is_from_caller: bool) -> bool {
        let (caller, called) = if is_from_caller { (from, to) } else { (to, from) };
        let is_cut = self.cuts.contains(&(from, to, Cut::Bytes)) || self.cuts.contains(&(caller, called, Cut::Calls));
        !is_cut && !self.unplugged.contains(&from) && !self.unplugged.contains(&to)
    }
}

impl State {
    fn send(&mut self, index: usize, segment: Segment) {
        let (pipe, links) = (&mut self.pipes[index], &self.links);
        if links.unplugged.contains(&pipe.from) {
            return;
        }
        if let Segment::Data(bytes) = &segment {
            self.trace.update(&[self.now.as_millis() as u64, index as u64].map(u64::to_le_bytes).concat());
            self.trace.update(bytes);
        }
        let delay = if self.random.u8(..8) == 0 { links.jitter.mul_f64(self.random.f64()) } else { Duration::ZERO };
        pipe.on_its_way.push_back((self.now + links.round_trip(pipe.from, pipe.to) / 2 + delay, segment));
        self.busy.insert(index);
    }

    fn deliver(&mut self, index: usize) {
        let (pipe, mut is_unwanted) = (&mut self.pipes[index], false);
        if !self.links.pass(pipe.from, pipe.to, pipe.is_from_caller) {
            return;
        }
        while let Some((_, segment)) = pipe.on_its_way.pop_front_if(|(due, _)| *due <= self.now) {
            is_unwanted |= pipe.has_lost_its_reader && matches!(segment, Segment::Data(_));
            pipe.receive(segment);
        }
        if pipe.on_its_way.is_empty() {
            self.busy.remove(&index);
        }
        if is_unwanted {
            self.send(index ^ 1, Segment::Reset);
        }
    }
}

impl Pipe {
    fn receive(&mut self, segment: Segment) {
        self.arrived.extend((!self.has_lost_its_reader).then_some(segment));
        self.reader.take().into_iter().for_each(Waker::wake);
    }
}

impl Network {
    pub(super) fn new(seed: u64) -> Self {
        let (now, links, listeners, pipes, busy, trace) = Default::default();
        Self(Arc::new(Mutex::new(State { now, links, listeners, pipes, busy, random: Rng::with_seed(seed), trace })))
    }

    pub(super) fn advance_to(&self, now: Duration) {
        let mut state = self.state();
        state.now = now;
        state.busy.clone().into_iter().for_each(|pipe| state.deliver(pipe));
    }

    pub fn now(&self) -> Duration {
        self.state().now
    }

    /// Returns a hash of every byte that has been sent, with its time and its connection.
    pub fn trace(&self) -> u64 {
        self.state().trace.digest()
    }

    pub fn listen(&self, host: Host, port: u16) -> Box<dyn Listener> {
        let (sender, receiver) = mpsc::unbounded_channel();
        drop(self.state().listeners.insert((host, port), sender));
        Box::new(Port(port, receiver.into()))
    }

    pub fn connector(&self, host: Host) -> Arc<dyn Connector> {
        Arc::new(Dialler(self.clone(), host))
    }

    pub fn set_round_trip(&self, host: Host, time: Duration) {
        self.state().links.round_trips.insert(host, time);
    }

    pub fn set_jitter(&self, jitter: Duration) {
        self.state().links.jitter = jitter;
    }

    pub fn cut(&self, from: Host, to: Host, cut: Cut) {
        self.state().links.cuts.insert((from, to, cut));
    }

    pub fn separate(&self, a: Host, b: Host) {
        self.cut(a, b, Cut::Bytes);
        self.cut(b, a, Cut::Bytes);
    }

    pub fn heal(&self) {
        self.state().links.cuts.clear();
    }

    pub fn unplug(&self, host: Host) {
        self.state().links.unplugged.insert(host);
    }

    pub fn plug_in(&self, host: Host) {
        self.state().links.unplugged.remove(&host);
    }

    /// Breaks a host's connections at both ends, and loses what was on its way.
    pub fn reset(&self, host: Host) {
        for pipe in self.state().pipes.iter_mut().filter(|pipe| pipe.from == host || pipe.to == host) {
            pipe.receive(Segment::Reset);
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }
}

struct Dialler(Network, Host);

impl Connector for Dialler {
    fn connect(&self, uri: Uri) -> BoxFuture<'static, io::Result<Socket>> {
        let (network, caller) = (self.0.clone(), self.1);
        let called: Host = uri.host().and_then(|name| name.strip_suffix(".invalid")?.parse().ok()).unwrap();
        Box::pin(async move {
            let round_trip = || {
                let links = &network.state().links;
                let answers = links.pass(caller, called, true) && links.pass(called, caller, false);
                answers.then(|| links.round_trip(caller, called))
            };
            while round_trip().is_none() {
                sleep(REDIAL).await;
            }
            sleep(round_trip().unwrap() + Duration::from_millis(1)).await;
            let (outward, listener) = {
                let mut state = network.state();
                let listener = state.listeners.get(&(called, uri.port_u16().unwrap())).filter(|port| !port.is_closed());
                let listener = listener.cloned().ok_or(ErrorKind::ConnectionRefused)?;
                state.pipes.push(Pipe { from: caller, to: called, is_from_caller: true, ..Pipe::default() });
                state.pipes.push(Pipe { from: called, to: caller, ..Pipe::default() });
                (state.pipes.len() - 2, listener)
            };
            drop(listener.send(Box::new(End { network: network.clone(), outward: outward + 1 })));
            Ok(Box::new(End { network, outward }) as Socket)
        })
    }
}

/// One end of a connection. Writing never waits, since both of the product's protocols bound what is unread.
struct End {
    network: Network,
    outward: usize,
}

impl AsyncRead for End {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let pipe = &mut self.network.state().pipes[self.outward ^ 1];
        match pipe.arrived.front_mut() {
            Some(Segment::Data(bytes)) => {
                buffer.put_slice(&bytes.split_to(bytes.len().min(buffer.remaining())));
                if bytes.is_empty() {
                    pipe.arrived.pop_front();
                }
                Poll::Ready(Ok(()))
            }
            Some(Segment::End) => Poll::Ready(Ok(())),
            Some(Segment::Reset) => Poll::Ready(Err(ErrorKind::ConnectionReset.into())),
            None => {
                pipe.reader = Some(context.waker().clone());
                Poll::Pending
            }
        }
    }
}

impl AsyncWrite for End {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if !bytes.is_empty() {
            self.network.state().send(self.outward, Segment::Data(Bytes::copy_from_slice(bytes)));
        }
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.network.state().send(self.outward, Segment::End);
        Poll::Ready(Ok(()))
    }
}

impl Drop for End {
    fn drop(&mut self) {
        let mut state = self.network.state();
        state.send(self.outward, Segment::End);
        let inward = &mut state.pipes[self.outward ^ 1];
        (inward.has_lost_its_reader, inward.arrived) = (true, VecDeque::new());
    }
}

struct Port(u16, tokio::sync::Mutex<mpsc::UnboundedReceiver<Socket>>);

impl Listener for Port {
    fn accept(&self) -> BoxFuture<'_, (Socket, Ends)> {
        Box::pin(async {
            let Some(socket) = self.1.lock().await.recv().await else { return std::future::pending().await };
            let address = ([127, 0, 0, 1], self.0).into();
            (socket, Ends { peer: address, local: address })
        })
    }

    fn port(&self) -> io::Result<u16> {
        Ok(self.0)
    }
}
