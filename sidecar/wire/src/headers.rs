//! The headers that Sagamesh reads and writes.

use http::{HeaderMap, HeaderName};

pub const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
pub const REPLAYED: HeaderName = HeaderName::from_static("idempotent-replayed");

// On responses.

/// Marks a response as Sagamesh's own, and names its code.
pub const ERROR: HeaderName = HeaderName::from_static("sagamesh-error");
/// `none` on an error whose request never reached the service.
pub const EFFECT: HeaderName = HeaderName::from_static("sagamesh-effect");
pub const FALLBACK: HeaderName = HeaderName::from_static("sagamesh-fallback");
/// On `closed`: the Service that repeats of this key go to, as JSON.
pub const DIVERTED: HeaderName = HeaderName::from_static("sagamesh-diverted");
/// Tells the engine of a response that the ledger does not have yet.
pub const CLAIM: HeaderName = HeaderName::from_static("sagamesh-claim");

// On requests, from any sidecar.

/// The caller's sidecar may send this request again, and counts on the ledger to catch that.
pub const DEDUPLICATE: HeaderName = HeaderName::from_static("sagamesh-deduplicate");

/// On a gateway's start of a run: a digest of who its client is.
pub const CLIENT: HeaderName = HeaderName::from_static("sagamesh-client");

// On requests, believed only from the operator.

/// `namespace/name` of the calling Saga.
pub const SAGA: HeaderName = HeaderName::from_static("sagamesh-saga");
pub const KEY: HeaderName = HeaderName::from_static("sagamesh-key");
pub const IDEMPOTENT: HeaderName = HeaderName::from_static("sagamesh-idempotent");
/// Names a header whose value must not be stored, should the service echo it.
pub const SECRET: HeaderName = HeaderName::from_static("sagamesh-secret");
/// The identity that enqueued this request.
pub const ON_BEHALF_OF: HeaderName = HeaderName::from_static("sagamesh-on-behalf-of");

// On requests, from a sidecar to its service.

/// The token that the service inserts into its barrier. On a response, it marks one that was made from that row.
pub const BARRIER: HeaderName = HeaderName::from_static("sagamesh-barrier");

/// Removes every `Sagamesh-*` header from a request, and returns them.
pub fn take_ours(headers: &mut HeaderMap) -> HeaderMap {
    let mut ours = HeaderMap::new();
    for (name, value) in headers.iter().filter(|(name, _)| name.as_str().starts_with("sagamesh-")) {
        ours.append(name, value.clone());
    }
    for name in ours.keys() {
        headers.remove(name);
    }
    ours
}

/// A service that passes on the error of one of its own calls must not be taken for a sidecar: "never reached the
/// service" would then be said of a call that did.
pub fn disown(response: &mut HeaderMap) {
    if response.keys().any(|name| name.as_str().starts_with("sagamesh-")) {
        for name in [ERROR, EFFECT, DIVERTED, CLAIM, BARRIER] {
            response.remove(name);
        }
    }
}

/// The items of a field that is a list.
pub fn tokens(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    let items = headers.get_all(name).into_iter().flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
    // An item that is not text keeps its place, and hides no other.
    items.map(|item| str::from_utf8(item).unwrap_or_default().trim())
}

pub fn has_token(headers: &HeaderMap, name: HeaderName, wanted: &str) -> bool {
    tokens(headers, name).any(|token| token.eq_ignore_ascii_case(wanted))
}
