//! What the server and the engine ask of Kubernetes: whose token this is, a Secret's value, and whether a
//! pod has ended.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use k8s_openapi::api::{
    authentication::v1::{TokenReview, TokenReviewSpec},
    core::v1::{ContainerStatus, Pod, Secret},
};
use kube::{Api, Client, ResourceExt, api::PostParams};
use parking_lot::Mutex;
use sagamesh_crds::{READABLE_LABEL, saga::SecretRef};
use sagamesh_engine::Surroundings;
use sagamesh_server::{Authenticator, Workload};
use sagamesh_wire::Identity;

/// A sidecar's token is good for nothing but this.
pub const AUDIENCE: &str = "sagamesh";
/// The client retries by itself, for longer than any caller here can wait.
const API_TIMEOUT: Duration = Duration::from_secs(5);
const REMEMBERED_PODS: usize = 4096;

pub struct Cluster {
    pub client: Client,
    pub ended_pods: Arc<EndedPods>,
}

/// The uids of the latest pods that were seen to end.
#[derive(Default)]
pub struct EndedPods(Mutex<VecDeque<String>>);

impl EndedPods {
    /// A pod that merely vanished, or that was given up with its node, may still be running.
    pub fn observe(&self, pod: &Pod) {
        let Some((status, uid)) = pod.status.as_ref().zip(pod.uid()) else { return };
        let is_dead =
            |container: &ContainerStatus| container.state.as_ref().is_some_and(|state| state.running.is_none());
        let mut containers = status.container_statuses.iter().chain(&status.init_container_statuses).flatten();
        if matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")) && containers.all(is_dead) {
            let mut ended = self.0.lock();
            if !ended.contains(&uid) {
                ended.truncate(REMEMBERED_PODS - 1);
                ended.push_front(uid);
            }
        }
    }
}

async fn ask<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, String> {
    let answer = tokio::time::timeout(API_TIMEOUT, request).await.map_err(|_| "the Kubernetes API does not answer")?;
    answer.map_err(|error| match error {
        kube::Error::Api(status) => status.message,
        _ => "the Kubernetes API failed".into(),
    })
}

impl Authenticator for Cluster {
    fn authenticate<'a>(&'a self, token: &'a str) -> BoxFuture<'a, Result<Workload, String>> {
        Box::pin(async move {
            let spec = TokenReviewSpec { audiences: Some(vec![AUDIENCE.into()]), token: Some(token.into()) };
            let review = TokenReview { spec, ..TokenReview::default() };
            let status = ask(Api::all(self.client.clone()).create(&PostParams::default(), &review)).await?.status;
            let workload = status
                .filter(|it| it.authenticated == Some(true) && it.audiences == review.spec.audiences)
                .and_then(|status| {
                    let user = status.user?;
                    let (namespace, account) =
                        user.username.as_ref()?.strip_prefix("system:serviceaccount:")?.split_once(':')?;
                    let pod = user.extra?.remove("authentication.kubernetes.io/pod-uid")?.pop()?;
                    Some(Workload { identity: Identity::account(namespace, account), pod })
                });
            workload.ok_or_else(|| "the token is not that of a living pod".into())
        })
    }
}

impl Surroundings for Cluster {
    fn secret<'a>(
        &'a self,
        namespace: &'a str,
        SecretRef { name, key }: &'a SecretRef,
    ) -> BoxFuture<'a, Result<Vec<u8>, String>> {
        Box::pin(async move {
            let secret = ask(Api::<Secret>::namespaced(self.client.clone(), namespace).get_opt(name)).await?;
            // One message for both cases, so that a Saga cannot be used to learn which Secrets exist.
            let readable =
                secret.filter(|secret| secret.labels().get(READABLE_LABEL).is_some_and(|value| value == "true"));
            let secret =
                readable.ok_or_else(|| format!("there is no Secret {name} labelled {READABLE_LABEL}: \"true\""))?;
            secret
                .data
                .and_then(|mut data| data.remove(key))
                .map(|value| value.0)
                .ok_or_else(|| format!("the Secret {name} has no key {key}"))
        })
    }

    fn pod_has_ended(&self, uid: &str) -> bool {
        self.ended_pods.0.lock().iter().any(|ended| ended == uid)
    }
}
