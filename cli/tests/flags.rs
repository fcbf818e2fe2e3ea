//! The command line itself. Because this test exists, `cargo test --workspace` builds the program for `tests/` too.

use std::process::Command;

fn bitshard(arguments: &[&str]) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_bitshard")).args(arguments).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn it_knows_its_version() {
    assert_eq!(bitshard(&["--version"]), format!("bitshard {}\n", env!("CARGO_PKG_VERSION")));
}
