//! A connection to one Redis server.
//!
//! A reply's header and body are read separately, so that a value of any size can be streamed in blocks.

use std::{fmt, io, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::{TlsConnector, rustls::pki_types::ServerName};

use crate::transfer::quoted;

/// The setting of Kvrocks that limits the bitmaps which `GET` reads.
pub const BITMAP_LIMIT: &str = "max-bitmap-to-string-mb";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const REPLY_TIMEOUT: Duration = Duration::from_secs(60);
const HEADER_BYTES: u64 = 64 << 10;
/// The longest text reply that is accepted, such as that of `INFO` or `CLUSTER NODES`.
const TEXT_BYTES: usize = 16 << 20;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(out, "[{host}]:{port}") } else { write!(out, "{host}:{port}") }
    }
}

/// The first line of a reply. An error reply that is not about one key is returned as `Err` instead.
#[derive(Debug, PartialEq)]
pub enum Header {
    Status(String),
    Integer(i64),
    /// A bulk string, with the number of bytes that follow.
    Bulk(usize),
    /// An array, with the number of replies that follow.
    Array(usize),
    Nil,
    WrongType,
    /// Kvrocks will not send a bitmap of this size.
    OverBitmapLimit,
}

impl Header {
    pub fn unexpected(self) -> anyhow::Error {
        anyhow!("it sent an unexpected reply: {self:?}")
    }
}

trait Socket: AsyncRead + AsyncWrite + Unpin {}
impl<T: AsyncRead + AsyncWrite + Unpin> Socket for T {}

pub struct Redis {
    socket: BufReader<Box<dyn Socket>>,
    /// Commands are buffered here until a reply is read, so that they are sent as one pipeline.
    unsent: Vec<u8>,
}

impl Redis {
    pub async fn connect(address: &Address, tls: Option<&TlsConnector>) -> Result<Self> {
        let connecting = async {
            let socket = TcpStream::connect((address.host.as_str(), address.port)).await?;
            socket.set_nodelay(true)?;
            anyhow::Ok(match tls {
                Some(tls) => Self::over(tls.connect(ServerName::try_from(address.host.clone())?, socket).await?),
                None => Self::over(socket),
            })
        };
        timeout(CONNECT_TIMEOUT, connecting).await.unwrap_or_else(|late| Err(late.into())).context("cannot connect")
    }

    fn over(socket: impl Socket + 'static) -> Self {
        Self { socket: BufReader::with_capacity(1 << 16, Box::new(socket)), unsent: Vec::new() }
    }

    pub fn send(&mut self, command: &[&[u8]]) {
        self.unsent.extend(format!("*{}\r\n", command.len()).bytes());
        for argument in command {
            self.unsent.extend(format!("${}\r\n", argument.len()).bytes());
            self.unsent.extend_from_slice(argument);
            self.unsent.extend_from_slice(b"\r\n");
        }
    }

    pub async fn header(&mut self) -> Result<Header> {
        let mut line = Vec::new();
        let exchange = async {
            if !self.unsent.is_empty() {
                self.socket.write_all(&std::mem::take(&mut self.unsent)).await?;
                self.socket.flush().await?;
            }
            match (&mut self.socket).take(HEADER_BYTES).read_until(b'\n', &mut line).await? {
                0 => Err(io::ErrorKind::UnexpectedEof.into()),
                _ => Ok(()),
            }
        };
        in_time(exchange).await?;
        parse_header(&line)
    }

    /// Reads the next `length` bytes of a bulk reply's body. Call `end_bulk` after the last bytes.
    pub async fn read(&mut self, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        in_time(self.socket.read_exact(&mut bytes)).await?;
        Ok(bytes)
    }

    pub async fn end_bulk(&mut self) -> Result<()> {
        ensure!(self.read(2).await? == b"\r\n", "it sent a reply that is longer than it said");
        Ok(())
    }

