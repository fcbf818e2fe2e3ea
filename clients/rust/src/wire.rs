//! One attempt at a call. Every rpc is sent as a stream of encoded messages, which is what each is on the wire. So one
//! function serves them all, and a retry does not encode its request again.

use bytes::{Buf, BufMut, Bytes};
use futures_util::stream::BoxStream;
use prost::Message;
use tonic::{
    Code, Request, Status, Streaming,
    body::Body,
    client::Grpc,
    codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder},
    codegen::http::{self, uri::PathAndQuery},
    metadata::AsciiMetadataValue,
};
use tower::util::BoxCloneSyncService;

use crate::{Client, Error, Result};

pub type Transport = BoxCloneSyncService<http::Request<Body>, http::Response<Body>, Status>;

pub fn authorization(token: &str) -> Result<AsciiMetadataValue> {
    let invalid = |_| Error::new(Code::InvalidArgument, "a token may hold only printable ASCII");
    let mut header: AsciiMetadataValue = format!("Bearer {token}").parse().map_err(invalid)?;
    header.set_sensitive(true);
    Ok(header)
}

pub fn encode(message: &impl Message) -> Bytes {
    message.encode_to_vec().into()
}

pub fn decode<M: Message + Default>(message: Bytes) -> Result<M> {
    M::decode(message).map_err(|_| Error::unexpected_answer())
}

impl Client {
    /// Starts an rpc, and returns once its response has begun.
    pub(crate) async fn open(
        &self,
        transport: Transport,
        path: &'static str,
        messages: BoxStream<'static, Bytes>,
    ) -> Result<Streaming<Bytes>, Status> {
        let mut request = Request::new(messages);
        if let Some(authorization) = &self.authorization {
            request.metadata_mut().insert("authorization", authorization.clone());
        }
        // The answer to a write is never withheld, so it may have any size.
        let mut grpc = Grpc::new(transport).max_decoding_message_size(usize::MAX);
        grpc.ready().await?;
        Ok(grpc.streaming(request, PathAndQuery::from_static(path), Unchanged).await?.into_inner())
    }
}

/// The codec of messages that are encoded already.
struct Unchanged;

impl Codec for Unchanged {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Unchanged {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, message: Bytes, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put(message);
        Ok(())
    }
}

impl Decoder for Unchanged {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining())))
    }
}
