//! The libFuzzer program. `TARGET` names what it fuzzes; `tests/fuzz/run` builds and runs it.
#![no_main]

use std::{env, sync::LazyLock};

static TARGET: LazyLock<&bitshard_fuzz::Target> = LazyLock::new(|| {
    let name = env::var("TARGET").unwrap_or_default();
    bitshard_fuzz::TARGETS.iter().find(|target| target.name == name).expect("TARGET names a target")
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| (TARGET.check)(input));
