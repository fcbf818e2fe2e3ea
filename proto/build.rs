//! Compiles the contracts with protox, so that building needs no protoc.

use std::{env, error::Error, fs, path::PathBuf};

const PUBLIC: &[&str] = &["bitshard/v1/bitmaps.proto", "bitshard/v1/admin.proto"];
const INTERNAL: &[&str] = &["bitshard/internal/node.proto"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=protos");
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);

    let public = protox::compile(PUBLIC, ["protos"])?;
    fs::write(out_dir.join("v1.bin"), prost::Message::encode_to_vec(&public))?;
    tonic_prost_build::configure().bytes(".").compile_fds(public)?;

    let internal = protox::compile(INTERNAL, ["protos"])?;
    fs::write(out_dir.join("internal.bin"), prost::Message::encode_to_vec(&internal))?;
    let mut builder = tonic_prost_build::configure().bytes(".").btree_map(".");
    // Rare, large variants stay out of line, so that a pipeline's commands are small.
    for variant in ["put", "write_range", "copy", "combine"] {
        builder = builder.boxed(format!(".bitshard.internal.Command.op.{variant}"));
    }
    builder.compile_fds(internal)?;
    Ok(())
}
