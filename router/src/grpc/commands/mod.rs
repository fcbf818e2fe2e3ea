//! The unary rpcs. Each is one function, shared by the rpc itself and the pipeline.
//!
//! The function checks a request and translates it for the dispatcher, and returns with it a [`Finish`] that
//! translates the reply back. To add a command, write its function and give it a line in [`with_commands`].

pub mod arguments;
pub mod bits;
pub mod dictionaries;
pub mod keys;
pub mod queries;
pub mod replies;
pub mod values;

use prost::Message;
use tonic::{Result, Status};

use super::limits;
use crate::{auth::Role, dispatch::Reply};

/// Calls a macro with every unary rpc: its name, the role that it needs, its function and its messages.
macro_rules! with_commands {
    ($macro:ident) => {
        $macro! {
            SetBit: Write, bits::set_bit(SetBitRequest) -> SetBitResponse;
            GetBit: Read, bits::get_bit(GetBitRequest) -> GetBitResponse;
            BitCount: Read, bits::bit_count(BitCountRequest) -> BitCountResponse;
            BitPos: Read, bits::bit_pos(BitPosRequest) -> BitPosResponse;
            BitField: Write, bits::bit_field(BitFieldRequest) -> BitFieldResponse;
            BitFieldRo: Read, bits::bit_field_ro(BitFieldRoRequest) -> BitFieldResponse;
            BitOp: Write, bits::bit_op(BitOpRequest) -> BitOpResponse;
            SetBits: Write, bits::set_bits(SetBitsRequest) -> SetBitsResponse;
            GetBits: Read, bits::get_bits(GetBitsRequest) -> GetBitsResponse;
            SetBitRange: Write, bits::set_bit_range(SetBitRangeRequest) -> SetBitRangeResponse;
            ListBits: Read, bits::list_bits(ListBitsRequest) -> ListBitsResponse;
            Claim: Write, bits::claim(ClaimRequest) -> ClaimResponse;

            Get: Read, values::get(GetRequest) -> GetResponse;
            GetRange: Read, values::get_range(GetRangeRequest) -> GetRangeResponse;
            Set: Write, values::set(SetRequest) -> SetResponse;
            GetSet: Write, values::get_set(SetRequest) -> GetResponse;
            SetRange: Write, values::set_range(SetRangeRequest) -> SetRangeResponse;
            Append: Write, values::append(AppendRequest) -> AppendResponse;
            StrLen: Read, values::str_len(StrLenRequest) -> StrLenResponse;

            Delete: Write, keys::delete(DeleteRequest) -> DeleteResponse;
            Exists: Read, keys::exists(ExistsRequest) -> ExistsResponse;
            Rename: Write, keys::rename(RenameRequest) -> RenameResponse;
            Copy: Write, keys::copy(CopyRequest) -> CopyResponse;
            Type: Read, keys::r#type(TypeRequest) -> TypeResponse;
            Expire: Write, keys::expire(ExpireRequest) -> ExpireResponse;
            Ttl: Read, keys::ttl(TtlRequest) -> TtlResponse;
            ExpireTime: Read, keys::expire_time(ExpireTimeRequest) -> ExpireTimeResponse;
            Persist: Write, keys::persist(PersistRequest) -> PersistResponse;
            MemoryUsage: Read, keys::memory_usage(MemoryUsageRequest) -> MemoryUsageResponse;
            Scan: Read, keys::scan(ScanRequest) -> ScanResponse;
            DbSize: Read, keys::db_size(DbSizeRequest) -> DbSizeResponse;
            FlushDb: Admin, keys::flush_db(FlushDbRequest) -> FlushDbResponse;
            FlushAll: Admin, keys::flush_all(FlushAllRequest) -> FlushAllResponse;

            QueryCount: Read, queries::query_count(QueryCountRequest) -> QueryCountResponse;
            QueryStore: Write, queries::query_store(QueryStoreRequest) -> QueryStoreResponse;
            Actives: Read, queries::actives(ActivesRequest) -> ActivesResponse;
            Retention: Read, queries::retention(RetentionRequest) -> RetentionResponse;
            Funnel: Read, queries::funnel(FunnelRequest) -> FunnelResponse;
            Overlap: Read, queries::overlap(OverlapRequest) -> OverlapResponse;

            AssignNames: Write, dictionaries::assign_names(AssignNamesRequest) -> AssignNamesResponse;
            FindNames: Read, dictionaries::find_names(FindNamesRequest) -> FindNamesResponse;
            ResolveOffsets: Read, dictionaries::resolve_offsets(ResolveOffsetsRequest) -> ResolveOffsetsResponse;
            MarkNames: Write, dictionaries::mark_names(MarkNamesRequest) -> MarkNamesResponse;
            ForgetNames: Write, dictionaries::forget_names(ForgetNamesRequest) -> ForgetNamesResponse;
            CountNames: Read, dictionaries::count_names(CountNamesRequest) -> CountNamesResponse;
        }
    };
}
pub(super) use with_commands;

/// Turns the dispatcher's reply into a command's response.
pub trait Finish<R>: FnOnce(Reply) -> Result<R> + Send + 'static {}

impl<R, F: FnOnce(Reply) -> Result<R> + Send + 'static> Finish<R> for F {}

/// Refuses a read's response that a client with default settings could not take. A write's is never withheld.
pub fn sendable<R: Message>(role: Role, response: R) -> Result<R> {
    if role == Role::Read && response.encoded_len() > limits::RESPONSE_BYTES {
        return Err(too_large("ask for less at a time"));
    }
    Ok(response)
}

fn too_large(advice: &str) -> Status {
    Status::out_of_range(format!("the response would be over the limit of {} bytes: {advice}", limits::RESPONSE_BYTES))
}
