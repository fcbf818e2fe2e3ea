//! Why a call failed, and whether it may have changed anything.

use std::{error::Error as StdError, fmt, iter};

use tonic::{Code, ConnectError, Status};

/// A router puts this header on the answer to every call that it has admitted. A proxy's own answer lacks it.
const TRACE_HEADER: &str = "bitshard-trace";

/// The rpcs that may fail between two of their steps. Most do so only below feature level 2, which a client cannot see.
const IN_STEPS: [&str; 8] =
    ["Delete", "FlushDb", "FlushAll", "Rename", "MarkNames", "ForgetNames", "EraseNames", "Ingest"];

/// The result of a call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failed call.
///
/// ```
/// # #[tokio::main]
/// # async fn main() -> bitshard_client::Result<()> {
/// # let (_cluster, address) = bitshard_tests::example_cluster().await;
/// # let client = bitshard_client::Client::connect(&address).await?;
/// let error = client.store("both", "monday & & tuesday").await.unwrap_err();
/// assert_eq!(error.code(), bitshard_client::Code::InvalidArgument);
/// assert!(error.message().contains("column 10") && !error.may_have_applied());
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Error {
    code: Code,
    message: String,
    may_have_applied: bool,
}

impl Error {
    pub(crate) fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), may_have_applied: false }
    }

    pub(crate) fn unexpected_answer() -> Self {
        Self::new(Code::Internal, "the router sent an unexpected answer")
    }

    pub(crate) fn with_doubt(self, may_have_applied: bool) -> Self {
        Self { may_have_applied, ..self }
    }

    /// Returns the kind of failure. `bitmaps.proto` says what each code means. A connection that could not be made, or
    /// that broke, is [`Code::Unavailable`].
    pub fn code(&self) -> Code {
        self.code
    }

    /// Returns the cause, in words.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// Returns whether the call was a write that may have applied, or may yet. If not, it has changed nothing.
    pub fn may_have_applied(&self) -> bool {
        self.may_have_applied
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        if self.may_have_applied { f.write_str(" (the write may have applied)") } else { Ok(()) }
    }
}

impl StdError for Error {}

/// What one attempt's failure tells.
pub(crate) struct Failure {
    pub error: Error,
    /// The way to the router failed, so another router may do better.
    pub is_of_connection: bool,
    /// The request never left.
    pub is_unsent: bool,
    /// If the request was a write, it may have applied.
    pub is_in_doubt: bool,
}

impl Failure {
    pub fn may_pass(&self) -> bool {
        matches!(self.error.code, Code::Unavailable | Code::DeadlineExceeded)
    }
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        let is_unsent = causes(&status).any(|cause| cause.is::<ConnectError>());
        let (is_broken, was_admitted) = (status.source().is_some(), status.metadata().contains_key(TRACE_HEADER));
        let code = if is_broken { Code::Unavailable } else { status.code() };
        let is_in_doubt = match code {
            Code::Unavailable => !is_unsent && !was_admitted,
            // The token was removed during the call.
            Code::Unauthenticated => was_admitted,
            code => leaves_doubt(code),
        };
        let message = match status.message() {
            _ if is_broken => format!("the connection to the router failed: {}", first_cause(&status)),
            "" => code.description().to_owned(),
            message => message.to_owned(),
        };
        let is_of_connection = code == Code::Unavailable && !was_admitted;
        Self { error: Error::new(code, message), is_of_connection, is_unsent, is_in_doubt }
    }
}

/// Returns whether a router that answers a write with this code has left its outcome open.
pub(crate) fn leaves_doubt(code: Code) -> bool {
    matches!(code, Code::DeadlineExceeded | Code::Cancelled | Code::Unknown | Code::Internal | Code::DataLoss)
}

/// Returns whether an rpc that has failed with this code may have done a part of its work.
pub(crate) fn may_be_half_done(path: &str, code: Code) -> bool {
    let is_met_at_work =
        matches!(code, Code::Unavailable | Code::ResourceExhausted | Code::FailedPrecondition | Code::Aborted);
    is_met_at_work && path.rsplit('/').next().is_some_and(|name| IN_STEPS.contains(&name))
}

fn causes<'a>(error: &'a (dyn StdError + 'static)) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    iter::successors(Some(error), |&error| error.source())
}

/// The outer errors of a transport say only "transport error".
pub(crate) fn first_cause(error: &(dyn StdError + 'static)) -> String {
    causes(error).last().map_or_else(String::new, ToString::to_string)
}
