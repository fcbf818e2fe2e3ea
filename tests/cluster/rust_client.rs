//! The Rust client's retries, credentials and streams. Its doc tests and the command line's tests use the rest.

use std::{collections::BTreeSet, fs, path::Path, time::Duration};

use bitshard_client::{
    Bytes, Client, Code,
    v1::{self, Kind, RestoreRequest, SetRequest, set_stream_request::Command},
};
use bitshard_tests::{Certificates, Cluster, Folder, Launch, Router, free_port, noise};
use futures_util::stream;
use prost::Message;
use prost_types::FileDescriptorSet;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

const CHECKOUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

async fn up() -> (Router, Client) {
    let router = Router::up(&Folder::new(), Launch::default()).await;
    let client = Client::connect(&router.grpc_address).await.unwrap();
    (router, client)
}

/// Returns the address of a proxy that passes a request for the key `counter` on, and hangs up once it is answered.
async fn losing_replies(router: String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let carry = async |mut near: TcpStream, mut far: TcpStream| -> std::io::Result<()> {
        let (mut request, mut reply, mut has_passed) = ([0; 4096], [0; 4096], false);
        loop {
            tokio::select! {
                read = near.read(&mut request) => match &request[..read?] {
                    [] => return Ok(()),
                    bytes => {
                        has_passed |= bytes.windows(7).any(|word| word == b"counter");
                        far.write_all(bytes).await?;
                    }
                },
                read = far.read(&mut reply) => match &reply[..read?] {
                    // A frame of type 1 has a response's headers.
                    [] | [_, _, _, 1, ..] if has_passed => return Ok(()),
                    bytes if has_passed && bytes.len() > 80 => return Ok(()),
                    bytes => near.write_all(bytes).await?,
                },
            }
        }
    };
    tokio::spawn(async move {
        while let Ok((near, _)) = listener.accept().await {
            tokio::spawn(carry(near, TcpStream::connect(&router).await.unwrap()));
        }
    });
    address
}

#[tokio::test]
async fn a_write_whose_reply_is_lost_applies_once() {
    let (router, client) = up().await;
    let proxy = losing_replies(router.grpc_address.clone()).await;
    let unlucky = Client::builder().patience(Duration::from_millis(300)).connect([&proxy]).await.unwrap();
    for unlucky in [unlucky.clone(), unlucky.without_request_ids()] {
        let error = unlucky.incr_by("counter", 1).await.unwrap_err();
        assert_eq!((error.code(), error.may_have_applied()), (Code::Unavailable, true), "{error}");
    }
    assert!(!unlucky.get("counter").await.unwrap_err().may_have_applied());
    assert_eq!(client.get("counter").await.unwrap().unwrap(), "2");

    // Of two calls by a new client, one begins at the proxy.
    let both = async || Client::builder().connect([&proxy, &router.grpc_address]).await.unwrap();
    let client = both().await;
    assert_eq!([client.incr_by("counter", 1).await.unwrap(), client.incr_by("counter", 1).await.unwrap()], [3, 4]);
    for (start, first) in [(Client::pipeline as fn(&Client) -> _, 5), (Client::transaction, 7)] {
        let client = both().await;
        for sum in [first, first + 1] {
            let mut batch = start(&client);
            let ticket = batch.add(client.incr_by("counter", 1));
            assert_eq!(batch.run().await.unwrap().take(ticket).unwrap(), sum);
        }
    }
}

#[tokio::test]
async fn calls_take_turns_among_the_routers_that_live() {
    let mut cluster = Cluster::start(1, 1).await;
    cluster.add_router().await;
    let mut addresses = Vec::from_iter(cluster.routers.iter().map(|router| router.grpc_address.clone()));
    addresses.push(format!("127.0.0.1:{}", free_port()));
    let client = Client::builder().patience(Duration::ZERO).connect(&addresses).await.unwrap();
    for sum in 1..=20 {
        assert_eq!(client.incr_by("n", 1).await.unwrap(), sum);
        if sum == 10 {
            for router in &cluster.routers {
                assert!(
                    router.http.metrics().await.lines().any(|line| line.contains("IncrBy") && !line.ends_with(" 0"))
                );
            }
            cluster.routers[0].kill();
        }
    }
    cluster.routers[1].kill();
    client.get("n").await.unwrap_err();
    let error = client.incr_by("n", 1).await.unwrap_err();
    assert_eq!((error.code(), error.may_have_applied()), (Code::Unavailable, false), "{error}");
    assert!(Client::builder().connect(&addresses).await.unwrap_err().message().contains(&addresses[2]));
}

#[tokio::test]
async fn a_token_and_tls_reach_the_router() {
    let certificates = Certificates::generate();
    let launch = Launch::default().flags(["--tls-cert", &certificates.certificate, "--tls-key", &certificates.key]);
    let router = Router::up(&Folder::new(), launch.env("BITSHARD_READ_TOKEN", "reader")).await;
    let trusting = |ca: &str| Client::builder().tls(fs::read(ca).unwrap()).token("reader");
    let client = trusting(&certificates.ca).connect([&router.grpc_address]).await.unwrap();
    assert!(!client.get_bit("a", 1).await.unwrap());
    for (client, code) in
        [(client.with_token("guess").unwrap(), Code::Unauthenticated), (client, Code::PermissionDenied)]
    {
        for error in [client.set_bit("a", 1, true).await.unwrap_err(), client.load("a", [1]).await.unwrap_err()] {
            assert_eq!((error.code(), error.may_have_applied()), (code, false));
        }
    }
    assert!(trusting(&Certificates::generate().ca).connect([&router.grpc_address]).await.is_err());
}

