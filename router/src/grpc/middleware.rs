//! What every call passes through: its token, its deadline, its trace id and its metrics.
//!
//! All of it is decided from the headers, so a call that is refused has none of its body read. An rpc that is not in
//! the table here cannot be reached. A call is cut off when its deadline passes or its token is removed.

use std::{
    collections::HashMap,
    convert::Infallible,
    future::{poll_fn, ready},
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bitshard_cluster::TraceId;
use bitshard_proto::v1;
use bytes::Bytes;
use http_body::Frame;
use tokio::time::{Instant, Sleep, sleep};
use tokio_util::sync::WaitForCancellationFutureOwned;
use tonic::{
    Status,
    body::Body,
    codegen::{
        BoxFuture, Service,
        http::{HeaderMap, HeaderValue, Request, Response, header::AUTHORIZATION},
    },
    service::Routes,
};

use super::{
    FRONTEND,
    commands::{role_for, with_commands},
};
use crate::{auth::Role, frontend::Frontend, telemetry::Meter};

/// Tells the client which id its call has in the logs.
const TRACE_HEADER: &str = "bitshard-trace";

/// Returns each rpc's service, its name, and the role that it needs if any.
fn rpcs() -> impl Iterator<Item = (&'static str, &'static str, Option<Role>)> {
    use v1::{admin_server::SERVICE_NAME as ADMIN, bitmaps_server::SERVICE_NAME as BITMAPS};

    macro_rules! unary {
        ($($name:ident: $op:ident, $module:ident::$plan:ident($request:ident $(, $now:ident)?) -> $response:ident;)*) => {
            [$((BITMAPS, stringify!($name), Some(role_for!($op)))),*]
        };
    }
    with_commands!(unary).into_iter().chain([
        (BITMAPS, "GetStream", Some(Role::Read)),
        (BITMAPS, "SetStream", Some(Role::Write)),
        (BITMAPS, "GetSetStream", Some(Role::Write)),
        (BITMAPS, "Keys", Some(Role::Read)),
        (BITMAPS, "Dump", Some(Role::Read)),
        (BITMAPS, "QueryList", Some(Role::Read)),
        // Each of the commands in these two is checked too.
        (BITMAPS, "Pipeline", Some(Role::Read)),
        (BITMAPS, "Transaction", Some(Role::Read)),
        (BITMAPS, "Versions", Some(Role::Read)),
        (BITMAPS, "Ingest", Some(Role::Write)),
        (ADMIN, "Backup", Some(Role::Admin)),
        (ADMIN, "RecordBackup", Some(Role::Admin)),
        (ADMIN, "Restore", Some(Role::Admin)),
        (ADMIN, "AddSpreadPrefix", Some(Role::Admin)),
        (ADMIN, "RemoveSpreadPrefix", Some(Role::Admin)),
        (ADMIN, "ListSpreadPrefixes", Some(Role::Admin)),
        (ADMIN, "Status", Some(Role::Admin)),
        ("grpc.reflection.v1.ServerReflection", "ServerReflectionInfo", Some(Role::Read)),
        ("grpc.reflection.v1alpha.ServerReflection", "ServerReflectionInfo", Some(Role::Read)),
        ("grpc.health.v1.Health", "Check", None),
        ("grpc.health.v1.Health", "Watch", None),
    ])
}

/// What the middleware has learned of a call. A handler finds it in the request's extensions.
#[derive(Clone, Copy, Debug, Default)]
pub struct Caller {
    pub role: Option<Role>,
    pub trace: TraceId,
}

impl Caller {
    pub fn of<T>(request: &tonic::Request<T>) -> Self {
        request.extensions().get().copied().unwrap_or_default()
    }
}

struct Rpc {
    name: &'static str,
    needs: Option<Role>,
    meter: Arc<Meter>,
    frontend: Arc<Frontend>,
}

#[derive(Clone)]
pub struct Middleware {
    routes: Routes,
    by_path: Arc<HashMap<String, Arc<Rpc>>>,
}

impl Middleware {
    pub fn new(routes: Routes, frontend: Arc<Frontend>) -> Self {
        let by_path = rpcs().map(|(service, name, needs)| {
            let rpc = Rpc { name, needs, meter: frontend.telemetry.meter(FRONTEND, name), frontend: frontend.clone() };
            (format!("/{service}/{name}"), Arc::new(rpc))
        });
        Self { routes, by_path: Arc::new(by_path.collect()) }
    }
}

impl Service<Request<Body>> for Middleware {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<Self::Response, Infallible>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Service::<Request<Body>>::poll_ready(&mut self.routes, cx)
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        let refuse = |status: Status| -> Self::Future { Box::pin(ready(Ok(status.into_http()))) };
        let Some(rpc) = self.by_path.get(request.uri().path()) else {
            return refuse(Status::unimplemented("this router has no such rpc"));
        };
        let header = |name: &str| request.headers().get(name).and_then(|value| value.to_str().ok());
        let trace = header("traceparent").and_then(parent_trace).unwrap_or_else(|| rpc.frontend.dispatcher.new_trace());
        let deadline = header("grpc-timeout").and_then(timeout).map(|time| Box::pin(sleep(time)));
        let mut sample = Sample { rpc: rpc.clone(), trace, started: Instant::now(), latency: None, failed: true };

        let grant = rpc.frontend.tokens.grant_for(bearer_token(request.headers()));
        let role = grant.as_ref().map(|grant| grant.role);
        if let Some(Err(error)) = rpc.needs.map(|needs| needs.check(role)) {
            return refuse(error.into());
        }
        let revoked = rpc.needs.and(grant).and_then(|grant| Some(Box::pin(grant.revoked?.cancelled_owned())));
        let mut cutoff = Cutoff { deadline, revoked };
        request.extensions_mut().insert(Caller { role, trace });
        let handler = self.routes.call(request);

        Box::pin(async move {
            let mut handler = pin!(handler);
            let mut response = poll_fn(|cx| match cutoff.poll(cx) {
                Poll::Ready(status) => Poll::Ready(Ok(status.into_http())),
                Poll::Pending => handler.as_mut().poll(cx),
            })
            .await?;
            sample.latency = Some(sample.started.elapsed());
            sample.failed = is_failure(response.headers());
            if let Ok(id) = HeaderValue::try_from(trace.to_string()) {
                response.headers_mut().insert(TRACE_HEADER, id);
            }
            Ok(response.map(|body| Body::new(WatchedBody { body, cutoff, sample })))
        })
    }
}

