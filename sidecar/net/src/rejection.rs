//! What Sagamesh responds with in a service's place.

use std::sync::LazyLock;

use http::{HeaderMap, HeaderValue, Response, StatusCode, header};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use prometheus::IntCounterVec;
use sagamesh_wire::{Code, ServicePort, grpc, headers};

use crate::{
    body::Body,
    telemetry::{Throttle, counter},
};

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

    /// In place of a response that [hides doubt](sagamesh_wire::status::hides_doubt).
    pub fn after_doubt(status: u16) -> Self {
        Self::in_doubt(
            Code::UpstreamFailed,
            format!("an earlier attempt may have taken effect, and the last got {status}"),
        )
    }

    /// For a request that is refused before it has a destination or a route to be counted under.
    pub fn note_unrouted(&self) -> &Self {
        static REFUSED: LazyLock<IntCounterVec> = LazyLock::new(|| {
            counter("sagamesh_unrouted_requests_total", "Requests that were refused before routing.", &["code"])
        });
        static LOG: Throttle = Throttle::new();
        REFUSED.with_label_values(&[self.code.name()]).inc();
        if let Some(unlogged) = LOG.admit() {
            tracing::warn!(code = self.code.name(), unlogged, "refused a request: {:.300}", self.detail);
        }
        self
    }

    pub fn to_response(&self, as_grpc: bool) -> Response<Body> {
        let status = StatusCode::from_u16(self.code.status()).unwrap_or(StatusCode::BAD_GATEWAY);
        if as_grpc { self.grpc() } else { self.problem(status).map(Body::from) }
    }

    fn mark(&self, headers: &mut HeaderMap) {
        headers.insert(headers::ERROR, HeaderValue::from_static(self.code.name()));
        if !self.in_doubt {
            headers.insert(headers::EFFECT, HeaderValue::from_static("none"));
        }
        if matches!(self.code, Code::Backlog | Code::Busy | Code::InProgress | Code::StoreUnavailable) {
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
    }

    pub(crate) fn problem(&self, status: StatusCode) -> Response<String> {
        let problem = serde_json::json!({
            "type": self.code.problem_type(),
            "title": self.code.title(),
            "status": status.as_u16(),
            "detail": self.detail,
            "help": format!("sagamesh explain {}", self.code.name()),
        });
        let mut response = Response::new(format!("{problem}\n"));
        *response.status_mut() = status;
        self.mark(response.headers_mut());
        response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
        response
    }

    fn grpc(&self) -> Response<Body> {
        const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
        let mut response = Response::new(Body::empty());
        let headers = response.headers_mut();
        self.mark(headers);
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
        headers.insert(grpc::STATUS, u16::from(self.code.grpc_status()).into());
        if let Ok(message) = utf8_percent_encode(&self.to_string(), ESCAPED).to_string().try_into() {
            headers.insert(grpc::MESSAGE, message);
        }
        response
    }
}
