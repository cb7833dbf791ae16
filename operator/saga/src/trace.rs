//! W3C trace context. A run is a span, under its starter's if there is one, and each attempt is a span under the run's.

use http::{HeaderMap, HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};

use crate::Start;

const PARENT: HeaderName = HeaderName::from_static("traceparent");
const STATE: HeaderName = HeaderName::from_static("tracestate");
/// What the standard asks to be passed on.
const MAX_STATE: usize = 512;

/// The span that started a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parent {
    trace: String,
    span: String,
    sampled: bool,
    state: Option<String>,
}

impl Parent {
    /// A header that is not valid starts a new trace, as the standard says.
    pub fn read(headers: &HeaderMap) -> Option<Self> {
        let state = Vec::from_iter(headers.get_all(STATE).iter().filter_map(|value| value.to_str().ok())).join(",");
        Self::parse(headers.get(PARENT)?.to_str().ok()?, Some(&state))
    }

    pub fn parse(parent: &str, state: Option<&str>) -> Option<Self> {
        let mut fields = parent.trim().split('-');
        let mut hex = |length| {
            fields
                .next()
                .filter(|field| field.len() == length && field.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f')))
        };
        let (version, trace, span, flags) = (hex(2)?, hex(32)?, hex(16)?, hex(2)?);
        let is_zero = |id: &str| id.bytes().all(|digit| digit == b'0');
        if version == "ff" || (version == "00" && fields.next().is_some()) || is_zero(trace) || is_zero(span) {
            return None;
        }
        Some(Self {
            trace: trace.into(),
            span: span.into(),
            sampled: u8::from_str_radix(flags, 16).ok()? & 1 == 1,
            state: state.filter(|state| (1..=MAX_STATE).contains(&state.len())).map(String::from),
        })
    }
}

impl Start {
    pub fn trace_id(&self) -> &str {
        self.parent.as_ref().map_or(&self.uid, |parent| &parent.trace)
    }

    /// The random half of the uid, so that every replica knows it.
    pub fn span_id(&self) -> &str {
        &self.uid[self.uid.len().saturating_sub(16)..]
    }

    pub fn parent_span_id(&self) -> Option<&str> {
        self.parent.as_ref().map(|parent| &*parent.span)
    }

    pub fn is_sampled(&self) -> bool {
        self.parent.as_ref().is_none_or(|parent| parent.sampled)
    }

    /// Gives a call its place in the trace, unless the Saga sets the header itself. `new_span` is a random id, given where
    /// spans are exported, and is returned if this call's is to be. Where there is no trace to join and none is exported, the service's own sampling is left alone.
    pub fn propagate(&self, headers: &mut HeaderMap, new_span: Option<u64>) -> Option<String> {
        if headers.contains_key(PARENT) || (self.parent.is_none() && new_span.is_none()) {
            return None;
        }
        let own = new_span.filter(|_| self.is_sampled()).map(|id| format!("{id:016x}"));
        // A span that is never exported would leave a hole, so without one the call hangs under the starter's.
        let span = own.as_deref().or(self.parent_span_id()).unwrap_or(self.span_id());
        let value = format!("00-{}-{span}-0{}", self.trace_id(), u8::from(self.is_sampled()));
        headers.insert(PARENT, value.try_into().ok()?);
        if let Some(state) = self.parent.as_ref().and_then(|parent| HeaderValue::try_from(parent.state.as_ref()?).ok())
        {
            headers.entry(STATE).or_insert(state);
        }
        own
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_valid_header_is_continued() {
        let (trace, span) = ("0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331");
        for (header, sampled) in [
            (format!("00-{trace}-{span}-01"), Some(true)),
            (format!("00-{trace}-{span}-02"), Some(false)),
            (format!("01-{trace}-{span}-03-newer"), Some(true)),
            (format!("00-{trace}-{span}-01-more"), None),
            (format!("ff-{trace}-{span}-01"), None),
            (format!("00-{}-{span}-01", trace.to_uppercase()), None),
            (format!("00-{trace}-{:016}-01", 0), None),
            (format!("00-{trace}-{span}"), None),
        ] {
            let headers = HeaderMap::from_iter([(PARENT, header.parse().unwrap())]);
            assert_eq!(Parent::read(&headers).map(|parent| parent.sampled), sampled, "{header}");
        }
    }
}
