//! The example clients, and other people's tools. `tests/checks/other-clients` runs these.

use bitshard_tests::{Cli, Folder, Launch};

use super::{EXAMPLE_OUTPUT, up};

const CHECKOUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

fn program(name: &str, arguments: &[&str]) -> Cli {
    Cli::with(arguments, Launch::default().program(name))
}

#[tokio::test]
#[ignore = "needs python3 with grpcio-tools, and the Rust example built"]
async fn the_examples_print_the_right_answers() {
    let (router, _) = up().await;
    let expected = EXAMPLE_OUTPUT;
    let rust = std::env::current_exe().unwrap().with_file_name("../examples/client");
    assert_eq!(program(rust.to_str().unwrap(), &[&format!("http://{}", router.grpc_address)]).ok().await, expected);
    assert_eq!(
        program("python3", &[&format!("{CHECKOUT}/examples/client.py"), &router.grpc_address]).ok().await,
        expected
    );
}

#[tokio::test]
#[ignore = "needs grpcurl"]
async fn grpcurl_finds_the_api_by_reflection() {
    let (router, _) = up().await;
    let call = |rpc: &str, json: &str| {
        program("grpcurl", &["-plaintext", "-d", json, &router.grpc_address, &format!("bitshard.v1.Bitmaps/{rpc}")])
    };
    call("SetBit", r#"{"key": "a", "offset": 4294967295, "value": true}"#).ok().await;
    call("BitOp", r#"{"op": "OPERATOR_OR", "destination": "x", "sources": ["a", "b"]}"#).ok().await;
    assert_eq!(call("BitCount", r#"{"key": "x"}"#).json().await["count"], "1");
    assert!(call("SetBit", r#"{"key": "a", "offset": 4294967296}"#).output().await.stderr.contains("InvalidArgument"));
    let described = program("grpcurl", &["-plaintext", &router.grpc_address, "describe", "bitshard.v1.Bitmaps.SetBit"]);
    assert!(described.ok().await.contains("SETBIT: writes one bit"));
}

#[tokio::test]
#[ignore = "needs python3 with pyroaring"]
async fn pyroaring_and_bitshard_read_each_others_files() {
    let ((router, _), folder) = (up().await, Folder::new());
    let (theirs, ours) = (folder.join("theirs"), folder.join("ours"));
    let python = |script: &str| {
        let ids = "import pyroaring; ids = pyroaring.BitMap([*range(0, 300000, 3), *range(700000, 800000), 2**32 - 1])";
        program("python3", &["-c", &format!("{ids}; {script}")]).ok()
    };
    python(&format!("ids.run_optimize(); open({theirs:?}, 'wb').write(ids.serialize())")).await;
    router.cli(["import", "--key", "ids", &theirs]).ok().await;
    router.cli(["export", "--key", "ids", "--format", "roaring", "--output", &ours]).ok().await;
    assert_eq!(
        python(&format!("print(pyroaring.BitMap.deserialize(open({ours:?}, 'rb').read()) == ids)")).await,
        "True\n"
    );
}
