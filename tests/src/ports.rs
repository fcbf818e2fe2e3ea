//! Loopback ports that stay free while their server is down.
//!
//! They lie below the range that systems use for outgoing connections and for port 0. A test program claims a block of
//! them by listening on its first port until it exits, and hands out each of the others once.

use std::{
    mem,
    net::{Ipv4Addr, TcpListener, TcpStream},
    ops::Range,
    sync::Mutex,
};

const BLOCK_PORTS: u16 = 100;
const BLOCKS: Range<u16> = 100..320;

/// A port that no other test, in this program or another, is given.
pub fn free_port() -> u16 {
    static UNUSED: Mutex<Range<u16>> = Mutex::new(0..0);
    let mut unused = UNUSED.lock().expect("ports have not run out");
    loop {
        // Probing by listening would lend the socket to any child that another thread is just starting.
        match unused.find(|&port| TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_err()) {
            Some(port) => return port,
            None => *unused = claim_block(),
        }
    }
}

fn claim_block() -> Range<u16> {
    let mut firsts: Vec<_> = BLOCKS.map(|block| block * BLOCK_PORTS).collect();
    fastrand::shuffle(&mut firsts);
    let claim = |first| Some((first, TcpListener::bind((Ipv4Addr::LOCALHOST, first)).ok()?));
    let (first, listener) = firsts.into_iter().find_map(claim).expect("a block of ports is free");
    mem::forget(listener);
    first + 1..first + BLOCK_PORTS
}
