//! Every rpc in the contracts, the internal ones too, against every credential that must not reach it.

use bitshard_proto::{internal, v1};
use bitshard_tests::{Certificates, Cli, Cluster, Launch, Options, Value};
use futures_util::stream;
use prost::Message;
use prost_types::FileDescriptorSet;
use tonic::{
    Code, Request,
    client::Grpc,
    metadata::MetadataMap,
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity},
};

const SECRET: &str = "the-cluster-secret";
/// In order of strength.
const TOKENS: [&str; 3] = ["token-for-reading", "token-for-writing", "token-for-the-admin"];
/// Every public rpc must be in one list, so a new one fails this test until its role has been thought about.
const BY_ROLE: [&str; 3] = [
    "GetBit BitCount BitPos BitFieldRo GetBits ListBits Get GetRange StrLen GetStream Exists Type Ttl ExpireTime \
     MemoryUsage Scan Keys DbSize Dump QueryCount QueryList Actives Retention Funnel Overlap FindNames ResolveOffsets \
     CountNames KeyDictionaries Pipeline GetMany Versions Transaction Digest RandomKey Lifecycle Frequency \
     Experiment GetNumbers NumberStats TopNumbers ListKeys",
    "SetBit BitField BitOp SetBits SetBitRange Claim Set GetSet SetRange Append SetStream GetSetStream Delete Rename \
     Copy Expire Persist QueryStore AssignNames MarkNames ForgetNames EraseNames AttachDictionary \
     Ingest IncrBy SetMany IncrByFloat IncrEx GetDel GetEx DeleteIf MoveKey CreateNumbers SetNumbers AddNumbers \
     DeleteNumbers",
    "FlushDb FlushAll Backup RecordBackup Restore Status AddSpreadPrefix RemoveSpreadPrefix ListSpreadPrefixes \
     SwapDb",
];

fn paths(descriptors: &[u8]) -> Vec<String> {
    let mut paths = Vec::new();
    for file in FileDescriptorSet::decode(descriptors).unwrap().file {
        for service in &file.service {
            paths.extend(
                service.method.iter().map(|rpc| format!("/{}.{}/{}", file.package(), service.name(), rpc.name())),
            );
        }
    }
    paths
}

/// How a call with one empty message begins. On the wire, every kind of rpc is a stream.
async fn knock(channel: Channel, path: &str, credential: impl FnOnce(&mut MetadataMap)) -> Code {
    let (mut client, mut request) = (Grpc::new(channel), Request::new(stream::iter([()])));
    credential(request.metadata_mut());
    if client.ready().await.is_err() {
        return Code::Unavailable;
    }
    let response = client.streaming(request, path.parse().unwrap(), tonic_prost::ProstCodec::<(), ()>::default()).await;
    response.err().map_or(Code::Ok, |status| status.code())
}

fn bearer(token: &str) -> impl FnOnce(&mut MetadataMap) {
    move |metadata| drop(metadata.insert("authorization", format!("Bearer {token}").parse().unwrap()))
}

fn secret(secret: &str) -> impl FnOnce(&mut MetadataMap) {
    |metadata| {
        drop(metadata.insert_bin("bitshard-secret-bin", tonic::metadata::MetadataValue::from_bytes(secret.as_bytes())))
    }
}

fn endpoint(scheme: &str, address: &str) -> Endpoint {
    Endpoint::from_shared(format!("{scheme}://{address}")).unwrap()
}

