//! What must hold for any bytes given to one of the parsers. None may panic.
//!
//! `seeds/` has a folder of inputs for each. `cargo test` runs those and mutations of them, so a finding becomes a test
//! by being copied there.

use bitshard_bitmap::{Bitmap, CHUNKS, Node, Operand, Piece, Program};
use bitshard_core::{
    Db, Wire,
    block::Block,
    command::Increment,
    evaluation::{EvaluateRequest, Goal},
    request::Blocks,
};
use bitshard_router::resp::{Parser, ProtocolError, dump_format, limits::Limits};
use bytes::{Bytes, BytesMut};

pub struct Target {
    pub name: &'static str,
    pub check: fn(&[u8]),
}

pub static TARGETS: [Target; 5] = [
    Target { name: "resp", check: resp },
    Target { name: "query", check: expression },
    Target { name: "piece", check: piece },
    Target { name: "payload", check: payload },
    Target { name: "float", check: float },
];

/// The commands are the same however the bytes are cut up.
fn resp(input: &[u8]) {
    for limits in [&Limits::AUTHENTICATED, &Limits::STRANGER] {
        let whole = commands(input, input.len().max(1), limits);
        assert_eq!(whole, commands(input, 1 + input.len() % 7, limits));
    }
}

fn commands(input: &[u8], step: usize, limits: &Limits) -> (Vec<Vec<Vec<u8>>>, Option<ProtocolError>) {
    let (mut parser, mut buffer, mut commands) = (Parser::default(), BytesMut::new(), Vec::new());
    for bytes in input.chunks(step) {
        buffer.extend_from_slice(bytes);
        loop {
            match parser.parse(&mut buffer, limits) {
                Ok(Some(args)) => commands.push((0..).map_while(|at| args.peek(at).map(<[u8]>::to_vec)).collect()),
                Ok(None) => break,
                Err(error) => return (commands, Some(error)),
            }
        }
        assert!(buffer.capacity() <= 4 * input.len() + 64, "a declared length has reserved memory");
    }
    (commands, None)
}

/// A node accepts every compiled program and reads it as it was meant, and an error is one printable line.
fn expression(input: &[u8]) {
    match bitshard_query::compile(Db::default(), input) {
        Ok(query) => {
            assert_eq!(query.program.outputs().len(), 1);
            if query.check_limits().is_ok() {
                let received =
                    EvaluateRequest::from_message(EvaluateRequest::new(query.clone(), Goal::Count).to_message());
                assert_eq!(received.expect("a node accepts the query").query, query);
            }
        }
        Err(error) => assert!(!error.to_string().contains(char::is_control), "{error}"),
    }
}

/// A piece that is accepted means the same when it is applied, evaluated in place, or encoded again.
fn piece(input: &[u8]) {
    let Ok(piece) = Piece::decode(Bytes::copy_from_slice(input)) else { return };
    let mut value = Bitmap::new();
    value.apply(&piece);
    assert_eq!(value.len(), piece.value_len());
    assert_eq!(value.ones_from(0).take(20_000).count() as u64, value.count().min(20_000));

    let nodes = vec![Node::Operand(0), Node::Operand(1), Node::Xor(vec![0, 1]), Node::And(vec![0, 1])];
    let program = Program::new(nodes, vec![0, 2, 3]).expect("the program is valid");
    let counts = program.count(&[Operand::Piece(&piece), Operand::Bitmap(&value)], 0..CHUNKS);
    assert_eq!(counts, [value.count(), 0, value.count()]);

    let mut copy = Bitmap::new();
    value.pieces(100).for_each(|piece| copy.apply(&Piece::decode(piece.into_bytes()).expect("our own piece")));
    assert_eq!(copy, value);
}

/// A payload of RESTORE's makes no more than its bound, and its value survives DUMP. A footer without a checksum is added,
/// which lets the input past that check.
fn payload(input: &[u8]) {
    drop(dump_format::decode(Bytes::copy_from_slice(input)));
    let Ok(value) = dump_format::decode([input, &[0; 10]].concat().into()) else { return };
    assert!(value.len() <= dump_format::most_expanded(input.len()));
    let again = Blocks(dump_format::encode(vec![Block::Raw(value.clone())])).join();
    assert_eq!(dump_format::decode(again), Ok(value));
}

/// Whatever INCRBYFLOAT stores, it can read again.
fn float(input: &[u8]) {
    let Ok(sum) = Increment::float(Bytes::copy_from_slice(input)).apply(b"0") else { return };
    assert!(Increment::float("0".into()).apply(sum.value.as_bytes()).is_ok(), "{}", sum.value);
}

#[cfg(test)]
mod tests {
    use std::fs;

    #[test]
    fn the_seeds_and_their_mutations_break_nothing() {
        let mut random = fastrand::Rng::with_seed(1);
        for target in &super::TARGETS {
            let seeds: Vec<_> =
                fs::read_dir(format!("{}/seeds/{}", env!("CARGO_MANIFEST_DIR"), target.name)).unwrap().collect();
            assert!(!seeds.is_empty());
            for seed in seeds {
                let seed = fs::read(seed.unwrap().path()).unwrap();
                for changes in (0..4).cycle().take(2000) {
                    let mut input = seed.clone();
                    for _ in 0..changes {
                        input[random.usize(..seed.len())] =
                            if random.bool() { random.u8(..) } else { seed[random.usize(..seed.len())] };
                    }
                    (target.check)(&input);
                }
            }
        }
    }
}
