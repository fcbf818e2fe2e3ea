//! The unary rpcs. Each is one function, shared by the rpc itself and the pipeline.
//!
//! The function checks a request and translates it for the dispatcher. It also returns a [`Finish`], which translates
//! the reply back. To add a command, write its function and give it a line in [`with_commands`].

pub mod arguments;
pub mod bits;
pub mod dictionaries;
pub mod keys;
pub mod numbers;
pub mod queries;
pub mod replies;
pub mod values;

use bitshard_core::request::{Reply, Request};
use prost::Message;
use tonic::{Result, Status};

use super::limits;
use crate::auth::Role;

/// Calls a macro with every unary rpc. Each line has the rpc's name, its main operation, its function and its messages.
/// The operation's statement gives the role that the rpc needs. A function marked with `now` also takes the time.
macro_rules! with_commands {
    ($macro:ident) => {
        $macro! {
            SetBit: SetBit, bits::set_bit(SetBitRequest) -> SetBitResponse;
            GetBit: GetBit, bits::get_bit(GetBitRequest) -> GetBitResponse;
            BitCount: BitCount, bits::bit_count(BitCountRequest) -> BitCountResponse;
            BitPos: BitPos, bits::bit_pos(BitPosRequest) -> BitPosResponse;
            BitField: BitField, bits::bit_field(BitFieldRequest) -> BitFieldResponse;
            BitFieldRo: GetFields, bits::bit_field_ro(BitFieldRoRequest) -> BitFieldResponse;
            BitOp: Store, bits::bit_op(BitOpRequest) -> BitOpResponse;
            SetBits: SetBits, bits::set_bits(SetBitsRequest) -> SetBitsResponse;
            GetBits: GetBits, bits::get_bits(GetBitsRequest) -> GetBitsResponse;
            SetBitRange: FillBits, bits::set_bit_range(SetBitRangeRequest) -> SetBitRangeResponse;
            ListBits: ListBits, bits::list_bits(ListBitsRequest) -> ListBitsResponse;
            Claim: Claim, bits::claim(ClaimRequest) -> ClaimResponse;

            Get: Get, values::get(GetRequest) -> GetResponse;
            GetRange: GetRange, values::get_range(GetRangeRequest) -> GetRangeResponse;
            Set: Put, values::set(SetRequest, now) -> SetResponse;
            GetSet: Put, values::get_set(SetRequest, now) -> GetResponse;
            SetRange: WriteRange, values::set_range(SetRangeRequest) -> SetRangeResponse;
            Append: WriteRange, values::append(AppendRequest) -> AppendResponse;
            GetMany: Get, values::get_many(GetManyRequest) -> GetManyResponse;
            SetMany: Put, values::set_many(SetManyRequest, now) -> SetManyResponse;
            StrLen: Inspect, values::str_len(StrLenRequest) -> StrLenResponse;
            IncrBy: IncrBy, values::incr_by(IncrByRequest) -> IncrByResponse;
            IncrByFloat: Increment, values::incr_by_float(IncrByFloatRequest) -> IncrByFloatResponse;
            IncrEx: Increment, values::incr_ex(IncrExRequest, now) -> IncrExResponse;
            GetDel: GetAndExpire, values::get_del(GetDelRequest) -> GetResponse;
            GetEx: GetAndExpire, values::get_ex(GetExRequest, now) -> GetResponse;
            DeleteIf: DeleteIf, values::delete_if(DeleteIfRequest) -> DeleteIfResponse;
            Digest: Digest, values::digest(DigestRequest) -> DigestResponse;

            Delete: Delete, keys::delete(DeleteRequest) -> DeleteResponse;
            Exists: Inspect, keys::exists(ExistsRequest) -> ExistsResponse;
            Rename: CopyFrom, keys::rename(RenameRequest) -> RenameResponse;
            Copy: CopyFrom, keys::copy(CopyRequest) -> CopyResponse;
            Type: Inspect, keys::r#type(TypeRequest) -> TypeResponse;
            Expire: Expire, keys::expire(ExpireRequest, now) -> ExpireResponse;
            Ttl: Inspect, keys::ttl(TtlRequest) -> TtlResponse;
            ExpireTime: Inspect, keys::expire_time(ExpireTimeRequest) -> ExpireTimeResponse;
            Persist: Persist, keys::persist(PersistRequest) -> PersistResponse;
            MemoryUsage: Inspect, keys::memory_usage(MemoryUsageRequest) -> MemoryUsageResponse;
            Scan: Inspect, keys::scan(ScanRequest) -> ScanResponse;
            ListKeys: Inspect, keys::list_keys(ListKeysRequest) -> ListKeysResponse;
            DbSize: Inspect, keys::db_size(DbSizeRequest) -> DbSizeResponse;
            RandomKey: Inspect, keys::random_key(RandomKeyRequest) -> RandomKeyResponse;
            MoveKey: CopyFrom, keys::move_key(MoveKeyRequest) -> MoveKeyResponse;
            SwapDb: SwapDatabases, keys::swap_db(SwapDbRequest) -> SwapDbResponse;
            FlushDb: Flush, keys::flush_db(FlushDbRequest) -> FlushDbResponse;
            FlushAll: Flush, keys::flush_all(FlushAllRequest) -> FlushAllResponse;

            QueryCount: Count, queries::query_count(QueryCountRequest) -> QueryCountResponse;
            QueryStore: Store, queries::query_store(QueryStoreRequest, now) -> QueryStoreResponse;
            Actives: Count, queries::actives(ActivesRequest, now) -> ActivesResponse;
            Retention: Count, queries::retention(RetentionRequest, now) -> RetentionResponse;
            Funnel: Count, queries::funnel(FunnelRequest, now) -> FunnelResponse;
            Overlap: Count, queries::overlap(OverlapRequest) -> OverlapResponse;
            Lifecycle: Count, queries::lifecycle(LifecycleRequest, now) -> LifecycleResponse;
            Frequency: Count, queries::frequency(FrequencyRequest, now) -> FrequencyResponse;
            Experiment: Count, queries::experiment(ExperimentRequest) -> ExperimentResponse;

            CreateNumbers: CreateNumbers, numbers::create_numbers(CreateNumbersRequest) -> CreateNumbersResponse;
            SetNumbers: SetNumbers, numbers::set_numbers(WriteNumbersRequest) -> SetNumbersResponse;
            AddNumbers: AddNumbers, numbers::add_numbers(WriteNumbersRequest) -> NumbersResponse;
            GetNumbers: GetNumbers, numbers::get_numbers(GetNumbersRequest) -> NumbersResponse;
            DeleteNumbers: DeleteNumbers, numbers::delete_numbers(DeleteNumbersRequest) -> DeleteNumbersResponse;
            NumberStats: Count, numbers::number_stats(NumberStatsRequest) -> NumberStatsResponse;
            TopNumbers: Count, numbers::top_numbers(TopNumbersRequest) -> TopNumbersResponse;

            AssignNames: AssignNames, dictionaries::assign_names(AssignNamesRequest) -> AssignNamesResponse;
            FindNames: FindNames, dictionaries::find_names(FindNamesRequest) -> FindNamesResponse;
            ResolveOffsets: ResolveOffsets, dictionaries::resolve_offsets(ResolveOffsetsRequest) -> ResolveOffsetsResponse;
            MarkNames: SetBits, dictionaries::mark_names(MarkNamesRequest) -> MarkNamesResponse;
            ForgetNames: ForgetNames, dictionaries::forget_names(ForgetNamesRequest) -> ForgetNamesResponse;
            EraseNames: ForgetNames, dictionaries::erase_names(EraseNamesRequest) -> EraseNamesResponse;
            AttachDictionary: ChangeIdSpace, dictionaries::attach_dictionary(AttachDictionaryRequest) -> AttachDictionaryResponse;
            KeyDictionaries: GetIdSpace, dictionaries::key_dictionaries(KeyDictionariesRequest) -> KeyDictionariesResponse;
            CountNames: Inspect, dictionaries::count_names(CountNamesRequest) -> CountNamesResponse;
        }
    };
}
pub(super) use with_commands;

macro_rules! role_for {
    ($op:ident) => {
        crate::auth::Role::needed_for(&<bitshard_core::command::$op as bitshard_core::command::Operation>::SPEC)
    };
}
pub(super) use role_for;

/// Catches a line of [`with_commands`] that names a weaker operation than its function asks for.
pub fn assert_covers(role: Role, request: &Request) {
    debug_assert!(role >= Role::needed_for(request.spec()), "{role:?} is too weak for {}", request.spec().name);
}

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

pub fn too_large(advice: &str) -> Status {
    Status::out_of_range(format!("the response would be over the limit of {} bytes: {advice}", limits::RESPONSE_BYTES))
}
