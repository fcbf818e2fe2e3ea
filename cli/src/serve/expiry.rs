//! The gauge of when a process's certificates end. It shows those in use, and so follows every reload.

use std::fmt;

use bitshard_cluster::{Security, tls::MutualTls};
use bitshard_router::frontend::Tls;
use prometheus_client::{collector::Collector, encoding::DescriptorEncoder, metrics::MetricType};

use super::http::Metrics;

struct Expiry {
    client: Option<Tls>,
    cluster: Option<MutualTls>,
}

/// Adds the gauge, unless the process has no certificate.
pub fn register(metrics: &Metrics, client: Option<&Tls>, security: &Security) {
    if client.is_some() || security.tls.is_some() {
        let expiry = Expiry { client: client.cloned(), cluster: security.tls.clone() };
        metrics.lock().expect("no holder panics").register_collector(Box::new(expiry));
    }
}

impl Collector for Expiry {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let (name, help) = ("bitshard_certificate_expiry_timestamp_seconds", "When the certificate in use ends.");
        let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
        let membership = self.cluster.as_ref().map(|tls| tls.membership.get());
        for (certificate, expires) in [
            ("client", self.client.as_ref().map(|tls| tls.acceptors.get().expires)),
            ("cluster", membership.as_ref().map(|membership| membership.identity.expires)),
            ("cluster_ca", membership.as_ref().map(|membership| membership.authorities_expire)),
        ] {
            let Some(expires) = expires else { continue };
            family.encode_family(&[("certificate", certificate)])?.encode_gauge(&((expires.0 / 1000) as i64))?;
        }
        Ok(())
    }
}

impl fmt::Debug for Expiry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Expiry").finish_non_exhaustive()
    }
}
