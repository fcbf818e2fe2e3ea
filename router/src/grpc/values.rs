//! Values of any size, streamed in and out.
//!
//! Tonic shows a handler a cancelled upload as one that has ended. Only its declared length tells them apart, so
//! nothing is written unless exactly that much has arrived.

use bitshard_core::{Error, limits::VALUE_BYTES, request::Blocks};
use bitshard_proto::v1::{
    GetStreamRequest, GetStreamResponse, SetStreamRequest, SetStreamResponse, get_stream_request::Command as Read,
    set_stream_request::Command as Write, set_stream_response::Result as Written,
};
use tonic::{Result, Status, Streaming, codegen::BoxStream};

use super::{
    commands::{self, arguments::require},
    service::Context,
    streams::{Held, produce, receive},
};

pub async fn get(context: Context, request: GetStreamRequest) -> Result<BoxStream<GetStreamResponse>> {
    let request = match request.command {
        Some(Read::Get(request)) => commands::values::get(request)?.0,
        Some(Read::GetRange(request)) => commands::values::get_range(request)?.0,
        None => return Err(Status::invalid_argument("the request needs get or get_range")),
    };
    Ok(download(context.one(request).await?))
}

pub async fn set(context: Context, messages: Streaming<SetStreamRequest>) -> Result<SetStreamResponse> {
    let (command, _held) = upload(&context, messages).await?;
    let written = match command {
        Write::Set(request) => Written::Set(context.command(commands::values::set(request, context.now())?).await?),
        Write::SetRange(request) => Written::SetRange(context.command(commands::values::set_range(request)?).await?),
        Write::Append(request) => Written::Append(context.command(commands::values::append(request)?).await?),
    };
    Ok(SetStreamResponse { result: Some(written) })
}

pub async fn get_set(context: Context, messages: Streaming<SetStreamRequest>) -> Result<BoxStream<GetStreamResponse>> {
    let (Write::Set(request), _held) = upload(&context, messages).await? else {
        return Err(Status::invalid_argument("the command of GetSetStream must be set"));
    };
    Ok(download(context.one(commands::values::get_set(request, context.now())?.0).await?))
}

/// Reads a stream to its end, and returns its command with the whole value in it.
async fn upload(context: &Context, mut messages: Streaming<SetStreamRequest>) -> Result<(Write, Held)> {
    let SetStreamRequest { command, length, mut data } = receive(&mut messages).await?.unwrap_or_default();
    let mut command = command.ok_or_else(|| Status::invalid_argument("the first message needs a command"))?;
    let value = match &mut command {
        Write::Set(request) => &mut request.value,
        Write::SetRange(request) => &mut request.value,
        Write::Append(request) => &mut request.value,
    };
    require(value.is_empty(), || "in a stream the bytes go in data, not in the command's value")?;
    let length = usize::try_from(length).ok().filter(|&length| length <= VALUE_BYTES).ok_or(Error::TooLong)?;

    // The declared length reserves nothing: the buffer grows as bytes arrive.
    let (mut bytes, mut held) = (Vec::new(), Held::default());
    loop {
        require(data.len() <= length - bytes.len(), || format!("the stream is longer than its length of {length}"))?;
        held.grow(&context.budget, data.len())?;
        bytes.extend_from_slice(&data);
        let Some(next) = receive(&mut messages).await? else { break };
        require(next.command.is_none(), || "only the first message may have a command")?;
        data = next.data;
    }
    require(bytes.len() == length, || format!("the stream ended after {} of its {length} bytes", bytes.len()))?;
    *value = bytes.into();
    Ok((command, held))
}

fn download(value: Option<Blocks>) -> BoxStream<GetStreamResponse> {
    produce(|out| async move {
        let length = value.as_ref().map(|value| value.expanded_len() as u64);
        let mut blocks = value.into_iter().flat_map(|Blocks(blocks)| blocks).map(|block| block.expand());
        out.send(GetStreamResponse { length, data: blocks.next().unwrap_or_default() }).await?;
        for data in blocks {
            out.send(GetStreamResponse { length: None, data }).await?;
        }
        Ok(())
    })
}
