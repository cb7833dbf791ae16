//! What Sagamesh answers in a service's place.

use http::{HeaderValue, Response, StatusCode, header};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::{
    body::Body,
    http::grpc,
    wire::{ServicePort, headers},
};

macro_rules! codes {
    ($($variant:ident = $name:literal, $status:literal, $grpc:ident, $title:literal;)*) => {
        /// Each has a page in `docs/errors`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Code { $($variant),* }

        impl Code {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            fn facts(self) -> (&'static str, u16, u8, &'static str) {
                match self { $(Self::$variant => ($name, $status, grpc::$grpc, $title)),* }
            }
        }
    };
}

codes! {
    BadRequest = "bad-request", 400, INVALID_ARGUMENT, "The request is malformed";
    KeyMissing = "key-missing", 400, INVALID_ARGUMENT, "An Idempotency-Key is required";
    KeyInvalid = "key-invalid", 400, INVALID_ARGUMENT, "The Idempotency-Key is not valid";
    Unauthorized = "unauthorized", 401, UNAUTHENTICATED, "A valid token is required";
    Forbidden = "forbidden", 403, PERMISSION_DENIED, "The caller is not allowed";
    NotFound = "not-found", 404, NOT_FOUND, "There is no such saga, run or route";
    TooSlow = "too-slow", 408, DEADLINE_EXCEEDED, "The request arrived too slowly";
    Conflict = "conflict", 409, ABORTED, "The run's state does not permit this";
    Locked = "locked", 409, ABORTED, "Another run holds a lock that this one needs";
    InProgress = "in-progress", 409, ABORTED, "The first call with this key is still running";
    CredentialChanged = "credential-changed", 409, ABORTED, "The key was first used with another credential";
    TooLarge = "too-large", 413, RESOURCE_EXHAUSTED, "The request is too large";
    KeyReused = "key-reused", 422, INVALID_ARGUMENT, "The key was first used for another request";
    InvalidInput = "invalid-input", 422, INVALID_ARGUMENT, "The saga does not accept this input";
    Backlog = "backlog", 429, RESOURCE_EXHAUSTED, "Too many runs are in flight";
    RateLimited = "rate-limited", 429, RESOURCE_EXHAUSTED, "The client is over its rate";
    UpstreamFailed = "upstream-failed", 502, UNAVAILABLE, "The connection to the service failed";
    OutcomeUnknown = "outcome-unknown", 502, UNKNOWN, "The first call with this key may have taken effect";
    Closed = "closed", 502, UNKNOWN, "The key is closed";
    AnswerNotStored = "answer-not-stored", 502, UNKNOWN, "The call was answered, but its answer was not kept";
    CircuitOpen = "circuit-open", 503, UNAVAILABLE, "The circuit breaker is open";
    NoEndpoints = "no-endpoints", 503, UNAVAILABLE, "The Service has no ready endpoint";
    Overloaded = "overloaded", 503, UNAVAILABLE, "A limit on concurrent work was reached";
    LedgerUnavailable = "ledger-unavailable", 503, UNAVAILABLE, "The ledger cannot take the call";
    StoreUnavailable = "store-unavailable", 503, UNAVAILABLE, "The store cannot be reached";
    Timeout = "timeout", 504, DEADLINE_EXCEEDED, "The service did not answer in time";
}

impl Code {
    pub fn name(self) -> &'static str {
        self.facts().0
    }

    pub fn status(self) -> u16 {
        self.facts().1
    }

    /// Whether the ledger will not deliver the key again, so that neither a resend nor a fallback can help.
    pub fn is_final(self) -> bool {
        matches!(self, Self::OutcomeUnknown | Self::Closed | Self::AnswerNotStored)
    }

    /// The code of an answer that Sagamesh gave, at this hop or a later one.
    pub fn of(headers: &http::HeaderMap) -> Option<Self> {
        let name = headers.get(headers::ERROR)?;
        Self::ALL.iter().copied().find(|code| name == code.name())
    }
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{}: {detail}", code.name())]
pub struct Rejection {
    pub code: Code,
    pub detail: String,
    /// Whether the request, or an earlier one with its key, may have reached the service.
    pub in_doubt: bool,
    pub diverted_to: Option<Box<ServicePort>>,
}

impl Rejection {
    /// For a request that never reached the service.
    pub fn new(code: Code, detail: impl Into<String>) -> Self {
        Self { code, detail: detail.into(), in_doubt: false, diverted_to: None }
    }

    pub fn in_doubt(code: Code, detail: impl Into<String>) -> Self {
        Self { in_doubt: true, ..Self::new(code, detail) }
    }

    /// In place of a response that [hides doubt](crate::http::status::hides_doubt).
    pub fn after_doubt(status: u16) -> Self {
        Self::in_doubt(
            Code::UpstreamFailed,
            format!("an earlier attempt may have taken effect, and the last got {status}"),
        )
    }

    pub fn to_response(&self, as_grpc: bool) -> Response<Body> {
        let mut response = if as_grpc { self.grpc() } else { self.problem() };
        let headers = response.headers_mut();
        headers.insert(headers::ERROR, HeaderValue::from_static(self.code.name()));
        if !self.in_doubt {
            headers.insert(headers::EFFECT, HeaderValue::from_static("none"));
        }
        if matches!(self.code, Code::Backlog | Code::InProgress | Code::StoreUnavailable) {
            headers.insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
        }
        if self.code == Code::Unauthorized {
            headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        if let Some(to) = &self.diverted_to
            && let Ok(to) = HeaderValue::try_from(serde_json::json!(to).to_string())
        {
            headers.insert(headers::DIVERTED, to);
        }
        response
    }

    fn problem(&self) -> Response<Body> {
        let (name, status, _, title) = self.code.facts();
        let kind = format!("https://sagamesh.io/docs/errors/{name}.md");
        let problem = serde_json::json!({"type": kind, "title": title, "status": status, "detail": self.detail});
        let mut response = Response::new(Body::from(format!("{problem}\n")));
        *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
        response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
        response
    }

    fn grpc(&self) -> Response<Body> {
        const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
        let mut response = Response::new(Body::empty());
        let headers = response.headers_mut();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
        headers.insert(grpc::STATUS, u16::from(self.code.facts().2).into());
        if let Ok(message) = utf8_percent_encode(&self.to_string(), ESCAPED).to_string().try_into() {
            headers.insert(grpc::MESSAGE, message);
        }
        response
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_code_has_its_page() {
        for code in Code::ALL {
            let path = format!("{}/../docs/errors/{}.md", env!("CARGO_MANIFEST_DIR"), code.name());
            let page = std::fs::read_to_string(&path).expect(&path);
            assert!(page.starts_with(&format!("# `{}` ({})", code.name(), code.status())), "{path}");
        }
    }
}
