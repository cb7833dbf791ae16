//! A client's connection, and each of its requests up to its route's action.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use http::{Method, Request, Response, StatusCode, header, request::Parts};
use sagamesh_crds::gateway::Action;
use sagamesh_net::{body::Body, http::server::Handler, rejection::Rejection};
use sagamesh_wire::{
    Code, grpc,
    headers::{EFFECT, FALLBACK},
    status,
};

use crate::{
    Gateway, cors,
    exchange::{Exchange, Outcome},
    headers::{self, Client},
    routing::{Asked, Choice},
    site::Site,
};

pub struct Visit {
    gateway: Arc<Gateway>,
    client: Client,
    was_used: Arc<AtomicBool>,
}

impl Handler for Visit {
    const WINDOW: u32 = 1 << 20;

    async fn handle(&self, request: Request<Body>) -> Response<Body> {
        self.was_used.store(true, Relaxed);
        let (site, as_grpc) = (self.gateway.site(), grpc::is_grpc(request.headers()));
        let origin = site.plan.spec.cors.as_ref().map(|cors| (cors, request.headers().get(header::ORIGIN).cloned()));
        let mut route = site.plan.routes.len();
        let outcome = self.answer(&site, request, &mut route).await;
        let mut response = outcome.unwrap_or_else(|rejection| rejection.to_response(as_grpc));
        let status = status::of(&response);
        make_discreet(&mut response, status, as_grpc);
        if let Some((cors, origin)) = origin {
            cors::permit(cors, origin, response.headers_mut());
        }
        site.metrics[route].answered(status);
        response
    }
}

impl Visit {
    pub fn new(gateway: Arc<Gateway>, client: Client, was_used: Arc<AtomicBool>) -> Self {
        Self { gateway, client, was_used }
    }

    async fn answer(&self, site: &Arc<Site>, request: Request<Body>, route: &mut usize) -> Outcome {
        let ((mut head, body), spec) = (request.into_parts(), &site.plan.spec);
        if head.method == Method::CONNECT {
            return Err(Rejection::new(Code::BadRequest, "a gateway opens no tunnels"));
        }
        headers::level(&mut head);
        let proxied =
            spec.trusted_hops.filter(|&hops| hops > 0).map(|hops| self.client.behind(hops.into(), &head.headers));
        let client = proxied.as_ref().unwrap_or(&self.client);
        client.introduce(&mut head.headers, site.verifier.as_ref().map_or(&[], |it| &it.claim_headers));
        let host = headers::host(&head.headers)
            .ok_or_else(|| Rejection::new(Code::BadRequest, "the Host is not a name with an optional port"))?;
        if spec.tls.is_some() && !client.is_secure {
            return to_https(host, &head);
        }
        if let Some(answer) = spec.cors.as_ref().and_then(|_| cors::preflight(&head)) {
            return Ok(answer);
        }
        let asked = Asked { method: &head.method, host, headers: &head.headers };
        let (Choice { route: index, follows }, normal) = asked.choose(&site.plan.routes, head.uri.path())?;
        *route = index;
        if let Some(path) = normal {
            head.uri = headers::with_path(&head.uri, &path)
                .ok_or_else(|| Rejection::new(Code::BadRequest, "the path is not valid"))?;
        }

        let mut exchange = Exchange { mesh: &self.gateway.mesh, site, index, head, claims: None };
        let verified = match site.verifier.as_ref().filter(|_| exchange.route().needs_token) {
            Some(verifier) => {
                Box::pin(verifier.verify(&mut exchange.head.headers)).await.map(|it| exchange.claims = Some(it))
            }
            None => Ok(()),
        };
        // Before a bad token is refused, so that those count too.
        if let Some(refusal) = exchange.limit(client.address) {
            return Ok(refusal);
        }
        verified?;
        match &site.plan.routes[index].action {
            Action::Forward { sticky_by } => exchange.forward(sticky_by.as_ref(), body).await,
            Action::Aggregate(aggregate) => Box::pin(exchange.aggregate(aggregate)).await,
            Action::Start(start) if follows => Box::pin(exchange.follow(start)).await,
            Action::Start(start) => Box::pin(exchange.start(start, body)).await,
        }
    }
}

fn to_https(host: &str, head: &Parts) -> Outcome {
    let (host, rest) =
        (host.strip_suffix(":80").unwrap_or(host), head.uri.path_and_query().map_or("/", |it| it.as_str()));
    let redirect = Response::builder()
        .status(StatusCode::PERMANENT_REDIRECT)
        .header(header::LOCATION, format!("https://{host}{rest}"));
    redirect.body(Body::empty()).map_err(|_| Rejection::new(Code::BadRequest, "use https"))
}

/// The mesh's own answers name Services and the operator, which are no business of the public's.
fn make_discreet(response: &mut Response<Body>, status: u16, as_grpc: bool) {
    let is_telling = |code: &Code| code.status() >= 500 || matches!(code, Code::Forbidden | Code::KeyMissing);
    if status == 202 && response.headers().contains_key(FALLBACK) {
        response.headers_mut().remove(header::LOCATION);
    } else if status >= 400
        && let Some(code) = Code::of(response.headers()).filter(is_telling)
    {
        let rejection = Rejection::new(code, "this comes from behind the gateway, whose metrics and log say more");
        *response = Rejection { in_doubt: !response.headers().contains_key(EFFECT), ..rejection }.to_response(as_grpc);
    }
}
