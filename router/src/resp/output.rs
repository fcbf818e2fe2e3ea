//! Replies that are waiting for the socket, spelled in RESP2 or RESP3.
//!
//! Small replies are packed together, so that a group leaves in one write. Large strings are never copied: their blocks
//! are queued as they are, and each is freed once it is sent. A compressed block is expanded only when it is the next
//! to be sent.

use std::{collections::VecDeque, io::IoSlice, mem};

use bitshard_core::block::Block;
use bytes::{Buf, BufMut, BytesMut};

use super::value::Value;
use crate::dispatch::budgeted;

/// Strings from this size on are queued rather than copied, and packed replies are cut into blocks of about this size.
const BLOCK_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    #[default]
    Resp2 = 2,
    Resp3 = 3,
}

#[derive(Default)]
pub struct Output {
    /// None is empty, and the first is not compressed.
    blocks: VecDeque<Block>,
    block_bytes: usize,
    /// What follows the blocks.
    tail: BytesMut,
}

impl Output {
    pub fn write(&mut self, value: Value, protocol: Protocol) {
        let resp3 = protocol == Protocol::Resp3;
        match value {
            Value::NilArray => self.tail.put_slice(if resp3 { b"_\r\n" } else { b"*-1\r\n" }),
            Value::Nil => self.tail.put_slice(if resp3 { b"_\r\n" } else { b"$-1\r\n" }),
            Value::Status(text) => self.line(b'+', text.as_bytes()),
            Value::Line(text) => self.foreign_line(b'+', &text),
            Value::Error(error) => self.foreign_line(b'-', &error.0),
            Value::Integer(integer) => self.number(b':', integer),
            Value::Double(double) => self.write(Value::Decimal(double.to_string()), protocol),
            Value::Decimal(digits) if resp3 => self.line(b',', digits.as_bytes()),
            Value::Decimal(digits) => self.string(b'$', [Block::Raw(digits.into())]),
            Value::Boolean(flag) if resp3 => self.line(b'#', if flag { b"t" } else { b"f" }),
            Value::Boolean(flag) => self.number(b':', u8::from(flag)),
            Value::Bulk(bytes) => self.string(b'$', [Block::Raw(bytes)]),
            Value::Blocks(blocks) => self.string(b'$', blocks),
            Value::Verbatim(text) if resp3 => self.string(b'=', ["txt:".into(), text.into()].map(Block::Raw)),
            Value::Verbatim(text) => self.string(b'$', [Block::Raw(text.into())]),
            Value::Integers(integers) => {
                self.begin_array(integers.len());
                integers.into_iter().for_each(|item| self.write(item.map_or(Value::Nil, Value::Integer), protocol));
            }
            Value::Set(items) if resp3 => {
                self.number(b'~', items.len());
                items.into_iter().for_each(|item| self.write(item, protocol));
            }
            Value::Array(items) | Value::Set(items) => {
                self.begin_array(items.len());
                items.into_iter().for_each(|item| self.write(item, protocol));
            }
            Value::Budgeted(value, permits) => {
                self.seal();
                let (first, mut permits) = (self.blocks.len(), Some(permits));
                self.write(*value, protocol);
                self.seal();
                self.blocks.range_mut(first..).for_each(|block| *block = budgeted(block.clone(), &mut permits));
            }
            Value::Map(fields) => {
                let (marker, length) = if resp3 { (b'%', fields.len()) } else { (b'*', fields.len() * 2) };
                self.number(marker, length);
                for (name, value) in fields {
                    self.write(name, protocol);
                    self.write(value, protocol);
                }
            }
        }
        if self.tail.len() >= BLOCK_BYTES {
            self.seal();
        }
    }

    /// The next `length` values will be its items.
    pub fn begin_array(&mut self, length: usize) {
        self.number(b'*', length);
    }

    fn number(&mut self, marker: u8, number: impl itoa::Integer) {
        self.line(marker, itoa::Buffer::new().format(number).as_bytes());
    }

    fn line(&mut self, marker: u8, text: &[u8]) {
        self.tail.put_u8(marker);
        self.tail.put_slice(text);
        self.tail.put_slice(b"\r\n");
    }

    /// Writes a text that may quote a client. It stays one line whatever the client sent.
    fn foreign_line(&mut self, marker: u8, text: &[u8]) {
        let is_break = |byte: &u8| matches!(byte, b'\r' | b'\n');
        let length = text.iter().rposition(|byte| !is_break(byte)).map_or(0, |last| last + 1);
        let text = text[..length].iter().map(|byte| if is_break(byte) { b' ' } else { *byte });
        self.line(marker, &text.collect::<Vec<_>>());
    }

    fn string(&mut self, marker: u8, blocks: impl AsRef<[Block]> + IntoIterator<Item = Block>) {
        self.number(marker, blocks.as_ref().iter().map(Block::len).sum::<usize>());
        for block in blocks {
            if block.len() < BLOCK_BYTES {
                self.tail.put_slice(&block.expand());
            } else {
                self.seal();
                self.queue(block);
            }
        }
        self.tail.put_slice(b"\r\n");
    }

    fn seal(&mut self) {
        if !self.tail.is_empty() {
            let block = mem::take(&mut self.tail).freeze();
            self.queue(Block::Raw(block));
        }
    }

    fn queue(&mut self, block: Block) {
        self.block_bytes += block.len();
        self.blocks.push_back(block);
        self.expand_first();
    }

    fn expand_first(&mut self) {
        if let Some(first @ Block::Compressed { .. }) = self.blocks.front_mut() {
            *first = Block::Raw(first.expand());
        }
    }

    /// Returns the bytes that can be sent now: all those before the next compressed block.
    fn ready(&self) -> impl Iterator<Item = &[u8]> {
        let blocks =
            self.blocks.iter().map(|block| if let Block::Raw(bytes) = block { Some(&bytes[..]) } else { None });
        blocks.chain([Some(&self.tail[..])]).map_while(|chunk| chunk).filter(|chunk| !chunk.is_empty())
    }
}

impl Buf for Output {
    fn remaining(&self) -> usize {
        self.block_bytes + self.tail.len()
    }

    fn chunk(&self) -> &[u8] {
        self.ready().next().unwrap_or_default()
    }

    fn chunks_vectored<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        slices.iter_mut().zip(self.ready()).map(|(slice, chunk)| *slice = IoSlice::new(chunk)).count()
    }

    fn advance(&mut self, mut count: usize) {
        while let Some(Block::Raw(block)) = self.blocks.front_mut() {
            let taken = count.min(block.len());
            block.advance(taken);
            self.block_bytes -= taken;
            count -= taken;
            if !block.is_empty() {
                return;
            }
            self.blocks.pop_front();
            self.expand_first();
        }
        self.tail.advance(count);
    }
}
