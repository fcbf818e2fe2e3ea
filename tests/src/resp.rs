//! A small Redis client for RESP2 and RESP3. It shares no code with the server, and rejects a malformed reply.

use std::io;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, ReadHalf, WriteHalf},
    net::TcpStream,
    time::timeout,
};

use crate::wait::PATIENCE;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    Simple(String),
    Error(String),
    Int(i64),
    Bulk(Bytes),
    /// Any of `$-1`, `*-1` and `_`.
    Nil,
    Array(Vec<Value>),
    Set(Vec<Value>),
    Map(Vec<(Value, Value)>),
    Bool(bool),
    /// As it was written.
    Double(String),
    /// With its `txt:` prefix.
    Verbatim(Bytes),
}

impl Value {
    pub fn ok() -> Self {
        Self::Simple("OK".to_owned())
    }

    pub fn bulk(bytes: impl AsRef<[u8]>) -> Self {
        Self::Bulk(Bytes::copy_from_slice(bytes.as_ref()))
    }

    #[track_caller]
    pub fn int(&self) -> i64 {
        let Self::Int(number) = self else { panic!("expected an integer, got {self:?}") };
        *number
    }

    #[track_caller]
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Simple(text) => text.as_bytes(),
            Self::Bulk(bytes) | Self::Verbatim(bytes) => bytes,
            _ => panic!("expected a string, got {self:?}"),
        }
    }

    #[track_caller]
    pub fn text(&self) -> &str {
        str::from_utf8(self.bytes()).expect("the string is UTF-8")
    }

    #[track_caller]
    pub fn error(&self) -> &str {
        let Self::Error(text) = self else { panic!("expected an error, got {self:?}") };
        text
    }

    #[track_caller]
    pub fn array(&self) -> &[Value] {
        let (Self::Array(items) | Self::Set(items)) = self else { panic!("expected an array, got {self:?}") };
        items
    }

    /// A field of a map, as RESP2 sends one.
    #[track_caller]
    pub fn field(&self, name: &str) -> &Value {
        let entry = self.array().chunks(2).find(|entry| entry[0].text() == name);
        &entry.unwrap_or_else(|| panic!("no {name} in {self:?}"))[1]
    }

    #[track_caller]
    pub fn ints(&self) -> Vec<i64> {
        self.array().iter().map(Self::int).collect()
    }
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

pub struct Resp {
    replies: Replies,
    writer: WriteHalf<Box<dyn Stream>>,
}

impl Resp {
    pub async fn connect(address: &str) -> Self {
        Self::try_connect(address).await.unwrap_or_else(|error| panic!("cannot connect to {address}: {error}"))
    }

