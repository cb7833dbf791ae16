//! The admission webhooks.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, State},
    routing::post,
};
use k8s_openapi::ByteString;
use sagamesh_crds::manifest::Content;
use sagamesh_engine::egress::Egress;
use sagamesh_net::{drain::Drain, listener::Listener, tls::Credentials};
use sagamesh_server::{api::Site, authority::Authority};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::inject::Injector;

/// An old and a new object, each as large as the API server takes.
const MAX_REVIEW: usize = 7 << 20;

pub struct Webhooks {
    pub injector: Injector,
    pub authority: watch::Receiver<Arc<Authority>>,
    pub egress: Egress,
}

enum Admitted {
    /// With warnings for kubectl to show.
    Unchanged(Vec<String>),
    Patched(json_patch::Patch),
}

/// Or the reason for a refusal.
type Verdict = Result<Admitted, String>;

impl Webhooks {
    pub fn serve(self, listener: Listener, credentials: Arc<Credentials>, drain: &Drain) {
        let hook = |decide: fn(&Self, &Value) -> Verdict| {
            post(async move |State(webhooks): State<Arc<Self>>, Json(review): Json<Value>| {
                Json(answer(&review["request"], tokio::task::block_in_place(|| decide(&webhooks, &review["request"]))))
            })
        };
        let router = Router::new().route("/inject", hook(Self::inject)).route("/validate", hook(Self::validate));
        let (router, shared) =
            (router.layer(DefaultBodyLimit::max(MAX_REVIEW)).with_state(Arc::new(self)), drain.clone());
        listener.limit(1024).spawn(drain, move |tcp, _| {
            let (router, credentials, drain) = (router.clone(), credentials.clone(), shared.clone());
            async move {
                if let Ok(stream) = credentials.accept_anyone(tcp).await {
                    Site::from(router).serve(stream, &drain).await;
                }
            }
        });
    }

    fn inject(&self, request: &Value) -> Verdict {
        let (roots, nonce) = (self.authority.borrow().roots.bundle(), request["uid"].as_str().unwrap_or_default());
        let injected = self.injector.inject(&request["object"], &roots, nonce)?;
        Ok(Admitted::Patched(json_patch::diff(&request["object"], &injected)))
    }

    fn validate(&self, request: &Value) -> Verdict {
        let (kind, spec) = (request["kind"]["kind"].as_str().unwrap_or_default(), &request["object"]["spec"]);
        // kubectl drops nulls before it sends a resource, and keeps them in its copy of what was applied.
        let applied = |object: &str| {
            request[object]["metadata"]["annotations"]["kubectl.kubernetes.io/last-applied-configuration"].as_str()
        };
        if let Some(text) = applied("object").filter(|&text| Some(text) != applied("oldObject"))
            && let Ok(as_written) = serde_json::from_str::<Value>(text)
        {
            sagamesh_crds::refuse_nulls(&as_written["spec"]).map_err(|flaws| flaws.to_string())?;
        }
        if request["operation"] == "UPDATE" {
            // Labels, annotations and finalizers can always change, even on a resource that today's rules would refuse.
            if request["oldObject"]["spec"] == *spec {
                return Ok(Admitted::Unchanged(Vec::new()));
            } else if kind == "SagaRun" {
                return Err(
                    "a SagaRun starts its run once, so its spec cannot change; give the new run another name".into()
                );
            }
        }
        let content = Content::read(kind, spec).map_err(|flaws| flaws.to_string())?;
        let checked = match &content {
            Content::Saga(plan) => self.egress.check(plan),
            Content::Subscription(subscription) => self.egress.check(&subscription.plan),
            _ => Ok(()),
        };
        checked.map_err(|flaws| flaws.to_string())?;
        Ok(Admitted::Unchanged(content.hints().iter().map(ToString::to_string).collect()))
    }
}

fn answer(request: &Value, verdict: Verdict) -> Value {
    let mut response = match verdict {
        Ok(Admitted::Unchanged(warnings)) => json!({"allowed": true, "warnings": warnings}),
        Ok(Admitted::Patched(patch)) => {
            json!({"allowed": true, "patchType": "JSONPatch", "patch": ByteString(json!(patch).to_string().into())})
        }
        Err(message) => json!({"allowed": false, "status": {"code": 400, "message": message}}),
    };
    response["uid"] = request["uid"].clone();
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
}