#[tokio::test]
async fn large_values_and_keys_of_any_bytes_move_between_databases() {
    let ((_router, client), large) = (up().await, Bytes::from(noise(1, 5 << 20)));
    let (other, set) = (client.with_database(7), SetRequest { key: "large".into(), ..Default::default() });
    other.set_stream(Command::Set(set.clone()), large.len() as u64, stream::iter([large.clone()])).await.unwrap();
    assert!(other.copy("large", b"\xff").await.unwrap() && other.move_key(b"\xff", 0).await.unwrap());
    assert_eq!(client.get_range_stream(b"\xff", 1, -1).await.unwrap().all().await.unwrap().concat(), large[1..]);
    let (length, previous) = other.get_set_stream(set, 0, stream::empty()).await.unwrap().unwrap();
    assert_eq!((length, previous.all().await.unwrap().concat()), (5 << 20, large.to_vec()));

    let records = client.dump(b"\xff").await.unwrap().all().await.unwrap();
    client.flush_all().await.unwrap();
    assert!(client.get_stream(b"\xff").await.unwrap().is_none());
    client.restore(stream::iter([RestoreRequest { records, replace: false }])).await.unwrap();
    assert_eq!(client.keys("*").await.unwrap().all().await.unwrap(), [&b"\xff"[..]]);
}

#[tokio::test]
async fn keys_are_listed_in_order_a_page_at_a_time() {
    let ((_router, client), mut random) = (up().await, fastrand::Rng::with_seed(1));
    let mut key = |length| {
        Vec::from_iter((0..random.usize(..4)).map(|_| random.choice(*b"ab\0\xff").unwrap()).chain(vec![b'x'; length]))
    };
    // Not even one shard's long keys fit a page.
    let keys = BTreeSet::from_iter((0..2000).map(|number| key(if number % 4 == 0 { 60_000 + number } else { 0 })));
    client.each(keys.iter().map(|key| client.set_bit(key, 0, true))).await.unwrap();
    client.create_numbers("numbers", 0).await.unwrap();
    for (glob, prefix, limit) in [("*", "", 1000), ("a*", "a", 7)] {
        let expected = Vec::from_iter(keys.iter().filter(|key| key.starts_with(prefix.as_bytes())).cloned());
        let mut listed = Vec::<Bytes>::new();
        while listed.len() < expected.len() {
            let page = client.list_keys(glob, listed.last().map(|key| &key[..]), limit);
            let (page, matching) = page.with(|request| request.kind = Kind::Bitmap.into()).await.unwrap();
            assert!(
                !page.is_empty() && page.len() <= limit as usize && matching as usize == expected.len() - listed.len()
            );
            listed.extend(page);
        }
        assert!(listed == expected, "{glob}");
    }
    assert_eq!(client.list_keys("*", None, 1001).await.unwrap_err().code(), Code::InvalidArgument);
}

#[test]
fn the_client_has_every_rpc() {
    let read = |name| fs::read_to_string(format!("{CHECKOUT}/clients/rust/src/{name}.rs")).unwrap();
    let source = ["rpcs", "streams", "batch", "load"].map(read).concat();
    let files = FileDescriptorSet::decode(v1::DESCRIPTORS).unwrap().file;
    for rpc in files.iter().flat_map(|file| &file.service).flat_map(|service| &service.method).map(|rpc| rpc.name()) {
        assert!(source.contains(&format!(" {rpc}(")) || source.contains(&format!("/{rpc}\"")), "{rpc}");
    }
}

/// The Python client makes its messages from this file.
#[test]
fn the_python_clients_copy_of_the_api_is_current() {
    let mut api = FileDescriptorSet::decode(v1::DESCRIPTORS).unwrap();
    api.file.iter_mut().for_each(|file| file.source_code_info = None);
    let (path, current) = (Path::new(CHECKOUT).join("clients/python/src/bitshard/api.binpb"), api.encode_to_vec());
    if std::env::var_os("UPDATE_PYTHON_API").is_some() {
        fs::write(&path, &current).unwrap();
    }
    assert!(fs::read(path).unwrap() == current, "run this test with UPDATE_PYTHON_API=1");
}

#[tokio::test]
async fn a_command_that_fails_between_its_steps_may_have_applied() {
    let router = Router::up(&Folder::new(), Launch::default().flags(["--max-feature-level", "1"])).await;
    let client = Client::connect(&router.grpc_address).await.unwrap();
    client.assign_names("no bitmap", ["ann"]).await.unwrap();
    assert!(!client.set_bit("no bitmap", 1, true).await.unwrap_err().may_have_applied());
    assert!(client.mark_names("users", "no bitmap", ["bob"], true).await.unwrap_err().may_have_applied());
    assert_eq!(client.count_names("users").await.unwrap(), 1);
}
