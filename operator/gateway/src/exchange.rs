//! One request, from its arrival to its route's action.

use std::{
    collections::BTreeMap,
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use http::{HeaderValue, Method, Request, Response, StatusCode, header, request::Parts};
use sagamesh_crds::{
    Json,
    gateway::{Action, Route},
    template::Template,
};
use sagamesh_sidecar::{
    body::Body,
    http::{grpc, server::Handler, status},
    rejection::{Code, Rejection},
    wire::headers::{EFFECT, FALLBACK},
};
use tokio::time::Instant;

use crate::{
    Gateway, Mesh, cors,
    headers::{self, Client},
    path,
    routing::{Asked, Choice},
    site::Site,
};

pub type Outcome = Result<Response<Body>, Rejection>;

/// One connection.
pub struct Visit {
    gateway: Arc<Gateway>,
    client: Client,
    was_used: Arc<AtomicBool>,
}

pub struct Exchange<'a> {
    pub mesh: &'a Arc<Mesh>,
    pub site: &'a Arc<Site>,
    pub index: usize,
    pub head: Parts,
    /// Of a token that was verified.
    pub claims: Option<Json>,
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
        // The mesh's own words name Services and pods, which are no business of the public's.
        let names_names = |code: &Code| code.status() >= 500 || matches!(code, Code::Forbidden | Code::KeyMissing);
        if status == 202 && response.headers().contains_key(FALLBACK) {
            response.headers_mut().remove(header::LOCATION);
        } else if status >= 400
            && let Some(code) = Code::of(response.headers()).filter(names_names)
        {
            let in_doubt = !response.headers().contains_key(EFFECT);
            response =
                Rejection { in_doubt, ..Rejection::new(code, "a service behind the gateway did not take the request") }
                    .to_response(as_grpc);
        }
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

pub fn json_answer(status: u16, body: &Json) -> Response<Body> {
    let mut response = Response::new(Body::from(body.text().to_owned()));
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

impl<'a> Exchange<'a> {
    pub fn route(&self) -> &'a Route {
        &self.site.plan.routes[self.index]
    }

    /// Empty where no token was verified.
    pub fn subject(&self) -> &str {
        self.claims.as_ref().and_then(|claims| claims.get("sub")?.as_scalar()).unwrap_or_default()
    }

    /// The variables that expressions see.
    pub fn variables(&self, body: Option<Json>) -> Vec<(&'static str, Json)> {
        let Parts { method, uri, headers, .. } = &self.head;
        let query = BTreeMap::from_iter(form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()));
        let headers = BTreeMap::from_iter(
            headers.iter().map(|(name, value)| (name.as_str(), String::from_utf8_lossy(value.as_bytes()))),
        );
        let request = [
            ("method", Json::of(&method.as_str())),
            ("path", Json::of(&uri.path())),
            ("query", Json::of(&query)),
            ("headers", Json::of(&headers)),
        ];
        let params = self
            .route()
            .pattern
            .parameters()
            .filter_map(|(at, name)| Some((name, Json::of(&path::decode(path::segments(uri.path()).nth(at)?)))));
        let mut variables = vec![
            ("request", Json::object(request.into_iter().chain(body.map(|it| ("body", it))))),
            ("params", Json::object(params)),
        ];
        variables.extend(self.claims.clone().map(|claims| ("jwt", claims)));
        variables
    }

    /// `None` where the request lacks what it needs.
    pub fn key(&self, template: Option<&Template>) -> Option<String> {
        template?.text(&Json::object(self.variables(None))).ok()
    }

    fn limit(&self, address: IpAddr) -> Option<Response<Body>> {
        let limit = self.route().limit.as_ref().or(self.site.plan.limit.as_ref())?;
        let wait = self.mesh.limiter.admit(limit, self.key(limit.key.as_ref()).ok_or(address), Instant::now()).err()?;
        let detail = format!("the limit is {} requests in {}", limit.requests, sagamesh_crds::Duration(limit.per));
        let mut refusal = Rejection::new(Code::RateLimited, detail).to_response(grpc::is_grpc(&self.head.headers));
        refusal.headers_mut().insert(header::RETRY_AFTER, (wait.as_secs_f64().ceil() as u64).into());
        Some(refusal)
    }
}
