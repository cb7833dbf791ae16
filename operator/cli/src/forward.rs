//! Reaching the operator's admin port, which listens on its pod's loopback, by port-forward.

use std::io;

use k8s_openapi::api::{
    authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec},
    core::v1::Pod,
};
use kube::{
    Api, ResourceExt,
    api::{ListParams, PostParams},
};
use sagamesh_net::dial::Stream;

pub const ADMIN_PORT: u16 = 7400;
pub const OPERATORS: &str = "app.kubernetes.io/name=sagamesh-operator";
/// Verbs and subresources of pods. The API server asks for `create` too from version 1.35.
const NEEDED: [(&str, &str); 3] = [("list", ""), ("get", "portforward"), ("create", "portforward")];

#[derive(Clone)]
pub struct Forward {
    pub client: kube::Client,
    /// The operator's.
    pub namespace: String,
}

impl Forward {
    /// Finds a pod for each connection, so that a dashboard outlives the operator's restart.
    pub async fn open(self) -> io::Result<Stream> {
        let pods = Api::<Pod>::namespaced(self.client.clone(), &self.namespace);
        let opening = async {
            let operators = pods.list(&ListParams::default().labels(OPERATORS)).await?;
            let Some(pod) = operators.into_iter().find(is_ready) else { return Ok(None) };
            Ok(pods.portforward(&pod.name_any(), &[ADMIN_PORT]).await?.take_stream(ADMIN_PORT))
        };
        Err(io::Error::other(match opening.await {
            Ok(Some(stream)) => return Ok(Box::new(stream)),
            Ok(None) => format!("no operator is ready in the namespace {}; see --operator-namespace", self.namespace),
            Err(error) => self.explain(error).await,
        }))
    }

    /// A refused port-forward is only a status, so the cluster is asked what the user may do.
    async fn explain(&self, error: kube::Error) -> String {
        let mut lacking = Vec::new();
        if matches!(error, kube::Error::Api(_) | kube::Error::UpgradeConnection(_)) {
            for (verb, subresource) in NEEDED {
                if self.may(verb, subresource).await == Some(false) {
                    lacking.push(format!("{verb} pods/{subresource}").trim_end_matches('/').to_owned());
                }
            }
        }
        match error {
            _ if !lacking.is_empty() => format!(
                "you lack the permission to {} in the namespace {}; the Role sagamesh-operate there grants it",
                lacking.join(", and to "),
                self.namespace
            ),
            kube::Error::Api(status) => format!("the cluster refuses: {}", status.message),
            other => format!("cannot reach the cluster: {other}"),
        }
    }

    async fn may(&self, verb: &str, subresource: &str) -> Option<bool> {
        let [namespace, verb, resource, subresource] =
            [&self.namespace, verb, "pods", subresource].map(|part| Some(part.into()));
        let asked = ResourceAttributes { namespace, verb, resource, subresource, ..ResourceAttributes::default() };
        let spec = SelfSubjectAccessReviewSpec { resource_attributes: Some(asked), ..Default::default() };
        let review = SelfSubjectAccessReview { spec, ..Default::default() };
        Some(Api::all(self.client.clone()).create(&PostParams::default(), &review).await.ok()?.status?.allowed)
    }
}

pub fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    pod.metadata.deletion_timestamp.is_none()
        && conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}
