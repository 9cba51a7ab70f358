//! One request to a back end, and what its protocol says of the answer.

use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow};
use hiprofiler_export::otlp;
use http_body_util::{BodyExt, Limited};
use prost::Message;
use reqwest::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderMap, RETRY_AFTER, TE};
use reqwest::{RequestBuilder, StatusCode};
use serde::{Deserialize, Serialize};
use tonic::Code;

const MOST_ANSWER_BYTES: usize = 4 << 20;
const QUOTED_BYTES: usize = 300;
/// A flag for compression, and a length.
const GRPC_PREFIX_BYTES: usize = 5;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Dialect {
    Grpc,
    Http,
    Pyroscope,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Verdict {
    /// It must not be sent again, even if some of its profiles were rejected.
    Taken {
        rejected: u64,
        remark: String,
    },
    Later {
        why: String,
        after: Option<Duration>,
    },
    /// The fault may be the server's or the profile's, so it is worth only a few more tries.
    Doubtful(String),
    Refused(String),
}

/// `google.rpc.Status`.
#[derive(Message)]
struct Status {
    #[prost(string, tag = "2")]
    message: String,
    #[prost(message, repeated, tag = "3")]
    details: Vec<prost_types::Any>,
}

/// `google.rpc.RetryInfo`.
#[derive(Message)]
struct RetryInfo {
    #[prost(message, optional, tag = "1")]
    retry_delay: Option<prost_types::Duration>,
}

/// An error is a fault on the way, after which the request is to be sent again.
pub async fn post(request: RequestBuilder, dialect: Dialect, is_gzipped: bool, body: Vec<u8>) -> Result<Verdict> {
    let encoding = if is_gzipped { "gzip" } else { "identity" };
    let request = match dialect {
        Dialect::Grpc => {
            let framed = [&[is_gzipped.into()], &u32::try_from(body.len())?.to_be_bytes()[..], &body].concat();
            let request = request.header(CONTENT_TYPE, "application/grpc").header(TE, "trailers");
            request.header("grpc-encoding", encoding).body(framed)
        }
        Dialect::Http if is_gzipped => {
            request.header(CONTENT_TYPE, "application/x-protobuf").header(CONTENT_ENCODING, encoding).body(body)
        }
        Dialect::Http => request.header(CONTENT_TYPE, "application/x-protobuf").body(body),
        Dialect::Pyroscope => request.header(CONTENT_TYPE, "application/octet-stream").body(body),
    };
    let response = request.send().await.map_err(reqwest::Error::without_url)?;
    let (status, mut headers) = (response.status(), response.headers().clone());
    let body = match Limited::new(reqwest::Body::from(response), MOST_ANSWER_BYTES).collect().await {
        Ok(body) => body,
        Err(error) if dialect == Dialect::Grpc && status.is_success() => return Err(anyhow!(error)),
        // The status has said whether it was taken.
        Err(_) => Default::default(),
    };
    headers.extend(body.trailers().cloned().unwrap_or_default());
    Ok(judge(dialect, status, &headers, &body.to_bytes()))
}

fn judge(dialect: Dialect, status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Verdict {
    if dialect == Dialect::Grpc && status.is_success() {
        return match tonic::Status::from_header_map(headers) {
            None => Verdict::Refused("it does not answer in gRPC".into()),
            Some(status) if status.code() == Code::Ok => taken(body.get(GRPC_PREFIX_BYTES..).unwrap_or_default()),
            Some(status) => judge_grpc(&status),
        };
    }
    let said = Status::decode(body).map_or_else(|_| String::from_utf8_lossy(body).into(), |status| status.message);
    let why = format!("{status} {}", quoted(&said)).trim().to_owned();
    match status.as_u16() {
        200..300 => taken(if dialect == Dialect::Pyroscope { &[] } else { body }),
        429 | 502 | 503 | 504 => Verdict::Later { why, after: retry_after(headers) },
        500.. if dialect == Dialect::Pyroscope => Verdict::Doubtful(why),
        _ => Verdict::Refused(why),
    }
}

fn judge_grpc(status: &tonic::Status) -> Verdict {
    use Code::{Aborted, Cancelled, DataLoss, DeadlineExceeded, OutOfRange, ResourceExhausted, Unavailable};
    let details = Status::decode(status.details()).unwrap_or_default().details;
    let advice = details.iter().find(|detail| detail.type_url.ends_with("/google.rpc.RetryInfo"));
    let after = advice.and_then(|it| RetryInfo::decode(&it.value[..]).ok()?.retry_delay?.try_into().ok());
    let why = format!("{:?}: {}", status.code(), quoted(status.message()));
    match status.code() {
        Cancelled | DeadlineExceeded | Aborted | OutOfRange | Unavailable | DataLoss => Verdict::Later { why, after },
        ResourceExhausted if advice.is_some() => Verdict::Later { why, after },
        _ => Verdict::Refused(why),
    }
}

fn taken(response: &[u8]) -> Verdict {
    let partial = otlp::Response::decode(response).ok().and_then(|it| it.partial_success).unwrap_or_default();
    Verdict::Taken {
        rejected: partial.rejected_profiles.max(0).cast_unsigned(),
        remark: quoted(&partial.error_message),
    }
}

/// Seconds, or a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let until_date = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.parse().ok().map(Duration::from_secs).or_else(until_date)
}

pub fn quoted(text: &str) -> String {
    hiprofiler_text::truncated(text.trim(), QUOTED_BYTES).replace(['\r', '\n'], " ")
}

#[test]
fn only_what_the_protocols_name_is_tried_again() {
    let later = |dialect, status: u16, headers: &[(&'static str, &str)]| {
        let headers = headers.iter().map(|&(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        match judge(dialect, status.try_into().unwrap(), &headers, b"") {
            Verdict::Later { after, .. } => Some(after.map(|after| after.as_secs().div_ceil(60))),
            _ => None,
        }
    };
    let retried = Vec::from_iter((200..600).filter(|&status| later(Dialect::Http, status, &[]).is_some()));
    assert_eq!(retried, [429, 502, 503, 504]);
    let is_retried = |code: &u8| later(Dialect::Grpc, 200, &[("grpc-status", &code.to_string())]).is_some();
    assert_eq!(Vec::from_iter((0..=16).filter(is_retried)), [1, 4, 10, 11, 14, 15]);
    let date = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(600));
    assert_eq!(later(Dialect::Http, 503, &[("retry-after", &date)]), Some(Some(10)));
    assert_eq!(later(Dialect::Pyroscope, 429, &[("retry-after", "120")]), Some(Some(2)));
}
