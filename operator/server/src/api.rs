//! The run API: to pods through the mesh, and to people on the admin port.

mod access;
mod repair;
mod runs;

use std::sync::Arc;

use access::Access;
use axum::{
    Extension, Router,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use http::Request;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
pub use repair::Repaired;
use sagamesh_engine::Error;
use sagamesh_sidecar::{
    body::Body,
    dial::Stream,
    drain::Drain,
    http::server::{self, Consent},
    listener::Listener,
    rejection::{Code, Rejection},
    telemetry::metrics_page,
};
use sagamesh_store::RunName;
use tower::ServiceExt;

use crate::Server;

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

/// Serves one connection with the sidecar's own limits on size and slowness.
pub async fn serve(stream: Stream, router: Router, drain: &Drain) {
    let handler = move |request: Request<Body>| {
        let (mut head, body) = request.into_parts();
        Consent::give_to(&mut head);
        let answering = router.clone().oneshot(Request::from_parts(head, body));
        async move { answering.await.unwrap_or_else(|never| match never {}).map(Body::wrap) }
    };
    server::serve(stream, handler, drain).await;
}

pub fn serve_plain(listener: Listener, router: Router, drain: &Drain) {
    let shared = drain.clone();
    listener.spawn(drain, move |tcp, _| {
        let (router, drain) = (router.clone(), shared.clone());
        async move { serve(Box::new(tcp), router, &drain).await }
    });
}

/// `/metrics` and `/readyz`. It is served only once everything else is.
pub fn health() -> Router {
    Router::new().route("/metrics", get(async || metrics_page())).route("/readyz", get(async || "ok\n"))
}

impl Server {
    fn router(self: &Arc<Self>) -> Router {
        let saga = Router::new()
            .route("/runs", get(runs::list).post(runs::start_with_key))
            .route("/runs/{id}", get(runs::get).put(runs::start))
            .route("/runs/{id}/signals/{signal}", post(runs::signal))
            .route("/runs/{id}/{verb}", post(repair::one))
            .route("/{verb}", post(repair::all));
        let unknown =
            async || Problem::new(Code::NotFound, "runs are under /v1/namespaces/{namespace}/sagas/{saga}/runs");
        Router::new()
            .nest("/v1/namespaces/{namespace}/sagas/{saga}", saga)
            .route("/v1/namespaces/{namespace}/runs", get(runs::list))
            .fallback(unknown)
            .with_state(self.clone())
    }

    /// Whoever reaches this port may do anything, so it belongs on loopback.
    pub fn serve_admin(self: &Arc<Self>, listener: Listener) {
        let router = self.router().merge(health()).layer(Extension(Access::Admin));
        serve_plain(listener, router.layer(axum::middleware::from_fn(access::refuse_other_sites)), &self.drain);
    }

    /// To a pod's sidecar, the operator looks like one more sidecar. Its certificate tells who is calling.
    pub fn serve_pods(self: &Arc<Self>, mesh: Listener, plain: Listener) {
        let (server, router) = (self.clone(), self.router());
        mesh.spawn(&self.drain, move |tcp, _| {
            let (server, router) = (server.clone(), router.clone());
            async move {
                if let Ok((stream, identity, _preface)) = server.credentials.accept(tcp).await {
                    serve(stream, router.layer(Extension(Access::Pod(identity))), &server.drain).await;
                }
            }
        });
        let detail = "a caller is known by its sidecar; label this pod or its namespace sagamesh.io/inject: enabled";
        let refuse = async move || Problem::new(Code::Forbidden, detail);
        serve_plain(plain, Router::new().fallback(refuse), &self.drain);
    }
}

pub(crate) struct Problem(Rejection);

impl Problem {
    fn new(code: Code, detail: impl Into<String>) -> Self {
        Self(Rejection::new(code, detail))
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let code = match error {
            Error::NotFound => Code::NotFound,
            Error::Invalid(_) => Code::InvalidInput,
            Error::Conflict(_) => Code::Conflict,
            Error::Locked(_) => Code::Locked,
            Error::Backlog => Code::Backlog,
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
