//! The unary rpcs: each request's path and response, and what sending it twice would do.

use std::ops::{Deref, DerefMut};

use bytes::Bytes;
use prost::Message;

use crate::{
    routers::Effect,
    v1::{command::Request, command_result::Response, *},
};

/// The request of a unary rpc. Only this crate implements it.
pub trait Rpc: Sized + Send + 'static {
    /// The rpc's response.
    type Response: Message + Default + 'static;

    #[doc(hidden)]
    const PATH: &'static str;
    /// The effect of a request that has no id.
    #[doc(hidden)]
    const EFFECT: Effect;

    #[doc(hidden)]
    fn encoded(&self) -> Bytes;

    #[doc(hidden)]
    fn set_database(&mut self, _: u32) {}

    #[doc(hidden)]
    fn request_id(&mut self) -> Option<&mut String> {
        None
    }
}

/// A request that may be in a [`Batch`](crate::Batch).
pub trait Command: Rpc {
    #[doc(hidden)]
    fn into_command(self) -> Request;

    #[doc(hidden)]
    fn response_in(response: Response) -> Option<Self::Response>;
}

/// Declares a request of its own for an rpc that shares its message with another.
macro_rules! second_use {
    ($(#[$doc:meta])* $name:ident($message:ident)) => {
        $(#[$doc])*
        #[derive(Clone, Debug)]
        pub struct $name(pub $message);

        impl Deref for $name {
            type Target = $message;

            fn deref(&self) -> &$message {
                &self.0
            }
        }

        impl DerefMut for $name {
            fn deref_mut(&mut self) -> &mut $message {
                &mut self.0
            }
        }

        impl From<$name> for $message {
            fn from(request: $name) -> Self {
                request.0
            }
        }
    };
}

second_use! {
    /// The request of `GetSet`. A bare [`SetRequest`] calls `Set`.
    GetSet(SetRequest)
}

second_use! {
    /// The request of `AddNumbers`. A bare [`WriteNumbersRequest`] calls `SetNumbers`.
    AddNumbers(WriteNumbersRequest)
}

/// The brackets name the fields that the client fills in.
macro_rules! rpcs {
    ($service:ident, $effect:ident, $fields:tt: $($name:ident($request:ident) -> $response:ident,)*) => {$(
        impl Rpc for $request {
            type Response = $response;
            const PATH: &'static str = concat!("/bitshard.v1.", stringify!($service), "/", stringify!($name));
            const EFFECT: Effect = Effect::$effect;

            fn encoded(&self) -> Bytes {
                self.encode_to_vec().into()
            }

            rpcs!($fields);
        }
    )*};
    ([]) => {};
    ([database $($rest:ident)?]) => {
        fn set_database(&mut self, database: u32) {
            self.database = database;
        }

        rpcs!([$($rest)?]);
    };
    ([request_id]) => {
        fn request_id(&mut self) -> Option<&mut String> {
            Some(&mut self.request_id)
        }
    };
}

macro_rules! commands {
    ($effect:ident, $fields:tt: $($name:ident($request:ident) -> $response:ident,)*) => {
        rpcs! { Bitmaps, $effect, $fields: $($name($request) -> $response,)* }

        $(impl Command for $request {
            fn into_command(self) -> Request {
                Request::$name(self.into())
            }

            fn response_in(response: Response) -> Option<$response> {
                if let Response::$name(response) = response { Some(response) } else { None }
            }
        })*
    };
}

commands! { Read, [database]:
    GetBit(GetBitRequest) -> GetBitResponse,
    BitCount(BitCountRequest) -> BitCountResponse,
    BitPos(BitPosRequest) -> BitPosResponse,
    BitFieldRo(BitFieldRoRequest) -> BitFieldResponse,
    GetBits(GetBitsRequest) -> GetBitsResponse,
    ListBits(ListBitsRequest) -> ListBitsResponse,
    Get(GetRequest) -> GetResponse,
    GetRange(GetRangeRequest) -> GetRangeResponse,
    Digest(DigestRequest) -> DigestResponse,
    GetMany(GetManyRequest) -> GetManyResponse,
    StrLen(StrLenRequest) -> StrLenResponse,
    Exists(ExistsRequest) -> ExistsResponse,
    Type(TypeRequest) -> TypeResponse,
    Ttl(TtlRequest) -> TtlResponse,
    ExpireTime(ExpireTimeRequest) -> ExpireTimeResponse,
    MemoryUsage(MemoryUsageRequest) -> MemoryUsageResponse,
    Scan(ScanRequest) -> ScanResponse,
    ListKeys(ListKeysRequest) -> ListKeysResponse,
    DbSize(DbSizeRequest) -> DbSizeResponse,
    RandomKey(RandomKeyRequest) -> RandomKeyResponse,
    QueryCount(QueryCountRequest) -> QueryCountResponse,
    Actives(ActivesRequest) -> ActivesResponse,
    Retention(RetentionRequest) -> RetentionResponse,
    Funnel(FunnelRequest) -> FunnelResponse,
    Overlap(OverlapRequest) -> OverlapResponse,
    Lifecycle(LifecycleRequest) -> LifecycleResponse,
    Frequency(FrequencyRequest) -> FrequencyResponse,
    Experiment(ExperimentRequest) -> ExperimentResponse,
    GetNumbers(GetNumbersRequest) -> NumbersResponse,
    NumberStats(NumberStatsRequest) -> NumberStatsResponse,
    TopNumbers(TopNumbersRequest) -> TopNumbersResponse,
    FindNames(FindNamesRequest) -> FindNamesResponse,
    ResolveOffsets(ResolveOffsetsRequest) -> ResolveOffsetsResponse,
    KeyDictionaries(KeyDictionariesRequest) -> KeyDictionariesResponse,
    CountNames(CountNamesRequest) -> CountNamesResponse,
}

commands! { Write, [database request_id]:
    SetBit(SetBitRequest) -> SetBitResponse,
    BitField(BitFieldRequest) -> BitFieldResponse,
    BitOp(BitOpRequest) -> BitOpResponse,
    SetBits(SetBitsRequest) -> SetBitsResponse,
    SetBitRange(SetBitRangeRequest) -> SetBitRangeResponse,
    Claim(ClaimRequest) -> ClaimResponse,
    Set(SetRequest) -> SetResponse,
    GetSet(GetSet) -> GetResponse,
    SetRange(SetRangeRequest) -> SetRangeResponse,
    Append(AppendRequest) -> AppendResponse,
    IncrBy(IncrByRequest) -> IncrByResponse,
    IncrByFloat(IncrByFloatRequest) -> IncrByFloatResponse,
    IncrEx(IncrExRequest) -> IncrExResponse,
    GetDel(GetDelRequest) -> GetResponse,
    GetEx(GetExRequest) -> GetResponse,
    DeleteIf(DeleteIfRequest) -> DeleteIfResponse,
    SetMany(SetManyRequest) -> SetManyResponse,
    Delete(DeleteRequest) -> DeleteResponse,
    Rename(RenameRequest) -> RenameResponse,
    Copy(CopyRequest) -> CopyResponse,
    Expire(ExpireRequest) -> ExpireResponse,
    Persist(PersistRequest) -> PersistResponse,
    MoveKey(MoveKeyRequest) -> MoveKeyResponse,
    SwapDb(SwapDbRequest) -> SwapDbResponse,
    FlushDb(FlushDbRequest) -> FlushDbResponse,
    QueryStore(QueryStoreRequest) -> QueryStoreResponse,
    CreateNumbers(CreateNumbersRequest) -> CreateNumbersResponse,
    SetNumbers(WriteNumbersRequest) -> SetNumbersResponse,
    AddNumbers(AddNumbers) -> NumbersResponse,
    DeleteNumbers(DeleteNumbersRequest) -> DeleteNumbersResponse,
    MarkNames(MarkNamesRequest) -> MarkNamesResponse,
    ForgetNames(ForgetNamesRequest) -> ForgetNamesResponse,
    EraseNames(EraseNamesRequest) -> EraseNamesResponse,
}

commands! { Write, [request_id]:
    FlushAll(FlushAllRequest) -> FlushAllResponse,
}

// A repeat of `AssignNames` gives the same offsets. With an id, the cluster would keep them all for ten minutes.
commands! { RepeatableWrite, [database]:
    AssignNames(AssignNamesRequest) -> AssignNamesResponse,
    AttachDictionary(AttachDictionaryRequest) -> AttachDictionaryResponse,
}

rpcs! { Bitmaps, Read, [database]:
    Versions(VersionsRequest) -> VersionsResponse,
}

rpcs! { Bitmaps, Write, [request_id]:
    Transaction(TransactionRequest) -> TransactionResponse,
}

rpcs! { Admin, Read, []:
    Status(StatusRequest) -> StatusResponse,
    ListSpreadPrefixes(ListSpreadPrefixesRequest) -> ListSpreadPrefixesResponse,
}

rpcs! { Admin, RepeatableWrite, [database]:
    AddSpreadPrefix(AddSpreadPrefixRequest) -> AddSpreadPrefixResponse,
    RemoveSpreadPrefix(RemoveSpreadPrefixRequest) -> RemoveSpreadPrefixResponse,
}

rpcs! { Admin, RepeatableWrite, []:
    RecordBackup(RecordBackupRequest) -> RecordBackupResponse,
}
