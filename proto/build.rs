//! Compiles the contracts with protox, so that building needs no protoc.

use std::{
    env,
    error::Error,
    fs,
    path::{Path, PathBuf},
};

use syn::{Item, TraitItem, parse_quote};

const PUBLIC: &[&str] = &["bitshard/v1/bitmaps.proto", "bitshard/v1/admin.proto"];
const INTERNAL: &[&str] = &["bitshard/internal/node.proto"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=protos");
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);

    let public = protox::compile(PUBLIC, ["protos"])?;
    fs::write(out_dir.join("v1.bin"), prost::Message::encode_to_vec(&public))?;
    tonic_prost_build::configure().bytes(".").compile_fds(public)?;
    add_default_rpcs(&out_dir.join("bitshard.v1.rs"))?;

    let internal = protox::compile(INTERNAL, ["protos"])?;
    fs::write(out_dir.join("internal.bin"), prost::Message::encode_to_vec(&internal))?;
    let mut builder = tonic_prost_build::configure().bytes(".").btree_map(".");
    // Rare, large variants stay out of line, so that a pipeline's commands are small.
    let large = "put write_range copy combine set_bits change_id_space remember lock_database put_head increment \
                 delete_if swap_databases set_numbers add_numbers";
    for variant in large.split(' ') {
        builder = builder.boxed(format!(".bitshard.internal.Command.op.{variant}"));
    }
    builder
        .boxed(".bitshard.internal.ShardBatch.step")
        .boxed(".bitshard.internal.Step.selection")
        .compile_fds(internal)?;
    Ok(())
}

/// Gives each rpc of the server traits a default body that answers UNIMPLEMENTED, so that a server which was written
/// against an earlier release, such as a mock in a user's tests, still compiles when an rpc is added. Tonic's own
/// `generate_default_stubs` would remove the traits' stream types, which those servers define.
fn add_default_rpcs(generated: &Path) -> Result<(), Box<dyn Error>> {
    let mut file = syn::parse_file(&fs::read_to_string(generated)?)?;
    for item in &mut file.items {
        let Item::Mod(syn::ItemMod { content: Some((_, items)), .. }) = item else { continue };
        for item in items {
            let Item::Trait(server) = item else { continue };
            for member in &mut server.items {
                let TraitItem::Fn(rpc) = member else { continue };
                rpc.default = Some(parse_quote!({
                    drop(request);
                    Err(tonic::Status::unimplemented("this server does not implement the rpc"))
                }));
            }
        }
    }
    Ok(fs::write(generated, prettyplease::unparse(&file))?)
}
