//! The `Node` service, which every node answers, blank or not.

use std::sync::Arc;

use bitshard_cluster::{
    MAP_POLL,
    map::{Announcement, ClusterMap},
    node_status::NodeStatus,
};
use bitshard_core::{FeatureLevel, Wire};
use bitshard_proto::internal::{self as pb, node_server::Node};
use tokio::time::timeout;
use tonic::{Request, Response, Status};

use super::Service;

#[tonic::async_trait]
impl Node for Service {
    async fn describe(&self, request: Request<pb::DescribeRequest>) -> Result<Response<pb::NodeStatus>, Status> {
        let (host, pb::DescribeRequest { with_map, with_slot_sizes }) = (&self.0, request.into_inner());
        let identity = *host.identity.borrow();
        let replica = match host.replica() {
            Some(replica) => Some(replica.reporter.status(with_slot_sizes).await),
            None => None,
        };
        // A level never falls, so `--max-feature-level` cannot hold back what the node's own shard has reached.
        let reached = replica.as_ref().map_or(FeatureLevel::ONE, |replica| replica.feature_level);
        let (map, max_level) = (host.directory.map(), host.config.max_level().max(reached));
        let status = NodeStatus {
            identity,
            advertised: host.config.advertise.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            max_level,
            is_held_back: max_level < FeatureLevel::LATEST,
            map_epoch: map.as_ref().map_or(0, |map| map.epoch),
            map: map.filter(|_| with_map).as_deref().cloned(),
            replica,
            obstacle: host.obstacles.first(),
        };
        Ok(Response::new(status.to_message()))
    }

    async fn await_map(&self, request: Request<pb::AwaitMapRequest>) -> Result<Response<pb::Announcement>, Status> {
        let (known_epoch, mut maps) = (request.into_inner().known_epoch, self.0.directory.watch_map());
        let is_news = |map: &Option<Arc<ClusterMap>>| map.as_ref().is_some_and(|map| map.epoch > known_epoch);
        let news = async { maps.wait_for(is_news).await.ok()?.as_deref().cloned() };
        let map = self.0.closing.run_until_cancelled(timeout(MAP_POLL, news)).await.and_then(Result::ok).flatten();
        Ok(Response::new(Announcement { map, addresses: Vec::new() }.to_message()))
    }

    async fn announce(&self, request: Request<pb::Announcement>) -> Result<Response<pb::Empty>, Status> {
        let Announcement { map, addresses } = Wire::from_message(request.into_inner())?;
        let mut identity = self.0.identity.subscribe();
        let own = *identity.borrow();
        // The controller announces each map to every address that the layout wants.
        self.0.note_missed();
        // A blank node takes only a map that lists it, and then joins its shard.
        let is_for_me = |map: &ClusterMap| own.assignment.is_some() || map.assignment_of(own.node).is_some();
        if map.filter(is_for_me).is_some_and(|map| self.0.directory.offer(&map)) {
            // This waits for the joining, so that the caller does not find the node blank afterwards.
            let _ = timeout(MAP_POLL, identity.wait_for(|now| now.assignment.is_some() || now.node != own.node)).await;
        }
        if own.assignment.is_some() && !addresses.is_empty() {
            self.0.directory.override_addresses(addresses);
        }
        Ok(Response::new(pb::Empty {}))
    }
}