/// Returns the token, which is empty if there is none.
fn bearer_token(headers: &HeaderMap) -> &[u8] {
    match headers.get(AUTHORIZATION).and_then(|value| value.as_bytes().split_at_checked("Bearer ".len())) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case(b"Bearer ") => token.trim_ascii_start(),
        _ => &[],
    }
}

/// Returns the trace id in a W3C `traceparent`: version, trace id, parent id and flags, with dashes between.
fn parent_trace(header: &str) -> Option<TraceId> {
    let digits = header.split('-').nth(1).filter(|digits| digits.len() == 32)?;
    u128::from_str_radix(digits, 16).ok().filter(|&id| id != 0).map(TraceId)
}

/// Reads a `grpc-timeout`: at most eight digits and a unit.
fn timeout(header: &str) -> Option<Duration> {
    let (digits, unit) = header.split_at_checked(header.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    Some(unit * digits.parse::<u32>().ok().filter(|_| digits.len() <= 8)?)
}

fn is_failure(headers: &HeaderMap) -> bool {
    headers.get(Status::GRPC_STATUS).is_some_and(|code| code != "0")
}

/// What ends a call before its work is done.
#[derive(Default)]
struct Cutoff {
    /// Tonic keeps the client's deadline too, but answers CANCELLED, and stops watching once a stream has begun.
    deadline: Option<Pin<Box<Sleep>>>,
    revoked: Option<Pin<Box<WaitForCancellationFutureOwned>>>,
}

impl Cutoff {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Status> {
        if self.revoked.take_if(|revoked| revoked.as_mut().poll(cx).is_ready()).is_some() {
            return Poll::Ready(Status::unauthenticated("the call's token has been removed; a write may still apply"));
        }
        // Tonic's timer is set just after this one, yet may fire first. The clock settles that race.
        let expired =
            |timer: &mut Pin<Box<Sleep>>| timer.deadline() <= Instant::now() || timer.as_mut().poll(cx).is_ready();
        match self.deadline.take_if(expired) {
            Some(_) => Poll::Ready(Status::deadline_exceeded("the deadline has passed; a write may still apply")),
            None => Poll::Pending,
        }
    }
}

/// One call's metrics, recorded however it ends.
struct Sample {
    rpc: Arc<Rpc>,
    trace: TraceId,
    started: Instant,
    /// The time until the response began. How long a stream then lasts is up to its client.
    latency: Option<Duration>,
    failed: bool,
}

impl Drop for Sample {
    fn drop(&mut self) {
        let latency = self.latency.unwrap_or_else(|| self.started.elapsed());
        self.rpc.meter.record(latency, 1, self.failed.into());
        self.rpc.frontend.telemetry.log_if_slow(FRONTEND, self.rpc.name, latency, self.trace);
    }
}

/// A response body that ends at the cutoff, and notes the status that it ends with.
struct WatchedBody {
    body: Body,
    cutoff: Cutoff,
    sample: Sample,
}

impl http_body::Body for WatchedBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let frame = if let Poll::Ready(status) = self.cutoff.poll(cx) {
            // Dropping the stream stops its work.
            self.body = Body::empty();
            let mut trailers = HeaderMap::new();
            Some(status.add_header(&mut trailers).map(|()| Frame::trailers(trailers)))
        } else {
            ready!(Pin::new(&mut self.body).poll_frame(cx))
        };
        if let Some(trailers) = frame.as_ref().and_then(|frame| frame.as_ref().ok()?.trailers_ref()) {
            self.cutoff = Cutoff::default();
            self.sample.failed = is_failure(trailers);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timeouts_have_six_units_and_eight_digits() {
        for (header, millis) in [("2H", 7_200_000), ("3M", 180_000), ("4S", 4000), ("5m", 5), ("6000u", 6)] {
            assert_eq!(timeout(header), Some(Duration::from_millis(millis)), "{header}");
        }
        assert_eq!(timeout("99999999n"), Some(Duration::from_nanos(99_999_999)));
        assert_eq!(timeout("99999999H"), Some(Duration::from_secs(99_999_999 * 3600)));
        for header in ["", "S", "5", "5s", "-5S", "100000000n", "5é"] {
            assert_eq!(timeout(header), None, "{header}");
        }
    }

    #[test]
    fn a_trace_continues_its_parent() {
        let header = "00-0123456789abcdef0123456789abcdef-1122334455667788-01";
        assert_eq!(parent_trace(header), Some(TraceId(0x0123456789abcdef0123456789abcdef)));
        for header in ["", "00-0123-1122334455667788-01", "00-00000000000000000000000000000000-1122334455667788-01"] {
            assert_eq!(parent_trace(header), None, "{header}");
        }
    }

    #[test]
    fn only_the_bearer_scheme_carries_a_token() {
        for (header, token) in [("Bearer abc", "abc"), ("bearer  abc", "abc"), ("Basic abcd", ""), ("abc", "")] {
            let headers = HeaderMap::from_iter([(AUTHORIZATION, HeaderValue::from_static(header))]);
            assert_eq!(bearer_token(&headers), token.as_bytes(), "{header}");
        }
    }
}