    pub async fn try_connect(address: &str) -> io::Result<Self> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        Ok(Self::over(stream))
    }

    /// A client on a stream that the test made, such as a TLS one.
    pub fn over(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Self {
        let (reader, writer) = tokio::io::split(Box::new(stream) as Box<dyn Stream>);
        Self { replies: Replies { reader: BufReader::new(reader), raw: Vec::new() }, writer }
    }

    /// A command as it is sent.
    pub fn encode(arguments: &[impl AsRef<[u8]>]) -> Vec<u8> {
        let mut bytes = format!("*{}\r\n", arguments.len()).into_bytes();
        for argument in arguments.iter().map(AsRef::as_ref) {
            for part in [format!("${}\r\n", argument.len()).as_bytes(), argument, b"\r\n"] {
                bytes.extend_from_slice(part);
            }
        }
        bytes
    }

    /// Calls a command whose arguments are the words of `line`.
    pub async fn run(&mut self, line: &str) -> Value {
        self.try_run(line).await.unwrap_or_else(|error| panic!("{line}: {error}"))
    }

    pub async fn try_run(&mut self, line: &str) -> io::Result<Value> {
        self.try_call(&line.split_whitespace().collect::<Vec<_>>()).await
    }

    /// Pipelines commands that are given as for [`run`](Self::run).
    pub async fn run_all(&mut self, lines: impl IntoIterator<Item: AsRef<str>>) -> Vec<Value> {
        let words = |line: &str| line.split_whitespace().map(str::to_owned).collect::<Vec<_>>();
        let commands: Vec<_> = lines.into_iter().map(|line| words(line.as_ref())).collect();
        self.pipeline(&commands).await
    }

    pub async fn call(&mut self, arguments: &[impl AsRef<[u8]>]) -> Value {
        self.try_call(arguments).await.expect("the connection holds")
    }

    pub async fn try_call(&mut self, arguments: &[impl AsRef<[u8]>]) -> io::Result<Value> {
        Ok(self.try_pipeline(&[arguments]).await?.remove(0))
    }

    pub async fn pipeline<A: AsRef<[u8]>>(&mut self, commands: &[impl AsRef<[A]>]) -> Vec<Value> {
        self.try_pipeline(commands).await.expect("the connection holds")
    }

    /// Reads while it writes, so a pipeline may be of any length.
    pub async fn try_pipeline<A: AsRef<[u8]>>(&mut self, commands: &[impl AsRef<[A]>]) -> io::Result<Vec<Value>> {
        let encoded: Vec<_> = commands.iter().map(|command| Self::encode(command.as_ref())).collect();
        let write = async { self.writer.write_all(&encoded.concat()).await.and(self.writer.flush().await) };
        let read = async {
            let mut values = Vec::new();
            while values.len() < encoded.len() {
                values.push(self.replies.next().await?);
            }
            Ok(values)
        };
        Ok(tokio::try_join!(write, read)?.1)
    }

    /// Sends any bytes, and reads nothing.
    pub async fn send_raw(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.writer.write_all(bytes).await?;
        self.writer.flush().await
    }

    /// Closes the sending half of the connection.
    pub async fn finish_sending(&mut self) -> io::Result<()> {
        self.writer.shutdown().await
    }

    /// The next reply. A closed connection is an error.
    pub async fn read(&mut self) -> io::Result<Value> {
        self.replies.next().await
    }

    /// The exact bytes of the next reply.
    pub async fn read_raw(&mut self) -> io::Result<Vec<u8>> {
        self.replies.next().await?;
        Ok(std::mem::take(&mut self.replies.raw))
    }

    /// Everything up to the end of the connection.
    pub async fn read_to_end(&mut self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        timeout(PATIENCE, self.replies.reader.read_to_end(&mut bytes)).await??;
        Ok(bytes)
    }
}

struct Replies {
    reader: BufReader<ReadHalf<Box<dyn Stream>>>,
    /// The bytes of the latest reply.
    raw: Vec<u8>,
}

impl Replies {
    async fn next(&mut self) -> io::Result<Value> {
        self.raw.clear();
        timeout(PATIENCE, self.value()).await?
    }

    fn value(&mut self) -> BoxFuture<'_, io::Result<Value>> {
        Box::pin(async move {
            let start = self.raw.len();
            self.reader.read_until(b'\n', &mut self.raw).await?;
            let line = &self.raw[start..];
            let [kind, text @ .., b'\r', b'\n'] = line else {
                return Err(if line.ends_with(b"\n") { malformed(line) } else { io::ErrorKind::UnexpectedEof.into() });
            };
            let (kind, text) = (*kind, String::from_utf8_lossy(text).into_owned());
            let length = text.parse::<usize>().map_err(|_| malformed(line));
            Ok(match (kind, text.as_str()) {
                (b'+', _) => Value::Simple(text),
                (b'-', _) => Value::Error(text),
                (b':', _) => Value::Int(text.parse().map_err(|_| malformed(line))?),
                (b',', _) => Value::Double(text),
                (b'#', "t" | "f") => Value::Bool(text == "t"),
                (b'_', "") | (b'$' | b'*', "-1") => Value::Nil,
                (b'$', _) => Value::Bulk(self.string(length?).await?),
                (b'=', _) => Value::Verbatim(self.string(length?).await?),
                (b'*', _) => Value::Array(self.values(length?).await?),
                (b'~', _) => Value::Set(self.values(length?).await?),
                (b'%', _) => {
                    let items = self.values(length? * 2).await?;
                    Value::Map(items.chunks(2).map(|pair| (pair[0].clone(), pair[1].clone())).collect())
                }
                _ => return Err(malformed(line)),
            })
        })
    }

    async fn values(&mut self, count: usize) -> io::Result<Vec<Value>> {
        let mut values = Vec::new();
        for _ in 0..count {
            values.push(self.value().await?);
        }
        Ok(values)
    }

    async fn string(&mut self, length: usize) -> io::Result<Bytes> {
        let mut bytes = vec![0; length + 2];
        self.reader.read_exact(&mut bytes).await?;
        if !bytes.ends_with(b"\r\n") {
            return Err(malformed(&bytes[length..]));
        }
        self.raw.extend_from_slice(&bytes);
        Ok(Bytes::from(bytes).slice(..length))
    }
}

fn malformed(bytes: &[u8]) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("malformed reply at \"{}\"", bytes.escape_ascii()))
}
