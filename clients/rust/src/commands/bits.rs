//! The commands of `bits.proto`.

use crate::{
    Call, Client,
    text::{spell, spell_with},
    v1::*,
};

/// Bits. An offset is below 2^32.
impl Client {
    /// SETBIT: writes one bit, and returns its previous value.
    pub fn set_bit(&self, key: impl AsRef<[u8]>, offset: u64, value: bool) -> Call<SetBitRequest, bool> {
        let (encoding, [key]) = spell([key.as_ref()]);
        self.ask(SetBitRequest { key, offset, value, encoding, ..Default::default() }, |it| it.previous)
    }

    /// GETBIT: reads one bit.
    pub fn get_bit(&self, key: impl AsRef<[u8]>, offset: u64) -> Call<GetBitRequest, bool> {
        let (encoding, [key]) = spell([key.as_ref()]);
        self.ask(GetBitRequest { key, offset, encoding, ..Default::default() }, |it| it.value)
    }

    /// BITCOUNT: counts the set bits.
    pub fn bit_count(&self, key: impl AsRef<[u8]>) -> Call<BitCountRequest, u64> {
        let (encoding, [key]) = spell([key.as_ref()]);
        self.ask(BitCountRequest { key, encoding, ..Default::default() }, |it| it.count)
    }

    /// BITPOS: finds the first bit that has this value.
    pub fn bit_pos(&self, key: impl AsRef<[u8]>, value: bool) -> Call<BitPosRequest, Option<u64>> {
        let (encoding, [key]) = spell([key.as_ref()]);
        self.ask(BitPosRequest { key, value, encoding, ..Default::default() }, |it| it.offset)
    }

    /// BITFIELD: runs operations on packed integers as one step. One that overflows under `Overflow::Fail` gives `None`.
    pub fn bit_field(
        &self,
        key: impl AsRef<[u8]>,
        operations: Vec<FieldOperation>,
    ) -> Call<BitFieldRequest, Vec<Option<i64>>> {
        let (encoding, [key]) = spell([key.as_ref()]);
        self.ask(BitFieldRequest { key, operations, encoding, ..Default::default() }, field_values)
    }

    /// BITFIELD_RO: reads packed integers.
    pub fn bit_field_ro(
        &self,
        key: impl AsRef<[u8]>,
        operations: Vec<FieldOperation>,
    ) -> Call<BitFieldRoRequest, Vec<Option<i64>>> {
        let (encoding, [key]) = spell([key.as_ref()]);
        self.ask(BitFieldRoRequest { key, operations, encoding, ..Default::default() }, field_values)
    }

    /// BITOP: combines keys of any shards into the destination, and returns its length in bytes.
    pub fn bit_op(
        &self,
        op: Operator,
        destination: impl AsRef<[u8]>,
        sources: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> Call<BitOpRequest, u64> {
        let (encoding, [destination], sources) = spell_with([destination.as_ref()], sources);
        let request = BitOpRequest { destination, sources, op: op.into(), encoding, ..Default::default() };
        self.ask(request, |it| it.length)
    }

    /// Writes many bits in one step, and returns how many changed.
    pub fn set_bits(
        &self,
        key: impl AsRef<[u8]>,
        offsets: impl IntoIterator<Item = u64>,
        value: bool,
    ) -> Call<SetBitsRequest, u64> {
        let (encoding, [key]) = spell([key.as_ref()]);
        let request = SetBitsRequest { key, offsets: Vec::from_iter(offsets), value, encoding, ..Default::default() };
        self.ask(request, |it| it.changed)
    }

    /// Reads many bits at one instant.
    pub fn get_bits(
        &self,
        key: impl AsRef<[u8]>,
        offsets: impl IntoIterator<Item = u64>,
    ) -> Call<GetBitsRequest, Vec<bool>> {
        let (encoding, [key]) = spell([key.as_ref()]);
        let request = GetBitsRequest { key, offsets: Vec::from_iter(offsets), encoding, ..Default::default() };
        self.ask(request, |it| it.values)
    }

    /// Writes a run of bits, and returns how many changed.
    pub fn set_bit_range(
        &self,
        key: impl AsRef<[u8]>,
        bits: std::ops::RangeInclusive<u64>,
        value: bool,
    ) -> Call<SetBitRangeRequest, u64> {
        let (encoding, [key]) = spell([key.as_ref()]);
        let (first, last) = bits.into_inner();
        let request = SetBitRangeRequest { key, first, last, value, encoding, ..Default::default() };
        self.ask(request, |it| it.changed)
    }

    /// Lists the offsets of up to 250,000 set bits. [`members`](Self::members) lists any number.
    pub fn list_bits(&self, key: impl AsRef<[u8]>) -> Call<ListBitsRequest, Vec<u64>> {
        let (encoding, [key]) = spell([key.as_ref()]);
        self.ask(ListBitsRequest { key, encoding, ..Default::default() }, |it| it.offsets)
    }

    /// Sets the first `count` clear bits, all or none, and returns their offsets. No two callers get the same one.
    pub fn claim(&self, key: impl AsRef<[u8]>, count: u32) -> Call<ClaimRequest, Vec<u64>> {
        let (encoding, [key]) = spell([key.as_ref()]);
        self.ask(ClaimRequest { key, count: Some(count), encoding, ..Default::default() }, |it| it.offsets)
    }
}

fn field_values(response: BitFieldResponse) -> Vec<Option<i64>> {
    response.results.into_iter().map(|result| result.value).collect()
}
