//! The run API: to pods through the mesh, and to people with the pages.

mod access;
mod health;
mod pauses;
mod repair;
mod runs;
pub(crate) mod selection;

use std::sync::Arc;

pub(crate) use access::Access;
use access::Permitted;
use axum::{
    Router,
    extract::State,
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{get, post},
};
pub use health::serve_health;
use http::Request;
use http_body::Body as _;
pub use pauses::Switched;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sagamesh_engine::{Error, LARGE, MAX_PAYLOAD};
use sagamesh_net::{
    body::Body,
    dial::Stream,
    drain::Drain,
    http::server::{self, Consent},
    listener::Listener,
    rejection::Rejection,
};
use sagamesh_store::RunName;
use sagamesh_wire::{Code, StoredRequest, StoredResponse};
use tower::ServiceExt;

pub use crate::repairs::Repaired;
use crate::{Server, pages, people::Person};

/// Makes any text one segment of a path, or one value of a query.
pub fn escape(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'~');
    utf8_percent_encode(text, RESERVED).to_string()
}

pub fn saga_location(namespace: &str, saga: &str) -> String {
    format!("/v1/namespaces/{}/sagas/{}", escape(namespace), escape(saga))
}

pub fn location(run: &RunName) -> String {
    format!("{}/runs/{}", saga_location(&run.namespace, &run.saga), escape(&run.name))
}

/// A router, served with the sidecar's own limits on size and slowness.
#[derive(Clone)]
pub struct Site {
    router: Router,
    access: Option<Access>,
}

impl From<Router> for Site {
    fn from(router: Router) -> Self {
        Self { router, access: None }
    }
}

impl Site {
    async fn handle(self: Arc<Self>, request: Request<Body>) -> http::Response<Body> {
        let (mut head, body) = request.into_parts();
        if let Some(access) = &self.access {
            if let Err(refusal) = access.screen(&head) {
                return refusal.to_response(false);
            }
            head.extensions.insert(access.clone());
        }
        Consent::give_to(&mut head);
        let response = self.router.clone().oneshot(Request::from_parts(head, body)).await;
        response.unwrap_or_else(|never| match never {}).map(Body::wrap)
    }

    pub async fn serve(self, stream: Stream, drain: &Drain) {
        server::serve(stream, server::service_of(self, Self::handle), drain).await;
    }

    pub fn listen(self, listener: Listener, drain: &Drain) {
        let shared = drain.clone();
        listener.spawn(drain, move |tcp, _| {
            let (site, drain) = (self.clone(), shared.clone());
            async move { site.serve(Box::new(tcp), &drain).await }
        });
    }
}

async fn flows(State(server): State<Arc<Server>>, Permitted { run, .. }: Permitted) -> Result<Response, Problem> {
    let mut flows = server.flows().await?;
    flows.retain(|flow| flow.status.namespace == run.namespace);
    Ok(axum::Json(flows).into_response())
}

async fn causes(State(server): State<Arc<Server>>, Permitted { run, .. }: Permitted) -> Result<Response, Problem> {
    let mut groups = server.store.stuck_groups().await.map_err(Error::from)?;
    groups.retain(|group| group.namespace == run.namespace);
    Ok(axum::Json(groups).into_response())
}

/// Refuses a body that there is no memory for before it is read, and counts a large response until it has been sent.
async fn within_budget(
    State(server): State<Arc<Server>>,
    mut request: axum::extract::Request,
    next: Next,
) -> Result<Response, Problem> {
    let expected = request.body().size_hint().upper().map_or(MAX_PAYLOAD, |bytes| MAX_PAYLOAD.min(bytes as usize));
    if expected > LARGE {
        let lease = server.budget.admit(expected).ok_or(Error::Memory)?;
        request = request.map(|body| axum::body::Body::new(Body::wrap(body).holding(Arc::new(lease))));
    }
    let response = next.run(request).await;
    if response.body().size_hint().lower() as usize <= LARGE {
        return Ok(response);
    }
    let (head, body) = response.into_parts();
    let data = axum::body::to_bytes(body, usize::MAX).await.map_err(|error| Error::Invalid(error.to_string()))?;
    Ok(Response::from_parts(head, server.budget.memory().charge(data.len()).tie_to(data).into()))
}

