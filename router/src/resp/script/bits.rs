//! The library `bit`: operations on numbers as signed 32-bit integers.

use mlua::{Result, Variadic};

use super::sandbox::Library;

type Operation<Second> = (&'static str, fn(i32, Second) -> i32);

const UNARY: [Operation<()>; 3] =
    [("tobit", |bits, ()| bits), ("bnot", |bits, ()| !bits), ("bswap", |bits, ()| bits.swap_bytes())];
const FOLDS: [Operation<i32>; 3] = [("band", |a, b| a & b), ("bor", |a, b| a | b), ("bxor", |a, b| a ^ b)];
/// Each takes its distance modulo 32.
const SHIFTS: [Operation<u32>; 5] = [
    ("lshift", i32::wrapping_shl),
    ("rshift", |bits, by| (bits as u32).wrapping_shr(by) as i32),
    ("arshift", i32::wrapping_shr),
    ("rol", i32::rotate_left),
    ("ror", i32::rotate_right),
];

pub fn add_to(bit: &Library) -> Result<()> {
    for (name, apply) in UNARY {
        bit.add(name, move |_, _, number| Ok(apply(low_bits(number), ())))?;
    }
    for (name, apply) in FOLDS {
        bit.add(name, move |_, _, (first, rest): (f64, Variadic<f64>)| {
            Ok(rest.into_iter().map(low_bits).fold(low_bits(first), apply))
        })?;
    }
    for (name, apply) in SHIFTS {
        bit.add(name, move |_, _, (number, by)| Ok(apply(low_bits(number), low_bits(by) as u32)))?;
    }
    // A negative count of digits asks for capitals.
    bit.add("tohex", |_, _, (number, digits): (f64, Option<f64>)| {
        let (all, digits) = (format!("{:08x}", low_bits(number)), digits.map_or(8, low_bits));
        let kept = &all[8 - digits.unsigned_abs().min(8) as usize..];
        Ok(if digits < 0 { kept.to_ascii_uppercase() } else { kept.to_owned() })
    })
}

/// Rounds a number, and keeps its low 32 bits. The addition moves those to the end of the mantissa.
fn low_bits(number: f64) -> i32 {
    (number + (3_u64 << 51) as f64).to_bits() as i32
}
