//! The sidecar as an HTTP proxy that the application was told of: explicit mode, and `sagamesh dev`.

use std::sync::Arc;

use http::{HeaderValue, Method, Request, Response, Uri, Version, header, uri::Authority};

use super::Outbound;
use crate::{
    body::Body,
    dial::Stream,
    http::{
        grpc,
        server::{self, Remainder},
    },
    rejection::{Code, Rejection},
    wire::Target,
};

impl Outbound {
    pub async fn serve_proxy(self: Arc<Self>, client: Stream) {
        let outbound = self.clone();
        let handler = move |request: Request<Body>| {
            let (outbound, as_grpc) = (outbound.clone(), grpc::is_grpc(request.headers()));
            async move { outbound.proxy(request).await.unwrap_or_else(|rejection| rejection.to_response(as_grpc)) }
        };
        if let Some(Remainder::Connect(client, target)) = server::serve(client, handler, &self.drain).await {
            self.serve(client, target).await;
        }
    }

    async fn proxy(&self, mut request: Request<Body>) -> Result<Response<Body>, Rejection> {
        let bad = |detail: &str| Rejection::new(Code::BadRequest, detail);
        if request.uri().scheme_str().is_some_and(|scheme| scheme != "http") {
            return Err(bad("this proxy takes http URLs, and CONNECT for all others"));
        }
        let from_host = || Authority::try_from(request.headers().get(header::HOST)?.as_bytes()).ok();
        let authority = request.uri().authority().cloned().or_else(from_host);
        let authority = authority.ok_or_else(|| bad("the request names no host"))?;
        let target = Target::new(authority.host(), authority.port_u16().unwrap_or(80));
        if request.method() == Method::CONNECT {
            let mut response = Response::new(Body::empty());
            response.extensions_mut().insert(target);
            return Ok(response);
        }

        let is_absolute = request.version() != Version::HTTP_2 && request.uri().scheme().is_some();
        if is_absolute {
            let host = authority.as_str().rsplit('@').next().and_then(|host| HeaderValue::try_from(host).ok());
            request.headers_mut().insert(header::HOST, host.ok_or_else(|| bad("the URL's host is not valid"))?);
            let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
            *request.uri_mut() =
                Uri::try_from(format!("{}{query}", request.uri().path())).map_err(|_| bad("the URL is not valid"))?;
        }
        request.headers_mut().remove(header::PROXY_AUTHORIZATION);
        let subscription = self.link.subscribe(&target).await;
        // A bare Host that is no Service is most often the proxy's own address, and would loop.
        if !is_absolute && subscription.upstream().is_none() {
            return Err(Rejection::new(Code::NoEndpoints, format!("the Host {authority} is not a known Service")));
        }
        Ok(self.send(&subscription, request).await)
    }
}