impl Server {
    fn router(self: &Arc<Self>) -> Router {
        let saga = |rest: &str| format!("/v1/namespaces/{{namespace}}/sagas/{{saga}}{rest}");
        let unknown =
            async || Problem::new(Code::NotFound, "runs are under /v1/namespaces/{namespace}/sagas/{saga}/runs");
        Router::new()
            .route(&saga("/runs"), get(runs::list).post(runs::start_with_key))
            .route(&saga("/runs/{id}"), get(runs::get).put(runs::start).delete(repair::one))
            .route(&saga("/runs/{id}/signals/{signal}"), post(runs::signal))
            .route(&saga("/runs/{id}/{verb}"), post(repair::one))
            .route(&saga("/{verb}"), post(repair::all))
            .route("/v1/namespaces/{namespace}/runs", get(runs::list))
            .route("/v1/namespaces/{namespace}/flows", get(flows))
            .route("/v1/namespaces/{namespace}/causes", get(causes))
            .route("/v1/pauses", get(pauses::list))
            .route("/v1/pause", post(pauses::pause))
            .route("/v1/resume", post(pauses::resume))
            .fallback(unknown)
            .layer(middleware::from_fn_with_state(self.clone(), within_budget))
            .with_state(self.clone())
    }

    /// Whoever reaches this port may do anything, so it belongs on loopback.
    pub fn serve_admin(self: &Arc<Self>, listener: Listener) {
        let router = self.router_with_pages().merge(health::router(|| true));
        Site { router, access: Some(Access::Person(Person::at_the_admin_port())) }.listen(listener, &self.drain);
    }

    fn router_with_pages(self: &Arc<Self>) -> Router {
        self.router().merge(pages::router().with_state(self.clone()))
    }

    /// For someone whom the caller has authenticated.
    pub async fn respond_to(self: &Arc<Self>, person: Person, request: StoredRequest) -> Result<StoredResponse, Error> {
        self.respond_as(Access::Person(person), request, usize::MAX).await
    }

    /// `limit` is for the response's body.
    pub(crate) async fn respond_as(
        self: &Arc<Self>,
        access: Access,
        parcel: StoredRequest,
        limit: usize,
    ) -> Result<StoredResponse, Error> {
        let request = Request::builder().method(parcel.method.as_str()).uri(parcel.path).body(parcel.body.into());
        let mut request = request.map_err(|error| Error::Invalid(error.to_string()))?;
        *request.headers_mut() = parcel.headers.to_map();
        let router = if matches!(access, Access::Pod(_)) { self.router() } else { self.router_with_pages() };
        let site = Site { router, access: Some(access) };
        let (head, body) = Arc::new(site).handle(request).await.into_parts();
        let body = axum::body::to_bytes(axum::body::Body::new(body), limit).await;
        let body = body.map_err(|error| Error::Invalid(error.to_string()))?;
        Ok(StoredResponse { status: head.status.as_u16(), headers: (&head.headers).into(), body, trailers: None })
    }

    /// To a pod's sidecar, the operator looks like one more sidecar. Its certificate tells who is calling.
    pub fn serve_pods(self: &Arc<Self>, mesh: Listener, plain: Listener) {
        let (server, router) = (self.clone(), self.router());
        mesh.spawn(&self.drain, move |tcp, _| {
            let (server, router) = (server.clone(), router.clone());
            async move {
                if let Ok((stream, identity, _preface)) = server.credentials.accept(tcp).await {
                    Site { router, access: Some(Access::Pod(identity)) }.serve(stream, &server.drain).await;
                }
            }
        });
        let detail = "a caller is known by its sidecar; label this pod or its namespace sagamesh.io/inject: enabled";
        let refuse = async move || Problem::new(Code::Forbidden, detail);
        Site::from(Router::new().fallback(refuse)).listen(plain, &self.drain);
    }
}

pub(crate) struct Problem(Rejection);

impl Problem {
    fn new(code: Code, detail: impl Into<String>) -> Self {
        Self(Rejection::new(code, detail))
    }

    /// Says where a missing run was looked for, since a wrong namespace is the usual cause.
    fn of_run(run: &RunName, error: Error) -> Self {
        match error {
            Error::NotFound => Self::new(Code::NotFound, format!("{error} in the namespace {}", run.namespace)),
            other => other.into(),
        }
    }
}

impl From<Rejection> for Problem {
    fn from(rejection: Rejection) -> Self {
        Self(rejection)
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let code = match error {
            Error::NotFound => Code::NotFound,
            Error::Invalid(_) => Code::InvalidInput,
            Error::Conflict(_) | Error::Expired(_) => Code::Conflict,
            Error::AnotherClient => Code::CredentialChanged,
            Error::Locked(_) => Code::Locked,
            Error::Backlog => Code::Backlog,
            Error::Memory => Code::Busy,
            Error::Store(error @ sagamesh_store::Error::Full) => {
                return Self::new(Code::StoreUnavailable, error.to_string());
            }
            Error::Store(error) => {
                return Self(Rejection::in_doubt(Code::StoreUnavailable, format!("the store failed: {error}")));
            }
        };
        Self::new(code, error.to_string())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        self.0.to_response(false).into_response()
    }
}