    /// Reads a bulk reply's body, returns at most its first `kept` bytes, and discards the rest.
    pub async fn body(&mut self, length: usize, kept: usize) -> Result<Vec<u8>> {
        let bytes = self.read(length.min(kept)).await?;
        if length > kept {
            let mut rest = (&mut self.socket).take((length - kept) as u64);
            in_time(tokio::io::copy_buf(&mut rest, &mut tokio::io::sink())).await?;
        }
        self.end_bulk().await?;
        Ok(bytes)
    }

    /// Reads a status reply or a bulk reply as text.
    pub async fn text(&mut self) -> Result<String> {
        match self.header().await? {
            Header::Status(text) => Ok(text),
            Header::Bulk(length @ ..=TEXT_BYTES) => {
                Ok(String::from_utf8_lossy(&self.body(length, length).await?).into_owned())
            }
            other => Err(other.unexpected()),
        }
    }

    pub async fn call(&mut self, command: &[&[u8]]) -> Result<String> {
        self.send(command);
        self.text().await
    }
}

async fn in_time<T>(exchange: impl Future<Output = io::Result<T>>) -> Result<T> {
    match timeout(REPLY_TIMEOUT, exchange).await {
        Ok(Ok(done)) => Ok(done),
        Ok(Err(error)) if matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset) => {
            bail!("it closed the connection; if it wants TLS, use rediss://")
        }
        Ok(Err(error)) => Err(error.into()),
        Err(_) => bail!("it did not answer within {REPLY_TIMEOUT:?}"),
    }
}

fn parse_header(line: &[u8]) -> Result<Header> {
    let foreign = || format!("it does not speak the Redis protocol: it sent {}", quoted(line));
    let (kind, text) = line.strip_suffix(b"\r\n").and_then(<[u8]>::split_first).with_context(foreign)?;
    let text = String::from_utf8_lossy(text).replace(char::is_control, " ");
    Ok(match kind {
        b'+' => Header::Status(text),
        b':' => Header::Integer(text.parse().ok().with_context(foreign)?),
        b'$' | b'*' if text == "-1" => Header::Nil,
        b'$' => Header::Bulk(text.parse().ok().with_context(foreign)?),
        b'*' => Header::Array(text.parse().ok().with_context(foreign)?),
        b'-' => match text.split(' ').next() {
            // Kvrocks puts `ERR Invalid argument:` before the code.
            _ if text.split(' ').any(|word| word == "WRONGTYPE") => Header::WrongType,
            _ if text.ends_with(BITMAP_LIMIT) => Header::OverBitmapLimit,
            Some("NOAUTH") => bail!("it wants a password; put it in the URL, as in redis://:PASSWORD@HOST"),
            Some("MOVED" | "ASK") => bail!("its slots are moving; wait until they have settled"),
            _ => bail!("it answered: {text}"),
        },
        _ => bail!(foreign()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answering(replies: &'static [u8]) -> Redis {
        Redis::over(tokio::io::join(replies, tokio::io::sink()))
    }

    #[tokio::test]
    async fn a_body_that_is_passed_over_leaves_the_next_reply_whole() {
        let mut redis = answering(b"$5\r\nab\r\ne\r\n-WRONGTYPE no\r\n$-1\r\n+OK\r\n");
        assert_eq!(redis.header().await.unwrap(), Header::Bulk(5));
        assert_eq!(redis.body(5, 2).await.unwrap(), b"ab");
        assert_eq!(redis.header().await.unwrap(), Header::WrongType);
        assert_eq!(redis.header().await.unwrap(), Header::Nil);
        assert_eq!(redis.text().await.unwrap(), "OK");
    }

    #[tokio::test]
    async fn what_is_not_a_whole_reply_is_an_error() {
        for (replies, cause) in [
            (&b""[..], "closed the connection"),
            (b"$5\r\nab", "closed the connection"),
            (b"$1\r\nabc\r\n", "longer than it said"),
            (b"$99999999999\r\n", "unexpected reply"),
            (b"$-2\r\n", "does not speak"),
            (b"\r\n", "does not speak"),
            (b"HTTP/1.1 400 Bad Request\r\n", "does not speak"),
            (b"-ASK 1 127.0.0.1:7000\r\n", "slots are moving"),
        ] {
            let error = answering(replies).call(&[b"INFO"]).await.unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
