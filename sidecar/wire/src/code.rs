//! The errors that Sagamesh gives in a service's place.

use crate::{grpc, headers};

macro_rules! codes {
    ($($variant:ident = $name:literal, $status:literal, $grpc:ident, $title:literal;)*) => {
        /// Each has an entry in `docs/reference/errors.md`.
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
    Busy = "busy", 429, RESOURCE_EXHAUSTED, "There is no memory for the request";
    RateLimited = "rate-limited", 429, RESOURCE_EXHAUSTED, "The client is over its rate";
    UpstreamFailed = "upstream-failed", 502, UNAVAILABLE, "The connection to the service failed";
    OutcomeUnknown = "outcome-unknown", 502, UNKNOWN, "The first call with this key may have taken effect";
    Closed = "closed", 502, UNKNOWN, "The key is closed";
    ResponseNotStored = "answer-not-stored", 502, UNKNOWN, "The call was answered, but its response was not kept";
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

    pub fn grpc_status(self) -> u8 {
        self.facts().2
    }

    pub fn title(self) -> &'static str {
        self.facts().3
    }

    /// A problem's `type`, which names the command that explains it.
    pub fn problem_type(self) -> String {
        format!("sagamesh:explain/{}", self.name())
    }

    /// Whether the ledger will not deliver the key again, so that neither a resend nor a fallback can help.
    pub fn is_final(self) -> bool {
        matches!(self, Self::OutcomeUnknown | Self::Closed | Self::ResponseNotStored)
    }

    /// The code of a response that Sagamesh gave, at this hop or a later one.
    pub fn of(headers: &http::HeaderMap) -> Option<Self> {
        let name = headers.get(headers::ERROR)?;
        Self::ALL.iter().copied().find(|code| name == code.name())
    }
}
