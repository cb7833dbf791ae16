//! Reading an `Idempotency-Key`, the same way at both ends of a call.

use http::{HeaderMap, HeaderValue, Method, header, request::Parts};
use sagamesh_wire::{Code, Digest, Idempotency, headers::IDEMPOTENCY_KEY};

use crate::rejection::Rejection;

const MAX_LENGTH: usize = 255;
/// Of a request with a key.
pub const MAX_BODY: usize = 4 << 20;

pub fn applies_to(method: &Method) -> bool {
    method == Method::POST || method == Method::PATCH
}

/// The key, without its quotes if it was sent as a structured-field string.
pub fn read(headers: &HeaderMap) -> Result<Option<String>, Rejection> {
    let invalid = |why: &str| Rejection::new(Code::KeyInvalid, format!("the Idempotency-Key {why}"));
    let mut values = headers.get_all(IDEMPOTENCY_KEY).iter();
    let Some(value) = values.next() else { return Ok(None) };
    if values.any(|other| other != value) {
        return Err(invalid("was sent twice, with different values"));
    }
    let text = str::from_utf8(value.as_bytes()).map_err(|_| invalid("is not UTF-8"))?.trim();
    let key = match text.strip_prefix('"') {
        Some(quoted) => unquote(quoted).ok_or_else(|| invalid("has a quote that is not closed or not escaped"))?,
        None => text.to_owned(),
    };
    match key.chars().count() {
        0 => Err(invalid("is empty")),
        1..=MAX_LENGTH => Ok(Some(key)),
        length => Err(invalid(&format!("has {length} characters; the limit is {MAX_LENGTH}"))),
    }
}

fn unquote(after_quote: &str) -> Option<String> {
    let (mut key, mut rest) = (String::new(), after_quote.chars());
    loop {
        match rest.next()? {
            '"' => return rest.next().is_none().then_some(key),
            '\\' => key.push(rest.next().filter(|escaped| matches!(escaped, '"' | '\\'))?),
            plain => key.push(plain),
        }
    }
}

/// The request's key within its scope, as the ledger knows it.
pub fn scoped(headers: &HeaderMap, rule: &Idempotency) -> Result<Option<Digest>, Rejection> {
    Ok(read(headers)?.map(|key| Digest::of([key, digest(headers, &rule.scope_headers).0])))
}

/// The digest of the request, and for a multipart body one that leaves out its boundary.
pub fn of_request(head: &Parts, body: &[u8]) -> (Digest, Option<Digest>) {
    let line = [head.method.as_str(), head.uri.path_and_query().map_or("", |path| path.as_str())].map(str::as_bytes);
    let parts = multipart_delimiter(&head.headers).map(|delimiter| {
        let begins_line = |&at: &usize| at == 0 || body[at - 1] == b'\n';
        let (ends, mut from) = (memchr::memmem::find_iter(body, &delimiter).filter(begins_line).chain([body.len()]), 0);
        Digest::of(
            line.into_iter().chain(ends.map(|end| &body[std::mem::replace(&mut from, end + delimiter.len())..end])),
        )
    });
    (Digest::of(line.into_iter().chain([body])), parts)
}

fn multipart_delimiter(headers: &HeaderMap) -> Option<String> {
    let text = headers.get(header::CONTENT_TYPE)?.to_str().ok()?;
    text.get(..10).filter(|kind| kind.eq_ignore_ascii_case("multipart/"))?;
    let kind = text.parse::<mime::Mime>().ok()?;
    Some(format!("--{}", kind.get_param(mime::BOUNDARY).filter(|boundary| !boundary.as_str().is_empty())?))
}

/// Digests the values of the named headers.
pub fn digest(headers: &HeaderMap, names: &[String]) -> Digest {
    Digest::of(names.iter().flat_map(|name| {
        // No value can hold a line break, so it marks where a header's values end.
        headers.get_all(name).iter().map(HeaderValue::as_bytes).chain([b"\n".as_slice()])
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(values: &[&str]) -> Option<String> {
        read(&values.iter().map(|value| (IDEMPOTENCY_KEY, value.parse().unwrap())).collect()).ok().flatten()
    }

    #[test]
    fn bare_and_quoted_spellings_are_one_key() {
        assert_eq!(key(&["a-1"]).unwrap(), "a-1");
        assert_eq!(key(&["\"a-1\""]).unwrap(), "a-1");
        assert_eq!(key(&[r#""a\"b\\""#]).unwrap(), r#"a"b\"#);
        assert!(key(&[&"k".repeat(255)]).is_some());
    }

    #[test]
    fn ambiguous_empty_and_long_keys_are_invalid() {
        for values in [&[""][..], &["\"\""], &["\"a"], &["\"a\"b\""], &["a", "b"], &[&"k".repeat(256)]] {
            assert_eq!(key(values), None, "{values:?}");
        }
    }

    #[test]
    fn only_a_boundary_that_begins_a_line_is_left_out() {
        let parts = |boundary: &str, content: &str| {
            let kind = format!("multipart/form-data; boundary={boundary}");
            let (head, ()) = http::Request::post("/").header(header::CONTENT_TYPE, kind).body(()).unwrap().into_parts();
            of_request(&head, format!("--{boundary}\r\n\r\n{content}\r\n--{boundary}--").as_bytes()).1.unwrap()
        };
        assert_eq!(parts("A", "1 --A 2"), parts("B", "1 --A 2"));
        assert_ne!(parts("A", "1 --A 2"), parts("B", "1 --B 2"));
    }
}
