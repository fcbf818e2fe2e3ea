//! Builds the allocator with larger pages than its crate does.
//!
//! mimalloc leaves one block of each page unused, so its usual 64 KiB hold only seven dense chunks. Pages of 256 KiB take
//! about 5% less memory. The crate takes that setting only from the environment, which not every way of installing passes
//! on. The linker sees this copy first, and so has no use for the crate's.

use std::{env, path::PathBuf};

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if !env::var("TARGET").expect("cargo sets it").ends_with("-linux-gnu") {
        return;
    }
    let include = PathBuf::from(env::var_os("DEP_MIMALLOC_INCLUDE").expect("libmimalloc-sys sets it"));
    cc::Build::new()
        .file(include.join("../src/static.c"))
        .include(include)
        .define("MI_ARENA_SLICE_SHIFT", "18")
        // The rest is as the crate has it, with the feature `no_thp`.
        .define("MI_DEFAULT_ALLOW_THP", "0")
        .define("MI_NO_CXX_NEW_HANDLER", "1")
        .define("MI_DEBUG", "0")
        .define("NDEBUG", "1")
        .flags(["-fvisibility=hidden", "-ftls-model=initial-exec"])
        .warnings(false)
        .link_lib_modifier("+whole-archive")
        .compile("mimalloc_with_large_pages");
}
