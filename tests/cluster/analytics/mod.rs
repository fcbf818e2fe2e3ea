//! Queries, reports, claims and dictionaries across three shards, held against plain sets.

mod breakdowns;
mod claims;
mod cli;
mod dictionaries;
mod id_spaces;
mod numbers;
mod partial;
mod queries;
mod repeats;
mod reports;

use std::collections::BTreeSet;

use bitshard_proto::v1::{QueryCountRequest, QueryCountResponse, bitmaps_client::BitmapsClient};
use bitshard_tests::{Folder, Launch, Resp, Router, Value};
use tonic::transport::Channel;

type Members = BTreeSet<u64>;

/// A three-shard cluster, and a client at each of its frontends.
struct Clients {
    resp: Resp,
    grpc: BitmapsClient<Channel>,
    router: Router,
    folder: Folder,
}

impl Clients {
    async fn open() -> Self {
        let folder = Folder::new();
        let router = Router::up(&folder, Launch::default()).await;
        Self { resp: router.resp().await, grpc: BitmapsClient::new(router.channel()), router, folder }
    }

    /// Sets bits in keys. An empty set stays a missing key.
    async fn load(&mut self, sets: impl IntoIterator<Item = (String, Members)>) {
        let sets: Vec<_> = sets.into_iter().filter(|(_, members)| !members.is_empty()).collect();
        let command = |(key, members): &(String, Members)| {
            members.iter().fold(format!("SETBITS {key} 1"), |line, member| format!("{line} {member}"))
        };
        let replies = self.resp.run_all(sets.iter().map(command)).await;
        assert_eq!(replies, Vec::from_iter(sets.iter().map(|(_, members)| Value::Int(members.len() as i64))));
    }

    async fn explain(&mut self, expression: &str) -> QueryCountResponse {
        let request = QueryCountRequest { expression: expression.into(), explain: true, ..Default::default() };
        self.grpc.query_count(request).await.unwrap_or_else(|status| panic!("{expression}: {status}")).into_inner()
    }

    /// The count that both frontends give.
    async fn count(&mut self, expression: &str) -> u64 {
        let count = self.explain(expression).await.count;
        assert_eq!(self.resp.call(&["BITQUERY", "COUNT", expression]).await, Value::Int(count as i64), "{expression}");
        count
    }
}

fn numbers(array: &Value) -> Vec<u64> {
    array.ints().into_iter().map(|number| number as u64).collect()
}
