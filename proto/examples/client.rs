//! A tour of the gRPC API. With `bitshard up` running: `cargo run -p bitshard-proto --example client [URL]`.

use std::{env, error::Error};

use bitshard_proto::v1::{
    BitCountRequest, BitOpRequest, ClaimRequest, DeleteRequest, Operator, QueryListRequest, SetBitRequest,
    SetBitsRequest, bitmaps_client::BitmapsClient,
};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut client = BitmapsClient::connect(env::args().nth(1).unwrap_or("http://127.0.0.1:50051".into())).await?;
    let keys = ["monday", "tuesday", "either", "seats"].map(|name| format!("example:{name}"));
    client.delete(DeleteRequest { keys: keys.to_vec(), ..Default::default() }).await?;
    let [monday, tuesday, either, seats] = keys;

    let visits =
        SetBitsRequest { key: monday.clone(), offsets: vec![7, 42, 4_000_000_000], value: true, ..Default::default() };
    client.set_bits(visits).await?;
    client.set_bit(SetBitRequest { key: tuesday.clone(), offset: 42, value: true, ..Default::default() }).await?;

    // The keys may be on any shards.
    let sources = vec![monday.clone(), tuesday.clone()];
    client
        .bit_op(BitOpRequest { op: Operator::Or.into(), destination: either.clone(), sources, ..Default::default() })
        .await?;
    let count = client.bit_count(BitCountRequest { key: either, ..Default::default() }).await?.into_inner().count;
    println!("came on either day: {count}");

    let query = QueryListRequest { expression: format!("{monday} & ~{tuesday}"), ..Default::default() };
    let mut pages = client.query_list(query).await?.into_inner();
    while let Some(page) = pages.message().await? {
        println!("did not come back: {:?}", page.offsets);
    }

    // With an id, a retry gets the first reply and not a second seat.
    let claim = ClaimRequest { key: seats, request_id: format!("{:x}", fastrand::u128(..)), ..Default::default() };
    let (first, retry) = (client.claim(claim.clone()).await?.into_inner(), client.claim(claim).await?.into_inner());
    println!("seat: {:?}, and on a retry: {:?}", first.offsets, retry.offsets);
    Ok(())
}
