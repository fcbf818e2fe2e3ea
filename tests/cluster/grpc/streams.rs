//! The streaming rpcs.

use bitshard_proto::v1::{command::Request, command_result::Response, *};
use bytes::Bytes;
use futures_util::{TryStreamExt, stream};
use tonic::Code;

use super::{call, increment, request, up};
use crate::noise;

fn set_stream(value: &[u8], declared: usize) -> Vec<SetStreamRequest> {
    let command = set_stream_request::Command::Set(request!(SetRequest { key: "large" }));
    let blocks = value.chunks(700_001).map(|block| request!(SetStreamRequest { data: Bytes::copy_from_slice(block) }));
    [request!(SetStreamRequest { command: command, length: declared as u64 })].into_iter().chain(blocks).collect()
}

#[tokio::test]
async fn large_values_stream_in_and_out_whole_or_not_at_all() {
    let ((_router, mut api), value) = (up().await, noise(1, 20_000_003));
    api.set_stream(stream::iter(set_stream(&value, value.len()))).await.unwrap();
    let short = api.set_stream(stream::iter(set_stream(&value[..2_000_000], value.len()))).await;
    assert_eq!(short.unwrap_err().code(), Code::InvalidArgument);

    let get = get_stream_request::Command::Get(request!(GetRequest { key: "large" }));
    let blocks: Vec<_> = api
        .get_stream(GetStreamRequest { command: Some(get) })
        .await
        .unwrap()
        .into_inner()
        .try_collect()
        .await
        .unwrap();
    assert_eq!(blocks[0].length, Some(value.len() as u64));
    assert!(blocks.iter().flat_map(|block| &block.data).eq(&value));

    let old = api.get_set_stream(stream::iter(set_stream(b"tiny", 4))).await.unwrap().into_inner();
    assert!(old.try_collect::<Vec<_>>().await.unwrap().iter().flat_map(|block| &block.data).eq(&value));
    assert_eq!(call!(api.get(GetRequest { key: "large" })).value.unwrap(), "tiny");
}

#[tokio::test]
async fn a_pipeline_answers_in_order_and_goes_on_past_a_failure() {
    let (_router, mut api) = up().await;
    let add = |number: usize| {
        Request::BitField(request!(BitFieldRequest { key: format!("n:{}", number % 10), operations: increment() }))
    };
    let bad = Request::GetBit(request!(GetBitRequest { offset: u64::MAX }));
    let batch = |requests: Vec<Request>, transaction| PipelineRequest {
        commands: requests.into_iter().map(|request| Command { request: Some(request) }).collect(),
        transaction,
    };
    let batches = [
        batch((0..5000).map(add).collect(), false),
        batch(vec![add(0), bad.clone()], true),
        batch(vec![bad, add(0)], false),
    ];
    let responses: Vec<_> =
        api.pipeline(stream::iter(batches)).await.unwrap().into_inner().try_collect().await.unwrap();
    let outcomes =
        responses.into_iter().flat_map(|response| response.results).map(|result| match result.response.unwrap() {
            Response::BitField(fields) => Ok(fields.results[0].value.unwrap()),
            Response::Error(error) => Err(Code::from(error.code)),
            other => panic!("{other:?}"),
        });
    let last = [Err(Code::Aborted), Err(Code::InvalidArgument), Err(Code::InvalidArgument), Ok(501)];
    assert!(outcomes.eq((0..5000).map(|number| Ok(number / 10 + 1)).chain(last)));
}

#[tokio::test]
async fn ingest_sets_bits_that_lists_and_keys_then_stream() {
    let (_router, mut api) = up().await;
    let ingest = |part: u32| IngestRequest {
        batches: vec![request!(IngestBatch {
            key: format!("day:{part}"),
            offsets: Vec::from_iter((0..100_000).map(|id| id * 4 + part))
        })],
        ..Default::default()
    };
    let answers = api.ingest(stream::iter([0, 1, 2].map(ingest))).await.unwrap().into_inner();
    assert_eq!(answers.map_ok(|answer| answer.changed).try_collect::<Vec<_>>().await.unwrap(), [100_000; 3]);

    let pages: Vec<_> = call!(api.query_list(QueryListRequest { expression: "day:0 | day:1 | day:2", start: 5_u64 }))
        .try_collect()
        .await
        .unwrap();
    assert!(pages.into_iter().flat_map(|page| page.offsets).eq((5..400_000).filter(|offset| offset % 4 != 3)));
    let pages: Vec<_> = call!(api.keys(KeysRequest { pattern: "day:[02]".to_owned() })).try_collect().await.unwrap();
    let mut keys: Vec<_> = pages.into_iter().flat_map(|page| page.keys).collect();
    keys.sort();
    assert_eq!(keys, ["day:0", "day:2"]);
}
