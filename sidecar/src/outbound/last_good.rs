//! The last good response to each GET, for the `lastGood` fallback.

use std::{sync::Arc, time::Duration};

use http::{HeaderName, Method, Response, StatusCode, header};
use sagamesh_net::{
    body::{self, Body},
    http::{credentials, key},
    memory::Memory,
};
use sagamesh_wire::{
    Digest, StoredResponse,
    headers::{has_token, tokens},
};
use tokio::time::Instant;

use super::call::Call;
use crate::cache::Cache;

pub struct LastGood {
    responses: Cache<Digest, Arc<Kept>>,
    memory: Memory,
}

struct Kept {
    response: StoredResponse,
    at: Instant,
    varies_by: Vec<String>,
    variant: Digest,
}

impl LastGood {
    pub fn new(memory: Memory) -> Self {
        Self { responses: Cache::new(memory.clone()), memory }
    }

    /// Copies the response as it streams to the caller.
    pub fn remember(self: &Arc<Self>, call: &Call<'_>, response: Response<Body>, max_age: Duration) -> Response<Body> {
        let Some(key) = identify(call) else { return response };
        let request = &call.outgoing.head.headers;
        let varies_by: Vec<_> = tokens(response.headers(), header::VARY).map(str::to_ascii_lowercase).collect();
        let no_store = |headers| has_token(headers, header::CACHE_CONTROL, "no-store");
        if response.status() != StatusCode::OK
            || no_store(request)
            || no_store(response.headers())
            || varies_by.iter().any(|name| name == "*")
        {
            // What is gone, or is no longer this caller's to see, must not come back during an outage.
            if response.status() != StatusCode::NOT_MODIFIED {
                self.responses.remove(&key);
            }
            return response;
        }
        let mut headers = response.headers().clone();
        headers.remove(header::SET_COOKIE);
        let stored =
            StoredResponse { status: 200, headers: (&headers).into(), body: bytes::Bytes::new(), trailers: None };
        let kept = Kept { response: stored, at: Instant::now(), variant: key::digest(request, &varies_by), varies_by };

        let (this, mut copy) = (self.clone(), Some((kept, Vec::new(), self.memory.lease())));
        let mut observer = move |frame: Option<&http_body::Frame<bytes::Bytes>>| match frame {
            Some(frame) => {
                let data = frame.data_ref().map_or(&[][..], |data| data);
                copy.take_if(|(_, body, lease)| {
                    body.len() + data.len() > StoredResponse::MAX_BODY || !lease.grow(data.len())
                });
                if let Some((_, body, _)) = &mut copy {
                    body.extend_from_slice(data);
                }
            }
            None => {
                if let Some((mut kept, body, _)) = copy.take() {
                    kept.response.body = body.into();
                    let (size, expires) = (kept.response.size(), kept.at + max_age);
                    this.responses.insert(key.clone(), Arc::new(kept), size, expires);
                }
            }
        };
        if http_body::Body::is_end_stream(response.body()) {
            observer(None);
        }
        response.map(|body| body.observed(observer))
    }

    pub fn recall(&self, call: &Call<'_>) -> Option<Response<Body>> {
        let kept = self.responses.get(&identify(call)?)?;
        (kept.variant == key::digest(&call.outgoing.head.headers, &kept.varies_by)).then(|| {
            let mut response = body::to_response(&kept.response);
            response.headers_mut().insert(header::AGE, kept.at.elapsed().as_secs().into());
            response
        })
    }
}

/// The few headers that differ from request to request and cannot name a user. `baggage` can.
fn is_impersonal(name: &HeaderName) -> bool {
    const NAMES: [&str; 14] = [
        "b3",
        "cache-control",
        "connection",
        "if-modified-since",
        "if-none-match",
        "request-id",
        "sentry-trace",
        "traceparent",
        "tracestate",
        "uber-trace-id",
        "x-amzn-trace-id",
        "x-cloud-trace-context",
        "x-correlation-id",
        "x-request-id",
    ];
    NAMES.contains(&name.as_str()) || ["x-b3-", "x-datadog-"].iter().any(|prefix| name.as_str().starts_with(prefix))
}

/// The resource, and who asks for it. Any other header may tell that, and a miss costs only the fallback.
fn identify(call: &Call<'_>) -> Option<Digest> {
    let head = &call.outgoing.head;
    if head.method != Method::GET {
        return None;
    }
    let port = &call.view.destination.port;
    let resource = format!("{} {} {}", port.service, port.port, head.uri);
    let is_listed = |name: &HeaderName| {
        let rule = call.rules.idempotency.iter();
        rule.flat_map(|rule| rule.credential_headers.iter().chain(&rule.scope_headers))
            .any(|listed| listed == name.as_str())
    };
    let caller = credentials::digest_of(&head.headers, |name| !is_impersonal(name) || is_listed(name));
    Some(Digest::of([resource, caller.0]))
}
