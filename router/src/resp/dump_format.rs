//! The payload of DUMP and RESTORE: a string as Redis's snapshots encode it, a version, and a checksum.
//!
//! A payload is untrusted. Reading one allocates nothing until its declared length has been checked.

use bitshard_core::{block::Block, limits::VALUE_BYTES, parse_integer};
use bytes::{Buf, Bytes};
use crc::{CRC_64_REDIS, Crc, Table};

use super::args::ErrorReply;

/// The snapshot version of Redis 8.8. It takes no payload of a later one.
const VERSION: u16 = 14;
const STRING_TYPE: u8 = 0;
/// The codes of Redis's other types end here.
const LAST_TYPE: u8 = 40;

// The first byte of a string's encoding. Its top two bits are 00 or 01 for a short length, and otherwise it is one of these.
const LENGTH_14: u8 = 0x40;
const LENGTH_32: u8 = 0x80;
const LENGTH_64: u8 = 0x81;
const INT_8: u8 = 0xc0;
const INT_16: u8 = 0xc1;
const INT_32: u8 = 0xc2;
const LZF: u8 = 0xc3;

/// As in Redis, no string up to this length is compressed.
const SHORT_BYTES: usize = 20;
/// LZF's longest step makes 264 bytes of three, and its longest run of plain bytes has 32.
const LZF_GROWTH: usize = 88;
const LZF_PLAIN_BYTES: usize = 32;

static CHECKSUM: Crc<u64, Table<16>> = Crc::<u64, Table<16>>::new(&CRC_64_REDIS);
const BAD_FORMAT: ErrorReply = ErrorReply::new("ERR Bad data format");

/// Returns a value's payload. A value that does not compress is not copied.
pub fn encode(value: Vec<Block>) -> Vec<Block> {
    let (len, mut head) = (value.iter().map(Block::len).sum::<usize>(), vec![STRING_TYPE]);
    let body = if let Some(integer) = small_integer(&value, len) {
        put_integer(&mut head, integer);
        Vec::new()
    } else if let Some(compressed) = compress(&value, len) {
        head.push(LZF);
        put_length(&mut head, compressed.iter().map(Block::len).sum());
        put_length(&mut head, len);
        compressed
    } else {
        put_length(&mut head, len);
        value
    };
    let version = Block::Raw(Bytes::from_owner(VERSION.to_le_bytes()));
    let mut payload: Vec<Block> = [Block::Raw(head.into())].into_iter().chain(body).chain([version]).collect();
    let mut checksum = CHECKSUM.digest();
    payload.iter().for_each(|block| checksum.update(&block.expand()));
    payload.push(Block::Raw(Bytes::from_owner(checksum.finalize().to_le_bytes())));
    payload
}

fn small_integer(value: &[Block], len: usize) -> Option<i32> {
    let digits: Vec<u8> = value.iter().take_while(|_| len <= SHORT_BYTES).flat_map(Block::expand).collect();
    parse_integer(&digits)?.try_into().ok()
}

fn put_integer(out: &mut Vec<u8>, integer: i32) {
    let (code, width) = match (i8::try_from(integer), i16::try_from(integer)) {
        (Ok(_), _) => (INT_8, 1),
        (_, Ok(_)) => (INT_16, 2),
        _ => (INT_32, 4),
    };
    out.push(code);
    out.extend(&integer.to_le_bytes()[..width]);
}

fn put_length(out: &mut Vec<u8>, length: usize) {
    match length {
        ..0x40 => out.push(length as u8),
        0x40..0x4000 => out.extend([LENGTH_14 | (length >> 8) as u8, length as u8]),
        _ => out.extend([LENGTH_32].into_iter().chain((length as u32).to_be_bytes())),
    }
}

/// Returns `None` unless that saves at least four bytes. LZF only refers back, so each block can be compressed alone.
fn compress(value: &[Block], len: usize) -> Option<Vec<Block>> {
    if len <= SHORT_BYTES {
        return None;
    }
    let attempts: Vec<Option<Vec<u8>>> = value.iter().map(|block| lzf::compress(&block.expand()).ok()).collect();
    let size = |(attempt, block): (&Option<Vec<u8>>, &Block)| {
        attempt.as_ref().map_or(block.len() + block.len().div_ceil(LZF_PLAIN_BYTES), Vec::len)
    };
    if attempts.iter().zip(value).map(size).sum::<usize>() > len - 4 {
        return None;
    }
    let plain = |block: &Block| {
        let bytes = block.expand();
        bytes
            .chunks(LZF_PLAIN_BYTES)
            .flat_map(|run| [run.len() as u8 - 1].into_iter().chain(run.iter().copied()))
            .collect()
    };
    let finish =
        |(attempt, block): (Option<Vec<u8>>, &Block)| Block::Raw(attempt.unwrap_or_else(|| plain(block)).into());
    Some(attempts.into_iter().zip(value).map(finish).collect())
}

