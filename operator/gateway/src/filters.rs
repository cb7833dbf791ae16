//! What each request passes on its way to its route's action, from the outside in.

use std::{net::IpAddr, sync::Arc};

use futures::FutureExt;
use http::{Method, Request, Response, StatusCode, header, request::Parts};
use http_body::Body as _;
use sagamesh_crds::{Json, gateway::Action};
use sagamesh_net::{body::Body, http::server::HttpService, rejection::Rejection};
use sagamesh_wire::{
    Code, grpc,
    headers::{EFFECT, FALLBACK},
    status,
};
use tokio::time::Instant;
use tower::{ServiceBuilder, service_fn};

use crate::{
    Connection, cors,
    exchange::{Exchange, RouteResult, variables},
    headers,
    layer::{Filter, Next},
    routing::{Choice, RouteQuery},
    site::Site,
};

/// What a request takes at most until its response has been sent, with its two connections' first buffers.
const REQUEST_BYTES: usize = 64 << 10;
/// A body of this size does not wait in the gateway.
const ONE_READ: u64 = 8 << 10;

pub fn stack(connection: Arc<Connection>) -> impl HttpService {
    ServiceBuilder::new()
        .map_request(move |request| Incoming::new(connection.clone(), request))
        .layer(Filter(allow_origin))
        .layer(Filter(respond))
        .layer(Filter(screen))
        .layer(Filter(route))
        .layer(Filter(authorize))
        // Boxed, or each filter around it would move its whole state.
        .service(service_fn(|routed| Box::pin(act(routed)).never_error()))
}

/// A request, with the settings that hold for it to its end.
struct Incoming {
    connection: Arc<Connection>,
    site: Arc<Site>,
    /// The client's, as the trusted proxies tell it.
    address: IpAddr,
    head: Parts,
    body: Body,
}

struct Routed {
    request: Box<Incoming>,
    choice: Choice,
    /// Of a token that was verified.
    claims: Option<Json>,
}

/// What became of a request, and its route if it got as far as one.
struct Handled {
    route: Option<usize>,
    outcome: RouteResult,
}

impl Incoming {
    fn new(connection: Arc<Connection>, request: Request<Body>) -> Box<Self> {
        connection.note_use();
        let (head, body) = request.into_parts();
        Box::new(Self { site: connection.gateway.site(), address: connection.client.address, connection, head, body })
    }
}

async fn allow_origin(request: Box<Incoming>, next: impl Next<Box<Incoming>, Response<Body>>) -> Response<Body> {
    let site = request.site.clone();
    let Some(rule) = &site.plan.spec.cors else { return next.run(request).await };
    let origin = request.head.headers.get(header::ORIGIN).cloned();
    let mut response = next.run(request).await;
    cors::permit(rule, origin, response.headers_mut());
    response
}

/// Admits a request within the memory budget. Turns a rejection into a response that is fit for the public, and counts the response.
async fn respond(request: Box<Incoming>, next: impl Next<Box<Incoming>, Handled>) -> Response<Body> {
    let (site, as_grpc) = (request.site.clone(), grpc::is_grpc(&request.head.headers));
    let mut memory = request.connection.gateway.mesh.budget.lease();
    let Handled { route, outcome } = if memory.grow(REQUEST_BYTES) {
        next.run(request).await
    } else {
        Handled { route: None, outcome: Err(Rejection::new(Code::Busy, "the gateway has too many requests in flight")) }
    };
    if let (None, Err(rejection)) = (route, &outcome) {
        rejection.note_unrouted();
    }
    let mut response = outcome.unwrap_or_else(|rejection| rejection.to_response(as_grpc));
    if response.body().size_hint().upper().is_none_or(|bytes| bytes > ONE_READ) {
        response.body_mut().hold(Arc::new(memory));
    }
    let status = status::of(&response);
    hide_details(&mut response, status, as_grpc);
    site.metrics[route.unwrap_or(site.plan.routes.len())].responded(status);
    response
}

/// Says where the request came from, and responds to those that no route is for: plain HTTP, and preflights.
async fn screen(mut request: Box<Incoming>, next: impl Next<Box<Incoming>, Handled>) -> Handled {
    match respond_early(&mut request).transpose() {
        Some(outcome) => Handled { route: None, outcome },
        None => next.run(request).await,
    }
}

