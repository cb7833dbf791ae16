//! The sidecar as an HTTP proxy that the application was told of: explicit mode, and `sagamesh dev`.

use std::sync::Arc;

use http::{HeaderValue, Method, Request, Response, Uri, Version, header, uri::Authority};
use parking_lot::Mutex;
use sagamesh_net::{
    body::Body,
    dial::Stream,
    http::server::{self, Remainder, service_of},
    rejection::Rejection,
};
use sagamesh_wire::{Code, Target, grpc};

use super::Outbound;
use crate::link::WatchedTarget;

impl Outbound {
    pub async fn serve_proxy(self: Arc<Self>, client: Stream) {
        let proxy = Proxy { outbound: self.clone(), last: Mutex::default() };
        if let Some(Remainder::Connect(client, target)) =
            server::serve(client, service_of(proxy, Proxy::handle), &self.drain).await
        {
            self.serve(client, target).await;
        }
    }
}

/// One connection to the proxy.
struct Proxy {
    outbound: Arc<Outbound>,
    /// The Service that it last called, which is most often the next one too, by the Host that named it.
    last: Mutex<Option<(HeaderValue, Arc<WatchedTarget>)>>,
}

impl Proxy {
    async fn handle(self: Arc<Self>, mut request: Request<Body>) -> Response<Body> {
        match self.route(&mut request).await {
            Ok(Route::To(watched)) => self.outbound.send(&watched, request).await,
            Ok(Route::Tunnel(target)) => {
                let mut response = Response::new(Body::empty());
                response.extensions_mut().insert(target);
                response
            }
            Err(rejection) => rejection.note_unrouted().to_response(grpc::is_grpc(request.headers())),
        }
    }
}

enum Route {
    To(Arc<WatchedTarget>),
    Tunnel(Target),
}

fn bad(detail: &str) -> Rejection {
    Rejection::new(Code::BadRequest, detail)
}

pub(super) fn target(host: &HeaderValue) -> Result<Target, Rejection> {
    let authority = Authority::try_from(host.as_bytes()).map_err(|_| bad("the request's host is not valid"))?;
    Ok(Target::new(authority.host(), authority.port_u16().unwrap_or(80)))
}

impl Proxy {
    /// Also makes the request one for its server.
    async fn route(&self, request: &mut Request<Body>) -> Result<Route, Rejection> {
        let uri = request.uri();
        if uri.scheme_str().is_some_and(|scheme| scheme != "http") {
            return Err(bad("this proxy takes http URLs, and CONNECT for all others"));
        }
        let host = match uri.authority() {
            Some(authority) => authority.as_str().rsplit('@').next().and_then(|host| host.try_into().ok()),
            None => request.headers().get(header::HOST).cloned(),
        };
        let host: HeaderValue = host.ok_or_else(|| bad("the request names no host"))?;
        if request.method() == Method::CONNECT {
            return target(&host).map(Route::Tunnel);
        }
        let is_absolute = request.version() != Version::HTTP_2 && uri.scheme().is_some();
        if is_absolute {
            let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
            *request.uri_mut() =
                Uri::try_from(format!("{}{query}", uri.path())).map_err(|_| bad("the URL is not valid"))?;
            request.headers_mut().insert(header::HOST, host.clone());
        }
        request.headers_mut().remove(header::PROXY_AUTHORIZATION);

        if let Some((_, known)) = self.last.lock().as_ref().filter(|(last, known)| *last == host && known.is_service())
        {
            return Ok(Route::To(known.clone()));
        }
        let target = target(&host)?;
        let watched = Box::pin(self.outbound.link.watch(&target)).await;
        // A bare Host that is no Service is most often the proxy's own address, and would loop.
        if !is_absolute && !watched.is_service() {
            return Err(Rejection::new(Code::NoEndpoints, format!("the Host {target} is not a known Service")));
        }
        // A copy, since the value itself would keep the whole read buffer alive.
        *self.last.lock() = HeaderValue::from_bytes(host.as_bytes()).ok().map(|host| (host, watched.clone()));
        Ok(Route::To(watched))
    }
}
