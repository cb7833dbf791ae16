//! What RFC 9110 and RFC 9112 ask of an intermediary, for one hop.

use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, Version, header};
use sagamesh_wire::{
    Code,
    headers::{has_token, tokens},
};

use crate::{body::Body, rejection::Rejection};

/// Removes the fields that belong to one connection. `Transfer-Encoding` stays: hyper chunks the body anew, and any
/// other coding is still on it.
fn strip(headers: &mut HeaderMap, upgrading: bool) {
    let ours = |name: &HeaderName| {
        matches!(name.as_str(), "connection" | "keep-alive" | "proxy-connection" | "te" | "upgrade")
    };
    // Nearly every message has none of these, or only the commonest.
    let is_keep_alive = |value: &HeaderValue| value.as_bytes().eq_ignore_ascii_case(b"keep-alive");
    let mut found = headers.iter().filter(|(name, _)| ours(name));
    match (found.next(), found.next()) {
        (None, _) => return,
        (Some((&header::CONNECTION, value)), None) if is_keep_alive(value) => {
            return drop(headers.remove(header::CONNECTION));
        }
        _ => drop(found),
    }
    let trailers = has_token(headers, header::TE, "trailers");
    let named = tokens(headers, header::CONNECTION).filter_map(|token| HeaderName::try_from(token).ok());
    let to_remove: Vec<_> = named.chain(headers.keys().filter(|name| ours(name)).cloned()).collect();
    for name in to_remove {
        if name != header::TRANSFER_ENCODING && !(upgrading && name == header::UPGRADE) {
            headers.remove(name);
        }
    }
    if upgrading {
        headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    }
    if trailers {
        headers.insert(header::TE, HeaderValue::from_static("trailers"));
    }
}

/// hyper takes one chunking off and puts one on, so the message must name just one, and on one line.
fn name_chunking_once(headers: &mut HeaderMap) {
    let codings = Vec::from_iter(tokens(headers, header::TRANSFER_ENCODING));
    let is_chunked = |coding: &&str| coding.eq_ignore_ascii_case("chunked");
    if codings.len() > 1 && codings.last().is_some_and(is_chunked) {
        let others = codings.into_iter().filter(|coding| !is_chunked(coding));
        if let Ok(once) = HeaderValue::try_from(Vec::from_iter(others.chain(["chunked"])).join(", ")) {
            headers.insert(header::TRANSFER_ENCODING, once);
        }
    }
}

/// Checks a request as it arrives, and removes what was meant for this hop.
pub fn receive(request: &mut Request<Body>) -> Result<(), Rejection> {
    let version = request.version();
    if version == Version::HTTP_2 {
        return match *request.method() {
            Method::CONNECT => Err(Rejection::new(Code::BadRequest, "CONNECT needs HTTP/1.1")),
            _ => Ok(()),
        };
    }
    let headers = request.headers_mut();
    // After an upgrade to h2c, requests would pass unseen by any policy. A server is free to ignore the offer.
    let upgrading = version == Version::HTTP_11
        && headers.contains_key(header::UPGRADE)
        && has_token(headers, header::CONNECTION, "upgrade")
        && !has_token(headers, header::UPGRADE, "h2c");
    strip(headers, upgrading);
    name_chunking_once(headers);
    match (headers.get_all(header::HOST).iter().count(), version) {
        (1, _) | (0, Version::HTTP_10) => {}
        _ => return Err(Rejection::new(Code::BadRequest, "an HTTP/1.1 request needs exactly one Host header")),
    }
    if version == Version::HTTP_10 {
        headers.remove(header::EXPECT);
    }
    Ok(())
}

/// Removes from a response what was meant for the hop that it came over.
pub fn respond(response: &mut Response<Body>, client: Version) {
    let upgrading = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    let headers = response.headers_mut();
    strip(headers, upgrading);
    if headers.contains_key(header::TRANSFER_ENCODING) {
        headers.remove(header::CONTENT_LENGTH);
        name_chunking_once(headers);
        if client != Version::HTTP_11 {
            headers.remove(header::TRANSFER_ENCODING);
        }
    }
    *response.version_mut() = client;
}

/// Adds the mesh to `Via`. Both sidecars of a call count as one intermediary.
pub fn via(headers: &mut HeaderMap, received: Version) {
    let entry = match received {
        Version::HTTP_10 => const { HeaderValue::from_static("1.0 sagamesh") },
        Version::HTTP_2 => const { HeaderValue::from_static("2 sagamesh") },
        _ => const { HeaderValue::from_static("1.1 sagamesh") },
    };
    headers.append(header::VIA, entry);
}

/// Counts this hop against `Max-Forwards`, and gives the response if the request may go no further.
pub fn last_hop(request: &mut Request<Body>) -> Option<Response<Body>> {
    let status = match *request.method() {
        Method::OPTIONS => StatusCode::NO_CONTENT,
        Method::TRACE => StatusCode::NOT_IMPLEMENTED,
        _ => return None,
    };
    let limit = request.headers_mut().get_mut(header::MAX_FORWARDS)?;
    if let Some(left) = limit.to_str().ok()?.parse::<u64>().ok()?.checked_sub(1) {
        *limit = left.into();
        return None;
    }
    let mut response = Response::new(Body::empty());
    *response.status_mut() = status;
    Some(response)
}
