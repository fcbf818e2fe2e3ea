//! The frontend's counters. Prometheus sees them only grow; INFO shows them since the last CONFIG RESETSTAT.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use prometheus_client::metrics::{counter::Counter, gauge::Gauge};
use tokio::time::Instant;

use super::commands::CommandId;
use crate::telemetry::{Meter, Telemetry};

pub struct Stats {
    pub started: Instant,
    pub connections: Gauge,
    pub refused: Counter,
    clients: AtomicU64,
    /// By command.
    meters: Vec<Arc<Meter>>,
    rejections: Vec<AtomicU64>,
    received_bytes: AtomicU64,
    sent_bytes: AtomicU64,
    at_reset: Mutex<Totals>,
}

#[derive(Clone, Default)]
pub struct Totals {
    pub accepted: u64,
    pub refused: u64,
    pub received_bytes: u64,
    pub sent_bytes: u64,
    /// By command.
    pub commands: Vec<CommandTotals>,
}

#[derive(Clone, Copy)]
pub struct CommandTotals {
    pub calls: u64,
    pub errors: u64,
    /// The calls that were turned away for their number of arguments or their role. They count as errors too.
    pub rejections: u64,
    pub micros: u64,
}

impl Stats {
    pub fn new(telemetry: &Telemetry) -> Self {
        Self {
            started: Instant::now(),
            connections: telemetry.connections("resp"),
            refused: telemetry.refused_connections("resp"),
            clients: AtomicU64::new(0),
            meters: CommandId::all().map(|command| telemetry.meter("resp", command.definition().name)).collect(),
            rejections: CommandId::all().map(|_| AtomicU64::new(0)).collect(),
            received_bytes: AtomicU64::new(0),
            sent_bytes: AtomicU64::new(0),
            at_reset: Mutex::default(),
        }
    }

    pub fn next_client_id(&self) -> u64 {
        self.clients.fetch_add(1, Relaxed) + 1
    }

    pub fn meter(&self, command: CommandId) -> &Meter {
        &self.meters[command.index()]
    }

    pub fn count_rejection(&self, command: CommandId) {
        self.rejections[command.index()].fetch_add(1, Relaxed);
    }

    pub fn count_traffic(&self, received_bytes: usize, sent_bytes: usize) {
        self.received_bytes.fetch_add(received_bytes as u64, Relaxed);
        self.sent_bytes.fetch_add(sent_bytes as u64, Relaxed);
    }

    pub fn reset(&self) {
        *self.at_reset.lock().expect("no holder panics") = self.totals();
    }

    pub fn since_reset(&self) -> Totals {
        let before = self.at_reset.lock().expect("no holder panics");
        let mut totals = self.totals();
        totals.accepted -= before.accepted;
        totals.refused -= before.refused;
        totals.received_bytes -= before.received_bytes;
        totals.sent_bytes -= before.sent_bytes;
        for (now, before) in totals.commands.iter_mut().zip(&before.commands) {
            now.calls -= before.calls;
            now.errors -= before.errors;
            now.rejections -= before.rejections;
            now.micros = now.micros.wrapping_sub(before.micros);
        }
        totals
    }

    fn totals(&self) -> Totals {
        let of = |(meter, rejections): (&Arc<Meter>, &AtomicU64)| CommandTotals {
            calls: meter.calls(),
            errors: meter.errors(),
            rejections: rejections.load(Relaxed),
            micros: meter.micros(),
        };
        let commands = self.meters.iter().zip(&self.rejections).map(of).collect();
        let [accepted, received_bytes, sent_bytes] =
            [&self.clients, &self.received_bytes, &self.sent_bytes].map(|count| count.load(Relaxed));
        Totals { accepted, refused: self.refused.get(), received_bytes, sent_bytes, commands }
    }
}
