//! Telling browsers which pages may call.

use http::{HeaderMap, HeaderValue, Method, Response, StatusCode, header::*, request::Parts};
use sagamesh_crds::gateway::Cors;
use sagamesh_net::body::Body;

const EXPOSED: [&str; 6] =
    ["Location", "Retry-After", "Idempotent-Replayed", "Sagamesh-Error", "Sagamesh-Effect", "Sagamesh-Fallback"];

/// A preflight carries no token. It grants nothing until [`permit`] has named its origin.
pub fn preflight(request: &Parts) -> Option<Response<Body>> {
    let method = request.headers.get(ACCESS_CONTROL_REQUEST_METHOD).filter(|_| request.method == Method::OPTIONS)?;
    let mut answer = Response::new(Body::empty());
    *answer.status_mut() = StatusCode::NO_CONTENT;
    let headers = answer.headers_mut();
    headers.insert(ACCESS_CONTROL_ALLOW_METHODS, method.clone());
    headers.extend(
        request
            .headers
            .get_all(ACCESS_CONTROL_REQUEST_HEADERS)
            .iter()
            .map(|it| (ACCESS_CONTROL_ALLOW_HEADERS, it.clone())),
    );
    headers.insert(ACCESS_CONTROL_MAX_AGE, 600.into());
    Some(answer)
}

/// Overrules whatever a backend has said.
pub fn permit(cors: &Cors, origin: Option<HeaderValue>, answer: &mut HeaderMap) {
    answer.remove(ACCESS_CONTROL_ALLOW_ORIGIN);
    answer.remove(ACCESS_CONTROL_ALLOW_CREDENTIALS);
    answer.append(VARY, HeaderValue::from_static("Origin"));
    let Some(origin) = origin.filter(|origin| cors.origins.iter().any(|it| it == "*" || it == origin)) else { return };
    answer.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    if cors.credentials == Some(true) {
        answer.insert(ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
    }
    let exposed = Vec::from_iter(EXPOSED.into_iter().chain(cors.expose_headers.iter().flatten().map(String::as_str)));
    answer.extend(exposed.join(", ").try_into().map(|names: HeaderValue| (ACCESS_CONTROL_EXPOSE_HEADERS, names)));
}
