//! Opening ports. None is reachable from another machine without authentication, unless the operator insists.

use std::{
    io,
    net::{SocketAddr, ToSocketAddrs},
};

use anyhow::{Context, Result, bail};
use tokio::net::{TcpListener, TcpSocket};

/// Room for every client of a router that has just died to connect to this one at once.
const BACKLOG: u32 = 4096;

/// Where a server may listen.
#[derive(Clone, Copy)]
pub enum Reach {
    Anywhere,
    /// With the way to turn authentication on.
    Loopback(&'static str),
}

impl Reach {
    pub fn bind(self, flag: &str, address: SocketAddr) -> Result<TcpListener> {
        if let Self::Loopback(remedy) = self
            && !address.ip().to_canonical().is_loopback()
        {
            bail!(
                "{flag} {address} is beyond loopback, and nothing authenticates callers: {remedy}, or pass --allow-unauthenticated"
            );
        }
        bind(address).with_context(|| format!("cannot listen on {address} ({flag})"))
    }
}

pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// A clap parser for an address to listen on. A name with both kinds of address, such as `localhost`, means IPv4.
pub fn address(text: &str) -> Result<SocketAddr, String> {
    let found = text.trim().to_socket_addrs().map_err(|error| format!("{error}; expected HOST:PORT"))?;
    found.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| "the name has no address".to_owned())
}