#[tokio::test]
async fn every_rpc_refuses_a_missing_or_weaker_credential() {
    let mut options = Options::default().env("BITSHARD_CLUSTER_SECRET", SECRET).env("BITSHARD_LOG_LEVEL", "trace");
    for (role, token) in ["READ", "WRITE", "ADMIN"].into_iter().zip(TOKENS) {
        options.router = options.router.env(&format!("BITSHARD_{role}_TOKEN"), token);
    }
    let cluster = Cluster::start_with(1, 1, options).await;
    let (router, node) = (cluster.channel(), endpoint("http", &cluster.nodes[0].address).connect_lazy());

    let public = paths(v1::DESCRIPTORS);
    assert_eq!(public.len(), BY_ROLE.join(" ").split(' ').count());
    for path in &public {
        let needed =
            BY_ROLE.iter().position(|rpcs| rpcs.split(' ').any(|rpc| path.ends_with(&format!("/{rpc}")))).expect(path);
        assert_eq!(knock(router.clone(), path, |_| {}).await, Code::Unauthenticated, "{path}");
        assert_eq!(knock(router.clone(), path, bearer(SECRET)).await, Code::Unauthenticated, "{path}");
        for (role, token) in TOKENS.into_iter().enumerate() {
            let code = knock(router.clone(), path, bearer(token)).await;
            assert!(
                (code == Code::PermissionDenied) == (role < needed) && code != Code::Unauthenticated,
                "{path}: {code}"
            );
        }
    }
    for path in &paths(internal::DESCRIPTORS) {
        assert_eq!(knock(node.clone(), path, |_| {}).await, Code::Unauthenticated, "{path}");
        assert_eq!(knock(node.clone(), path, bearer(TOKENS[2])).await, Code::Unauthenticated, "{path}");
        assert_eq!(knock(node.clone(), path, secret(TOKENS[2])).await, Code::Unauthenticated, "{path}");
        // With the secret, a replica still refuses a call that does not name it.
        let expected = if path.contains(".Node/") { Code::Ok } else { Code::Aborted };
        assert_eq!(knock(node.clone(), path, secret(SECRET)).await, expected, "{path}");
        assert_eq!(knock(router.clone(), path, bearer(TOKENS[2])).await, Code::Unimplemented, "{path}");
    }

    let flush = v1::Command { request: Some(v1::command::Request::FlushAll(Default::default())) };
    let mut request = Request::new(stream::iter([v1::PipelineRequest { commands: vec![flush], transaction: false }]));
    bearer(TOKENS[1])(request.metadata_mut());
    let mut responses = v1::bitmaps_client::BitmapsClient::new(router).pipeline(request).await.unwrap().into_inner();
    let result = responses.message().await.unwrap().unwrap().results.remove(0).response;
    assert!(
        matches!(result, Some(v1::command_result::Response::Error(error)) if error.code == Code::PermissionDenied as i32)
    );

    let stranger = Cli::new(["cluster", "apply", "--shard", &cluster.nodes[0].address]);
    assert!(stranger.fails().await.contains("the cluster secret is missing or wrong"));
    let logs = cluster.nodes[0].log() + &cluster.routers[0].log();
    assert!(TOKENS.iter().chain([&SECRET]).all(|credential| !logs.contains(credential)));
}

#[tokio::test]
async fn with_tls_only_certificates_of_the_cluster_reach_a_node() {
    let (own, foreign) = (Certificates::generate(), Certificates::generate());
    let mut options = Options::default()
        .env("BITSHARD_CLUSTER_TLS_CERT", &own.certificate)
        .env("BITSHARD_CLUSTER_TLS_KEY", &own.key)
        .env("BITSHARD_CLUSTER_TLS_CA", &own.ca);
    let mut cluster = Cluster::start_with(2, 3, options.clone()).await;
    let replies = cluster.resp().await.run_all(["SETBIT a 1 1", "SETBIT x 2 1", "BITOP OR y a x", "BITCOUNT y"]).await;
    assert_eq!(replies[3], Value::Int(2));

    let read = |file: &String| std::fs::read(file).unwrap();
    let trusting = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read(&own.ca)));
    let showing = |shown: &Certificates| {
        trusting.clone().identity(Identity::from_pem(read(&shown.certificate), read(&shown.key)))
    };
    let (address, describe) = (&cluster.nodes[0].address, "/bitshard.internal.Node/Describe");
    let secure = |tls| endpoint("https", address).tls_config(tls).unwrap().connect_lazy();
    assert_eq!(knock(secure(showing(&own)), describe, |_| {}).await, Code::Ok);
    for stranger in [secure(showing(&foreign)), secure(trusting.clone()), endpoint("http", address).connect_lazy()] {
        assert_ne!(knock(stranger, describe, |_| {}).await, Code::Ok);
    }

    options.router = options.router.flags(["--tls-cert", &own.certificate, "--tls-key", &own.key]);
    let router = cluster.add_router_with(options.router).await;
    let count = || cluster.routers[router].cli(["query", "count", "y"]);
    assert_eq!(count().args(["--tls-ca", &own.ca]).ok().await, "2\n");
    count().args(["--tls-ca", &foreign.ca]).fails().await;
    count().fails().await;
}

#[tokio::test]
async fn listening_beyond_loopback_without_a_credential_needs_a_flag() {
    let data = bitshard_tests::Folder::new();
    let node = ["node", "--data", &data.join("node"), "--listen", "0.0.0.0:0"];
    let router = ["router", "--nodes", "127.0.0.1:1", "--grpc", "127.0.0.1:0", "--resp", "0.0.0.0:0"];
    for arguments in [&node[..], &router] {
        assert!(Cli::with(arguments, Launch::default()).fails().await.contains("--allow-unauthenticated"));
    }
}