/// Returns the most that reading a payload of this length can make.
pub fn most_expanded(payload_len: usize) -> usize {
    payload_len.saturating_mul(LZF_GROWTH).min(VALUE_BYTES)
}

/// Returns a payload's value.
pub fn decode(payload: Bytes) -> Result<Bytes, ErrorReply> {
    let mut body = checked(payload).ok_or(ErrorReply::new("ERR DUMP payload version or checksum are wrong"))?;
    match body.try_get_u8() {
        Ok(STRING_TYPE) => take_string(&mut body).ok_or(BAD_FORMAT),
        Ok(..=LAST_TYPE) => {
            Err(ErrorReply::new("ERR Bad data format: the payload is no string, and bitshard has only strings"))
        }
        _ => Err(BAD_FORMAT),
    }
}

/// Returns what is before the version. A checksum of zero stands for none.
fn checked(mut payload: Bytes) -> Option<Bytes> {
    let (covered, checksum) = payload.split_last_chunk()?;
    let (body, version) = covered.split_last_chunk()?;
    let (checksum, body_len) = (u64::from_le_bytes(*checksum), body.len());
    let is_whole = u16::from_le_bytes(*version) <= VERSION && (checksum == 0 || checksum == CHECKSUM.checksum(covered));
    is_whole.then(|| payload.split_to(body_len))
}

fn take_string(input: &mut Bytes) -> Option<Bytes> {
    let digits = |integer: i32| Some(integer.to_string().into());
    let first = input.try_get_u8().ok()?;
    match first {
        INT_8 => digits(input.try_get_i8().ok()?.into()),
        INT_16 => digits(input.try_get_i16_le().ok()?.into()),
        INT_32 => digits(input.try_get_i32_le().ok()?),
        LZF => {
            let mut length = || take_length(input.try_get_u8().ok()?, input);
            let (compressed_len, len) = (length()?, length()?);
            let compressed = input.get(..compressed_len).filter(|_| len <= most_expanded(compressed_len))?;
            lzf::decompress(compressed, len).ok().filter(|value| value.len() == len).map(Bytes::from)
        }
        _ => take_length(first, input).filter(|&len| len <= input.len()).map(|len| input.split_to(len)),
    }
}

fn take_length(first: u8, input: &mut Bytes) -> Option<usize> {
    match first {
        ..LENGTH_14 => Some(first.into()),
        LENGTH_14..LENGTH_32 => Some(usize::from(first - LENGTH_14) << 8 | usize::from(input.try_get_u8().ok()?)),
        LENGTH_32 => input.try_get_u32().ok()?.try_into().ok(),
        LENGTH_64 => input.try_get_u64().ok()?.try_into().ok(),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use bitshard_core::request::Blocks;
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 500, ..Default::default() })]

        #[test]
        fn any_blocks_come_back_as_one_value(blocks in vec(vec(0..3_u8, 0..300).boxed().prop_union(vec(any::<u8>(), 0..80).boxed()), 0..4)) {
            let payload = encode(blocks.iter().map(|bytes| Block::Raw(bytes.clone().into())).collect());
            assert_eq!(decode(Blocks(payload).join()).unwrap(), blocks.concat());
        }
    }

    #[test]
    fn a_length_that_the_payload_cannot_make_is_refused() {
        let unchecked = |body: &[u8]| decode([body, &[9, 0], &[0; 8]].concat().into());
        assert_eq!(unchecked(b"\0\xc3\x05\x0b\0a\xe0\x01\0").unwrap(), "aaaaaaaaaaa");
        for body in [
            &b"\0\xc3\x05\x0c\0a\xe0\x01\0"[..],
            b"\0\xc3\x02\x80\x1f\xff\xff\xff\0a",
            b"\0\x81\xff\xff\xff\xff\xff\xff\xff\xf7",
            b"",
        ] {
            assert_eq!(unchecked(body), Err(BAD_FORMAT));
        }
    }
}
