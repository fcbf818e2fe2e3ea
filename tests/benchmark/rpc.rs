//! The gRPC frontend: unary calls, and the pipeline stream.

use std::time::{Duration, Instant};

use bitshard_proto::v1::{
    Command, GetBitRequest, PipelineRequest, SetBitRequest, bitmaps_client::BitmapsClient, command::Request,
    command_result::Response as Outcome,
};
use futures_util::{future::join_all, stream};
use tonic::transport::Channel;

use crate::{
    pair::{cluster, run_ok},
    table::{heading, median, ms, per_second, quantile, row, timed},
};

const KEYS: usize = 10_000;
const BATCH: usize = 1000;

/// Bit 7 of every key is set beforehand, so both kinds of request must answer true.
fn request(writes: bool, number: usize) -> Request {
    let key = format!("key:{}", number * 7919 % KEYS);
    match writes {
        true => Request::SetBit(SetBitRequest { key, offset: 7, value: true, ..Default::default() }),
        false => Request::GetBit(GetBitRequest { key, offset: 7, ..Default::default() }),
    }
}

pub async fn run() {
    let cluster = cluster(3, 1, "everysec").await;
    run_ok(&mut cluster.resp().await, &(0..KEYS).map(|key| format!("SETBIT key:{key} 7 1")).collect::<Vec<_>>()).await;
    let client = BitmapsClient::new(cluster.channel());
    heading(&["gRPC, one connection", "rate", "median", "p99"]);
    for (name, writes) in [("GetBit", false), ("SetBit", true)] {
        for (callers, calls) in [(1, 10_000), (50, 2000)] {
            let (waits, time) = timed(join_all((0..callers).map(|_| unary(client.clone(), writes, calls)))).await;
            let (waits, title) = (waits.concat(), format!("{name}, unary, {callers} at a time"));
            row(&[
                &title,
                &per_second(waits.len() as f64 / time.as_secs_f64()),
                &ms(median(&waits)),
                &ms(quantile(&waits, 0.99)),
            ]);
        }
        let (batches, start) = (500, Instant::now());
        join_all((0..4).map(|_| pipeline(client.clone(), writes, batches))).await;
        let rate = (4 * batches * BATCH) as f64 / start.elapsed().as_secs_f64();
        row(&[&format!("{name}, 4 pipelines in batches of 1,000"), &per_second(rate), "", ""]);
    }
}

async fn unary(mut client: BitmapsClient<Channel>, writes: bool, calls: usize) -> Vec<Duration> {
    let mut waits = Vec::new();
    for _ in 0..calls {
        let start = Instant::now();
        assert!(match request(writes, fastrand::usize(..KEYS)) {
            Request::SetBit(request) => client.set_bit(request).await.unwrap().into_inner().previous,
            Request::GetBit(request) => client.get_bit(request).await.unwrap().into_inner().value,
            _ => unreachable!("there are two kinds"),
        });
        waits.push(start.elapsed());
    }
    waits
}

async fn pipeline(mut client: BitmapsClient<Channel>, writes: bool, batches: usize) {
    let commands = (0..BATCH).map(|number| Command { request: Some(request(writes, number)) }).collect();
    let requests = std::iter::repeat_n(PipelineRequest { commands, transaction: false }, batches);
    let (mut responses, mut right) = (client.pipeline(stream::iter(requests)).await.unwrap().into_inner(), 0);
    while let Some(response) = responses.message().await.unwrap() {
        let is_right = |outcome: &Outcome| match outcome {
            Outcome::SetBit(response) => response.previous,
            Outcome::GetBit(response) => response.value,
            _ => false,
        };
        right += response.results.into_iter().filter_map(|result| result.response).filter(is_right).count();
    }
    assert_eq!(right, batches * BATCH);
}
