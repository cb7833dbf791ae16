//! What a backend is told of the client, and what a client may not say.

use std::net::IpAddr;

use http::{HeaderMap, HeaderName, HeaderValue, Uri, Version, header, request::Parts};
use sagamesh_sidecar::outbound::OnTrial;
use sagamesh_wire::{grpc, headers::tokens};

const FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
pub const PREFIX: HeaderName = HeaderName::from_static("x-forwarded-prefix");
const PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
/// Frameworks take these for the client's address, or for the request's real method or path.
const BELIEVED: [&str; 9] = [
    "forwarded",
    "true-client-ip",
    "x-client-ip",
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
    "x-original-url",
    "x-real-ip",
    "x-rewrite-url",
];

#[derive(Clone)]
pub struct Client {
    pub address: IpAddr,
    pub is_secure: bool,
    text: HeaderValue,
    /// The one that it asked a trusted proxy for.
    host: Option<HeaderValue>,
}

impl Client {
    pub fn new(address: IpAddr, is_secure: bool) -> Self {
        let address = address.to_canonical();
        Self { address, is_secure, text: address.to_string().try_into().expect("an address is ASCII"), host: None }
    }

    /// The client as the outermost of this many proxies saw it. Whatever stands before that, anyone may have written.
    pub fn behind(&self, hops: usize, headers: &HeaderMap) -> Self {
        let seen = Vec::from_iter(tokens(headers, FOR)).into_iter().nth_back(hops - 1);
        let address = seen.and_then(|text| {
            text.trim_matches(['[', ']'])
                .parse()
                .or_else(|_| text.parse().map(|socket: std::net::SocketAddr| socket.ip()))
                .ok()
        });
        // A proxy either adds to this one or replaces it.
        let hosts = Vec::from_iter(tokens(headers, HOST));
        let host =
            hosts.get(hosts.len().saturating_sub(hops)).filter(|host| is_host(host)).and_then(|host| host.parse().ok());
        let is_secure = self.is_secure || tokens(headers, PROTO).last() == Some("https");
        Self { host, ..Self::new(address.unwrap_or(self.address), is_secure) }
    }

    /// Replaces all that the request says of its own origin. `reserved` are further names that only the gateway sets.
    pub fn introduce(&self, headers: &mut HeaderMap, reserved: &[(HeaderName, String)]) {
        // To CGI and its heirs, an underscore is a hyphen.
        let is_forged = |name: &&HeaderName| {
            let name = if name.as_str().contains('_') { &name.as_str().replace('_', "-") } else { name.as_str() };
            name.starts_with("x-forwarded-")
                || BELIEVED.contains(&name)
                || reserved.iter().any(|(own, _)| own.as_str().replace('_', "-") == name)
        };
        for name in Vec::from_iter(headers.keys().filter(is_forged).cloned()) {
            headers.remove(name);
        }
        if let Some(host) = self.host.as_ref().or(headers.get(header::HOST)).cloned() {
            headers.insert(HOST, host);
        }
        headers.insert(FOR, self.text.clone());
        headers.insert(PROTO, HeaderValue::from_static(if self.is_secure { "https" } else { "http" }));
    }
}

/// Leaves the host in the Host header alone, as HTTP/1.1 has it. Few services speak HTTP/2, so only gRPC stays that.
pub fn level(head: &mut Parts) {
    if let Some(Ok(host)) = head.uri.authority().map(|authority| HeaderValue::try_from(authority.as_str())) {
        head.headers.insert(header::HOST, host);
    }
    // After an upgrade to anything else, further requests might pass unseen.
    if head
        .headers
        .get_all(header::UPGRADE)
        .iter()
        .any(|protocol| !protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
    {
        head.headers.remove(header::UPGRADE);
        head.headers.remove(header::CONNECTION);
    }
    if head.version == Version::HTTP_2 && grpc::is_grpc(&head.headers) {
        head.extensions.insert(OnTrial);
        return;
    }
    if head.uri.authority().is_some() {
        head.uri = head.uri.path_and_query().cloned().map_or_else(Uri::default, Uri::from);
    }
    if head.version == Version::HTTP_2 {
        head.version = Version::HTTP_11;
        let cookies = Vec::from_iter(head.headers.get_all(header::COOKIE).iter().map(HeaderValue::as_bytes));
        if let (2.., Ok(joined)) = (cookies.len(), HeaderValue::try_from(cookies.join(&b"; "[..]))) {
            head.headers.insert(header::COOKIE, joined);
        }
    }
}

/// `None` for one that a backend might read as another.
pub fn host(headers: &HeaderMap) -> Option<&str> {
    headers.get(header::HOST).map_or(Some(""), |host| host.to_str().ok()).filter(|host| is_host(host))
}

fn is_host(host: &str) -> bool {
    let name = host
        .rsplit_once(':')
        .filter(|(_, port)| port.bytes().all(|b| b.is_ascii_digit()))
        .map_or(host, |(name, _)| name);
    let is_address = || {
        name.strip_prefix('[')
            .and_then(|inner| inner.strip_suffix(']'))
            .is_some_and(|inner| inner.parse::<IpAddr>().is_ok())
    };
    name.bytes().all(|b| b.is_ascii_alphanumeric() || matches!(b, b'.' | b'-' | b'_')) || is_address()
}

pub fn with_path(uri: &Uri, path: &str) -> Option<Uri> {
    let mut parts = uri.clone().into_parts();
    parts.path_and_query =
        Some(uri.query().map_or_else(|| path.parse(), |query| format!("{path}?{query}").parse()).ok()?);
    Uri::from_parts(parts).ok()
}
