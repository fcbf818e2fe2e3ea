//! What the frontends report: rates, errors and latency by command, connections, and a log of slow commands.
//!
//! A frontend looks up its meters once. Recording then takes no lock, and costs the same for one call as for many.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use bitshard_cluster::TraceId;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, NoLabelSet},
    metrics::{MetricType, counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

/// The upper bounds of the latency buckets. One more bucket holds the rest.
const BOUNDS_MICROS: [u64; 16] = [
    100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000, 2_500_000,
    5_000_000, 10_000_000,
];

/// The label that tells the frontends apart. Dashboards depend on its name.
const FRONTEND_LABEL: &str = "door";

type FrontendLabel = [(&'static str, &'static str); 1];

#[derive(Clone, Debug)]
pub struct Telemetry {
    slow: Duration,
    meters: Arc<Meters>,
    connections: Family<FrontendLabel, Gauge>,
    refused_connections: Family<FrontendLabel, Counter>,
    slow_commands: Family<FrontendLabel, Counter>,
}

impl Telemetry {
    /// Commands that take `slow` or longer are logged.
    pub fn new(slow: Duration) -> Self {
        Self {
            slow,
            meters: Arc::default(),
            connections: Family::default(),
            refused_connections: Family::default(),
            slow_commands: Family::default(),
        }
    }

    pub fn register(&self, registry: &mut Registry) {
        registry.register_collector(Box::new(self.meters.clone()));
        registry.register("bitshard_router_connections", "Open client connections", self.connections.clone());
        registry.register(
            "bitshard_router_refused_connections",
            "Client connections refused at the limit",
            self.refused_connections.clone(),
        );
        registry.register("bitshard_router_slow_commands", "Entries in the slow log", self.slow_commands.clone());
    }

    /// Returns the meter of one command on one frontend (`grpc` or `resp`). Names come from the program, never from a
    /// client.
    pub fn meter(&self, frontend: &'static str, command: &str) -> Arc<Meter> {
        self.meters.0.lock().expect("no holder panics").entry((frontend, command.to_owned())).or_default().clone()
    }

    /// Counts the connections that a frontend has open.
    pub fn connections(&self, frontend: &'static str) -> Gauge {
        self.connections.get_or_create_owned(&[(FRONTEND_LABEL, frontend)])
    }

    /// Counts the connections that a frontend has refused.
    pub fn refused_connections(&self, frontend: &'static str) -> Counter {
        self.refused_connections.get_or_create_owned(&[(FRONTEND_LABEL, frontend)])
    }

    pub fn slow_threshold(&self) -> Duration {
        self.slow
    }

    /// Logs a command if it was slow, and returns whether it was. `command` is formatted only then, and must hold no key,
    /// value or token.
    pub fn log_if_slow(
        &self,
        frontend: &'static str,
        command: impl fmt::Display,
        elapsed: Duration,
        trace: TraceId,
    ) -> bool {
        let is_slow = elapsed >= self.slow;
        if is_slow {
            self.slow_commands.get_or_create(&[(FRONTEND_LABEL, frontend)]).inc();
            tracing::warn!(door = frontend, %command, elapsed_ms = elapsed.as_millis() as u64, %trace, "slow command");
        }
        is_slow
    }
}

/// The calls of one command on one frontend.
#[derive(Debug, Default)]
pub struct Meter {
    buckets: [AtomicU64; BOUNDS_MICROS.len() + 1],
    micros: AtomicU64,
    errors: AtomicU64,
}

impl Meter {
    /// Records `calls` calls that each took `elapsed`, of which `errors` failed.
    pub fn record(&self, elapsed: Duration, calls: u64, errors: u64) {
        let micros = elapsed.as_micros() as u64;
        self.buckets[BOUNDS_MICROS.partition_point(|&bound| bound < micros)].fetch_add(calls, Relaxed);
        self.micros.fetch_add(micros.saturating_mul(calls), Relaxed);
        if errors > 0 {
            self.errors.fetch_add(errors, Relaxed);
        }
    }

    pub fn calls(&self) -> u64 {
        self.buckets.iter().map(|bucket| bucket.load(Relaxed)).sum()
    }

    pub fn errors(&self) -> u64 {
        self.errors.load(Relaxed)
    }

    /// Returns the time that all the calls took together.
    pub fn micros(&self) -> u64 {
        self.micros.load(Relaxed)
    }
}

#[derive(Debug, Default)]
struct Meters(Mutex<BTreeMap<(&'static str, String), Arc<Meter>>>);

impl Collector for Meters {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let meters = self.0.lock().expect("no holder panics");
        let labelled = || {
            meters
                .iter()
                .map(|((frontend, command), meter)| ([(FRONTEND_LABEL, *frontend), ("command", command)], meter))
        };

        let counters = [
            ("bitshard_router_commands", "Commands answered.", Meter::calls as fn(&Meter) -> u64),
            ("bitshard_router_command_errors", "Commands answered with an error.", Meter::errors),
        ];
        for (name, help, read) in counters {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Counter)?;
            for (labels, meter) in labelled() {
                family.encode_family(&labels)?.encode_counter::<NoLabelSet, _, u64>(&read(meter), None)?;
            }
        }

        let help = "Time from reading a command to having its reply.";
        let mut family =
            encoder.encode_descriptor("bitshard_router_command_seconds", help, None, MetricType::Histogram)?;
        // Most commands are never called, and an empty histogram is still 19 series.
        for (labels, meter) in labelled().filter(|(_, meter)| meter.calls() > 0) {
            let bounds = BOUNDS_MICROS.iter().map(|&micros| micros as f64 / 1e6).chain([f64::INFINITY]);
            let buckets: Vec<_> = bounds.zip(meter.buckets.iter().map(|bucket| bucket.load(Relaxed))).collect();
            let calls = buckets.iter().map(|(_, calls)| calls).sum();
            let seconds = meter.micros() as f64 / 1e6;
            family.encode_family(&labels)?.encode_histogram::<NoLabelSet>(seconds, calls, &buckets, None)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_of_calls_is_counted_call_by_call() {
        let telemetry = Telemetry::new(Duration::from_secs(1));
        let mut registry = Registry::default();
        telemetry.register(&mut registry);
        telemetry.meter("resp", "getbit").record(Duration::from_millis(1), 64, 2);
        telemetry.meter("resp", "getbit").record(Duration::from_secs(60), 1, 0);
        for elapsed in [999, 1000] {
            telemetry.log_if_slow("resp", "getbit", Duration::from_millis(elapsed), TraceId(1));
        }

        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry).unwrap();
        for line in [
            r#"bitshard_router_commands_total{door="resp",command="getbit"} 65"#,
            r#"bitshard_router_command_errors_total{door="resp",command="getbit"} 2"#,
            r#"bitshard_router_command_seconds_bucket{le="0.0005",door="resp",command="getbit"} 0"#,
            r#"bitshard_router_command_seconds_bucket{le="0.001",door="resp",command="getbit"} 64"#,
            r#"bitshard_router_command_seconds_bucket{le="+Inf",door="resp",command="getbit"} 65"#,
            r#"bitshard_router_slow_commands_total{door="resp"} 1"#,
        ] {
            assert!(text.lines().any(|found| found == line), "no {line} in\n{text}");
        }
    }
}
