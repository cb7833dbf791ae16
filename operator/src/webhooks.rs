//! The admission webhooks.

use std::sync::Arc;

use axum::{
    Extension, Json, Router,
    extract::{DefaultBodyLimit, State},
    http::StatusCode,
    middleware::{map_request, map_response},
    response::Response,
    routing::post,
};
use kube::{
    ResourceExt,
    core::{
        DynamicObject,
        admission::{AdmissionRequest, AdmissionResponse, AdmissionReview, Operation, SerializePatchError},
    },
};
use sagamesh_crds::{ValidationErrors, manifest::Content};
use sagamesh_engine::egress::Egress;
use sagamesh_net::{drain::Drain, http::server::LastResponse, listener::Listener, tls::Credentials};
use sagamesh_server::{Topology, api::Site, authority::Authority};
use sagamesh_wire::{ServiceName, ServicePort};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::{
    NAME, SIDECARS_PORT,
    cluster::{ApiError, Cluster},
    inject::{Circumstances, Injector},
};

/// An old and a new object, each as large as the API server takes.
const MAX_REVIEW: usize = 7 << 20;

pub struct Webhooks {
    pub injector: Injector,
    pub authority: watch::Receiver<Arc<Authority>>,
    pub egress: Egress,
    pub cluster: Arc<Cluster>,
    pub topology: watch::Receiver<Arc<Topology>>,
    /// The operator's own.
    pub namespace: String,
}

type Request = AdmissionRequest<DynamicObject>;

#[derive(Debug, thiserror::Error)]
enum Denial {
    #[error("the request has no object")]
    NoObject,
    #[error("{0}")]
    Pod(String),
    #[error("cannot read the rules of the pod's namespace: {0}")]
    Namespace(#[from] ApiError),
    #[error(transparent)]
    Invalid(#[from] ValidationErrors),
    #[error("a SagaRun starts its run once, so its spec cannot change; give the new run another name")]
    SagaRunEdited,
    #[error(transparent)]
    Patch(#[from] SerializePatchError),
}

type Review = Json<AdmissionReview<DynamicObject>>;

async fn respond(
    Json(review): Review,
    decide: impl AsyncFnOnce(&Request) -> Result<AdmissionResponse, Denial>,
) -> Review {
    let response = match review.try_into() {
        Ok(request) => decide(&request).await.unwrap_or_else(|denial| AdmissionResponse::from(&request).deny(denial)),
        Err(error) => AdmissionResponse::invalid(error),
    };
    Json(response.into_review())
}

async fn inject(State(webhooks): State<Arc<Webhooks>>, review: Review) -> Review {
    respond(review, async move |request| webhooks.inject(request).await).await
}

async fn validate(State(webhooks): State<Arc<Webhooks>>, review: Review) -> Review {
    respond(review, async move |request| tokio::task::block_in_place(|| webhooks.validate(request))).await
}

/// Whatever a `SignIn` says of its user is replaced with what the API server knows. One that is edited names nobody, since
/// its maker can have a mightier user edit it, such as the garbage collector.
async fn name_user(review: Review) -> Review {
    respond(review, async |request| {
        let user = (request.operation == Operation::Create).then_some(&request.user_info);
        let patch = json!([{"op": "add", "path": "/spec/user", "value": user}]);
        Ok(AdmissionResponse::from(request).with_patch(serde_json::from_value(patch).expect("it is a patch"))?)
    })
    .await
}

/// Any user of the cluster may reach this port through the API server's proxy, which sets this header.
async fn refuse_proxied(request: axum::extract::Request) -> Result<axum::extract::Request, StatusCode> {
    if request.headers().contains_key("x-forwarded-uri") { Err(StatusCode::FORBIDDEN) } else { Ok(request) }
}

impl Webhooks {
    /// `for_people` shares the port, since that is the one which the API server is known to reach.
    pub fn serve(self, listener: Listener, for_people: Router, credentials: Arc<Credentials>, drain: &Drain) {
        let router = Router::new()
            .route("/inject", post(inject))
            .route("/validate", post(validate))
            .route("/sign-in", post(name_user));
        let router = router.layer(map_request(refuse_proxied)).with_state(Arc::new(self)).merge(for_people);
        // Each connection that the API server kept to a lost node would cost one request its whole timeout.
        let router = router.layer(map_response(async |response: Response| (Extension(LastResponse), response)));
        let (router, shared) = (router.layer(DefaultBodyLimit::max(MAX_REVIEW)), drain.clone());
        listener.limit(1024).spawn(drain, move |tcp, _| {
            let (router, credentials, drain) = (router.clone(), credentials.clone(), shared.clone());
            async move {
                if let Ok(stream) = credentials.accept_anyone(tcp).await {
                    Site::from(router).serve(stream, &drain).await;
                }
            }
        });
    }

    async fn inject(&self, request: &Request) -> Result<AdmissionResponse, Denial> {
        let pod = json!(request.object.as_ref().ok_or(Denial::NoObject)?);
        let namespace = self.cluster.rules_of(request.namespace.as_deref().unwrap_or_default()).await?;
        let own_port = ServicePort { service: ServiceName::new(&self.namespace, NAME), port: SIDECARS_PORT };
        let circumstances = Circumstances {
            namespace: &namespace,
            roots: &self.authority.borrow().roots.bundle(),
            operator_address: self.topology.borrow().destination(&own_port).and_then(|own| own.plain),
            nonce: &request.uid,
        };
        let injected = self.injector.inject(&pod, &circumstances).map_err(Denial::Pod)?;
        Ok(AdmissionResponse::from(request).with_patch(json_patch::diff(&pod, &injected))?)
    }

    fn validate(&self, request: &Request) -> Result<AdmissionResponse, Denial> {
        let (object, old) = (request.object.as_ref().ok_or(Denial::NoObject)?, request.old_object.as_ref());
        let (kind, spec, mut response) = (&request.kind.kind, &object.data["spec"], AdmissionResponse::from(request));
        // kubectl drops nulls before it sends a resource, and keeps them in its copy of what was applied.
        if let Some(text) = last_applied(object).filter(|&text| Some(text) != old.and_then(last_applied))
            && let Ok(as_written) = serde_json::from_str::<Value>(text)
        {
            sagamesh_crds::refuse_nulls(&as_written["spec"])?;
        }
        match old {
            // Labels, annotations and finalizers can always change, even on a resource that today's rules would refuse.
            Some(old) if old.data["spec"] == *spec => return Ok(response),
            Some(_) if kind == "SagaRun" => return Err(Denial::SagaRunEdited),
            _ => {}
        }
        let content = Content::read(kind, spec)?;
        match &content {
            Content::Saga(plan) => self.egress.check(plan)?,
            Content::Subscription(subscription) => self.egress.check(&subscription.plan)?,
            _ => {}
        }
        response.warnings = Some(content.hints().iter().map(ToString::to_string).collect());
        Ok(response)
    }
}

fn last_applied(object: &DynamicObject) -> Option<&String> {
    object.annotations().get("kubectl.kubernetes.io/last-applied-configuration")
}
