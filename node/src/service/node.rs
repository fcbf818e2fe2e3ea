//! What any node answers, blank or not.

use std::sync::Arc;

use bitshard_proto::{
    internal::{Announcement, AwaitMapRequest, ClusterMap, DescribeRequest, Empty, NodeStatus, node_server::Node},
    shards::MAP_POLL,
};
use tokio::time::timeout;
use tonic::{Request, Response, Status};

use super::Service;
use crate::state::FEATURE_LEVEL;

#[tonic::async_trait]
impl Node for Service {
    async fn describe(&self, request: Request<DescribeRequest>) -> Result<Response<NodeStatus>, Status> {
        let (host, DescribeRequest { with_map, with_slot_sizes }) = (&self.0, request.into_inner());
        let identity = Some(*host.identity.borrow());
        let replica = match host.replica() {
            Some(replica) => Some(replica.status(with_slot_sizes).await),
            None => None,
        };
        let (map, obstacles) = (host.shards.map(), host.obstacles.lock().expect("no holder panics").clone());
        Ok(Response::new(NodeStatus {
            identity,
            advertised: host.config.advertise.clone().unwrap_or_default(),
            feature_level: FEATURE_LEVEL,
            map_epoch: map.as_ref().map_or(0, |map| map.epoch),
            map: map.filter(|_| with_map).as_deref().cloned(),
            replica,
            obstacle: obstacles.into_iter().find(|obstacle| !obstacle.is_empty()).unwrap_or_default(),
        }))
    }

    async fn await_map(&self, request: Request<AwaitMapRequest>) -> Result<Response<Announcement>, Status> {
        let (known_epoch, mut maps) = (request.into_inner().known_epoch, self.0.shards.watch_map());
        let is_news = |map: &Option<Arc<ClusterMap>>| map.as_ref().is_some_and(|map| map.epoch > known_epoch);
        let news = async { maps.wait_for(is_news).await.ok()?.as_deref().cloned() };
        let map = self.0.closing.run_until_cancelled(timeout(MAP_POLL, news)).await.and_then(Result::ok).flatten();
        Ok(Response::new(Announcement { map, addresses: Vec::new() }))
    }

    async fn announce(&self, request: Request<Announcement>) -> Result<Response<Empty>, Status> {
        let (Announcement { map, addresses }, mut identity) = (request.into_inner(), self.0.identity.subscribe());
        let own = *identity.borrow();
        let is_for_me =
            |map: &ClusterMap| own.assignment.is_some() || map.members().any(|member| member.id == own.node);
        if map.filter(is_for_me).is_some_and(|map| self.0.shards.offer(map)) {
            // So that the caller does not find it blank afterwards.
            let _ = timeout(MAP_POLL, identity.wait_for(|now| now.assignment.is_some() || now.node != own.node)).await;
        }
        if own.assignment.is_some() && !addresses.is_empty() {
            self.0.shards.introduce(addresses);
        }
        Ok(Response::new(Empty {}))
    }
}