fn respond_early(request: &mut Incoming) -> Result<Option<Response<Body>>, Rejection> {
    let Incoming { connection, site, address, head, .. } = request;
    let spec = &site.plan.spec;
    if head.method == Method::CONNECT {
        return Err(Rejection::new(Code::BadRequest, "a gateway opens no tunnels"));
    }
    headers::level(head);
    let proxied =
        spec.trusted_hops.filter(|&hops| hops > 0).map(|hops| connection.client.behind(hops.into(), &head.headers));
    let client = proxied.as_ref().unwrap_or(&connection.client);
    *address = client.address;
    client.introduce(&mut head.headers, site.verifier.as_ref().map_or(&[], |verifier| &verifier.claim_headers));
    let host = host(head)?;
    if spec.tls.is_some() && !client.is_secure {
        return to_https(host, head).map(Some);
    }
    Ok(spec.cors.as_ref().and_then(|_| cors::preflight(head)))
}

fn host(head: &Parts) -> Result<&str, Rejection> {
    headers::host(&head.headers)
        .ok_or_else(|| Rejection::new(Code::BadRequest, "the Host is not a name with an optional port"))
}

async fn route(mut request: Box<Incoming>, next: impl Next<Routed, RouteResult>) -> Handled {
    let Incoming { site, head, .. } = &mut *request;
    let query = host(head).map(|host| RouteQuery { method: &head.method, host, headers: &head.headers });
    let (choice, normalized) = match query.and_then(|query| query.choose(&site.plan.routes, head.uri.path())) {
        Ok(chosen) => chosen,
        Err(rejection) => return Handled { route: None, outcome: Err(rejection) },
    };
    let route = Some(choice.route);
    // The backend gets the path that the route was chosen by.
    if let Some(path) = normalized {
        let Some(uri) = headers::with_path(&head.uri, &path) else {
            return Handled { route, outcome: Err(Rejection::new(Code::BadRequest, "the path is not valid")) };
        };
        head.uri = uri;
    }
    Handled { route, outcome: next.run(Routed { request, choice, claims: None }).await }
}

/// Verifies the token. A bad one is refused only after it has counted against its sender's rate.
async fn authorize(mut routed: Routed, next: impl Next<Routed, RouteResult>) -> RouteResult {
    let Incoming { connection, site, address, head, .. } = &mut *routed.request;
    let route = &site.plan.routes[routed.choice.route];
    let verified = match site.verifier.as_ref().filter(|_| route.needs_token) {
        Some(verifier) => Box::pin(verifier.verify(&mut head.headers)).await.map(Some),
        None => Ok(None),
    };
    if let Some(limit) = route.limit.as_ref().or(site.plan.limit.as_ref()) {
        let claims = verified.as_ref().ok().and_then(Option::as_ref);
        let key = limit.key.as_ref().and_then(|key| key.text(&Json::object(variables(route, head, claims, None))).ok());
        if let Err(wait) = connection.gateway.mesh.limiter.admit(limit, key.ok_or(*address), Instant::now()) {
            let detail = format!("the limit is {} requests in {}", limit.requests, sagamesh_crds::Duration(limit.per));
            let mut refusal = Rejection::new(Code::RateLimited, detail).to_response(grpc::is_grpc(&head.headers));
            refusal.headers_mut().insert(header::RETRY_AFTER, (wait.as_secs_f64().ceil() as u64).into());
            return Ok(refusal);
        }
    }
    routed.claims = verified?;
    next.run(routed).await
}

async fn act(Routed { request, choice, claims }: Routed) -> RouteResult {
    let Incoming { connection, site, head, body, .. } = *request;
    let exchange = Exchange { mesh: &connection.gateway.mesh, site: &site, index: choice.route, head, claims };
    match &site.plan.routes[choice.route].action {
        Action::Forward { sticky_by } => exchange.forward(sticky_by.as_ref(), body).await,
        Action::Aggregate(aggregate) => Box::pin(exchange.aggregate(aggregate)).await,
        Action::Start(start) if choice.follows => Box::pin(exchange.follow(start)).await,
        Action::Start(start) => Box::pin(exchange.start(start, body)).await,
        Action::Signal(signal) => Box::pin(exchange.signal(signal, body)).await,
    }
}

fn to_https(host: &str, head: &Parts) -> RouteResult {
    let (host, rest) =
        (host.strip_suffix(":80").unwrap_or(host), head.uri.path_and_query().map_or("/", |rest| rest.as_str()));
    let redirect = Response::builder()
        .status(StatusCode::PERMANENT_REDIRECT)
        .header(header::LOCATION, format!("https://{host}{rest}"));
    redirect.body(Body::empty()).map_err(|_| Rejection::new(Code::BadRequest, "use https"))
}

/// The mesh's own responses name Services and the operator, which are no business of the public's.
fn hide_details(response: &mut Response<Body>, status: u16, as_grpc: bool) {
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
