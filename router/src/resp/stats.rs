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
    at_reset: Mutex<Totals>,
}

#[derive(Clone, Default)]
pub struct Totals {
    pub accepted: u64,
    pub refused: u64,
    /// By command.
    pub commands: Vec<CommandTotals>,
}

#[derive(Clone, Copy)]
pub struct CommandTotals {
    pub calls: u64,
    pub errors: u64,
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
            at_reset: Mutex::default(),
        }
    }

    pub fn next_client_id(&self) -> u64 {
        self.clients.fetch_add(1, Relaxed) + 1
    }

    pub fn meter(&self, command: CommandId) -> &Meter {
        &self.meters[command.index()]
    }

    pub fn reset(&self) {
        *self.at_reset.lock().expect("no holder panics") = self.totals();
    }

    pub fn since_reset(&self) -> Totals {
        let before = self.at_reset.lock().expect("no holder panics");
        let mut totals = self.totals();
        totals.accepted -= before.accepted;
        totals.refused -= before.refused;
        for (now, before) in totals.commands.iter_mut().zip(&before.commands) {
            now.calls -= before.calls;
            now.errors -= before.errors;
            now.micros = now.micros.wrapping_sub(before.micros);
        }
        totals
    }

    fn totals(&self) -> Totals {
        let of =
            |meter: &Arc<Meter>| CommandTotals { calls: meter.calls(), errors: meter.errors(), micros: meter.micros() };
        let commands = self.meters.iter().map(of).collect();
        Totals { accepted: self.clients.load(Relaxed), refused: self.refused.get(), commands }
    }
}
