//! Telling browsers which pages may call.

use http::{HeaderMap, HeaderValue, Method, Response, StatusCode, header::*, request::Parts};
use sagamesh_crds::gateway::Cors;
use sagamesh_net::body::Body;

const EXPOSED: [&str; 6] =
    ["Location", "Retry-After", "Idempotent-Replayed", "Sagamesh-Error", "Sagamesh-Effect", "Sagamesh-Fallback"];

/// A preflight carries no token. It grants nothing until [`permit`] has named its origin.
pub fn preflight(request: &Parts) -> Option<Response<Body>> {
    let method = request.headers.get(ACCESS_CONTROL_REQUEST_METHOD).filter(|_| request.method == Method::OPTIONS)?;
    let mut response = Response::new(Body::empty());
    *response.status_mut() = StatusCode::NO_CONTENT;
    let headers = response.headers_mut();
    headers.insert(ACCESS_CONTROL_ALLOW_METHODS, method.clone());
    headers.extend(
        request
            .headers
            .get_all(ACCESS_CONTROL_REQUEST_HEADERS)
            .iter()
            .map(|names| (ACCESS_CONTROL_ALLOW_HEADERS, names.clone())),
    );
    headers.insert(ACCESS_CONTROL_MAX_AGE, 600.into());
    Some(response)
}

/// Overrules whatever a backend has said.
pub fn permit(cors: &Cors, origin: Option<HeaderValue>, response: &mut HeaderMap) {
    response.remove(ACCESS_CONTROL_ALLOW_ORIGIN);
    response.remove(ACCESS_CONTROL_ALLOW_CREDENTIALS);
    response.append(VARY, HeaderValue::from_static("Origin"));
    let Some(origin) = origin.filter(|origin| cors.origins.iter().any(|allowed| allowed == "*" || allowed == origin))
    else {
        return;
    };
    response.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    if cors.credentials == Some(true) {
        response.insert(ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
    }
    let exposed = Vec::from_iter(EXPOSED.into_iter().chain(cors.expose_headers.iter().flatten().map(String::as_str)));
    response.extend(exposed.join(", ").try_into().map(|names: HeaderValue| (ACCESS_CONTROL_EXPOSE_HEADERS, names)));
}
