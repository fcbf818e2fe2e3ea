//! With a build script, cargo sets `OUT_DIR`, by which the harness finds the target folder.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
}
