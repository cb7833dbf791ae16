//! What the server and the engine ask of Kubernetes: whose token this is, a Secret's value, whether a
//! pod has ended, and what a namespace demands of pods.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use async_trait::async_trait;
use k8s_openapi::api::{
    authentication::v1::{TokenReview, TokenReviewSpec, UserInfo},
    core::v1::{ConfigMap, ContainerStatus, Pod, Secret},
};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, PostParams},
};
use parking_lot::Mutex;
use sagamesh_crds::{
    READABLE_LABEL,
    namespace::NamespaceRules,
    saga::{DescriptorsRef, SecretRef},
};
use sagamesh_engine::{Platform, SecretError};
use sagamesh_server::{Authenticator, Unauthenticated, Workload, topology::DEFAULT_DOMAIN};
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

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("the Kubernetes API does not answer")]
    TimedOut,
    #[error("{0}")]
    Refused(String),
    #[error("the Kubernetes API failed")]
    Failed,
}

pub async fn in_time<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
    let result = tokio::time::timeout(API_TIMEOUT, request).await.map_err(|_| ApiError::TimedOut)?;
    result.map_err(|error| match error {
        kube::Error::Api(status) => ApiError::Refused(status.message),
        _ => ApiError::Failed,
    })
}

impl Cluster {
    /// Read anew each time. A pod keeps for life what it is given, so a cache that lags would not do.
    pub async fn rules_of(&self, namespace: &str) -> Result<NamespaceRules, ApiError> {
        let (client, all) = (|| self.client.clone(), ListParams::default());
        let (namespaces, ranges, quotas) =
            (Api::all(client()), Api::namespaced(client(), namespace), Api::namespaced(client(), namespace));
        let read = async { tokio::try_join!(namespaces.get(namespace), ranges.list(&all), quotas.list(&all)) };
        let (namespace, ranges, quotas) = in_time(read).await?;
        Ok(NamespaceRules { namespace, limit_ranges: ranges.items, quotas: quotas.items })
    }
}

/// As the kubelet wrote it into the search list of this pod's resolver.
pub fn domain(resolv_conf: &str) -> &str {
    let mut searched =
        resolv_conf.lines().filter_map(|line| line.strip_prefix("search")).flat_map(str::split_whitespace);
    searched.find_map(|name| name.strip_prefix("svc.")).unwrap_or(DEFAULT_DOMAIN).trim_end_matches('.')
}

#[async_trait]
impl Authenticator for Cluster {
    async fn authenticate(&self, token: &str) -> Result<Workload, Unauthenticated> {
        let spec = TokenReviewSpec { audiences: Some(vec![AUDIENCE.into()]), token: Some(token.into()) };
        let review = TokenReview { spec, ..TokenReview::default() };
        let reviewed = in_time(Api::all(self.client.clone()).create(&PostParams::default(), &review)).await;
        let status = reviewed.map_err(|error| Unauthenticated::Unavailable(error.to_string()))?.status;
        let status =
            status.filter(|status| status.authenticated == Some(true) && status.audiences == review.spec.audiences);
        status.and_then(|status| workload(status.user?)).ok_or(Unauthenticated::Refused)
    }
}

fn workload(user: UserInfo) -> Option<Workload> {
    let (namespace, account) = user.username.as_ref()?.strip_prefix("system:serviceaccount:")?.split_once(':')?;
    let pod = user.extra?.remove("authentication.kubernetes.io/pod-uid")?.pop()?;
    Some(Workload { identity: Identity::account(namespace, account), pod })
}

#[async_trait]
impl Platform for Cluster {
    async fn secret(&self, namespace: &str, wanted: &SecretRef) -> Result<Vec<u8>, SecretError> {
        let found = in_time(Api::<Secret>::namespaced(self.client.clone(), namespace).get_opt(&wanted.name)).await;
        let found = found.map_err(|error| SecretError::Unavailable(error.to_string()))?;
        let readable = found.filter(|secret| secret.labels().get(READABLE_LABEL).is_some_and(|value| value == "true"));
        let mut data = readable.ok_or_else(|| SecretError::NotReadable(wanted.name.clone()))?.data.unwrap_or_default();
        data.remove(&wanted.key).map(|value| value.0).ok_or_else(|| SecretError::NoKey(wanted.clone()))
    }

    async fn descriptors(&self, namespace: &str, wanted: &DescriptorsRef) -> Result<Vec<u8>, String> {
        let found =
            in_time(Api::<ConfigMap>::namespaced(self.client.clone(), namespace).get_opt(&wanted.config_map)).await;
        let data = found.map_err(|error| error.to_string())?.and_then(|map| map.binary_data?.remove(&wanted.key));
        data.map(|bytes| bytes.0).ok_or_else(|| wanted.missing())
    }

    fn pod_has_ended(&self, uid: &str) -> bool {
        self.ended_pods.0.lock().iter().any(|ended| ended == uid)
    }
}
