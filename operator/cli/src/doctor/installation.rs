//! The cluster's version, the store's volume, and the operator's own pods.

use http::Method;
use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    core::v1::{PersistentVolume, PersistentVolumeClaim, Pod},
    storage::v1::StorageClass,
};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::{Doctor, Finding, Findings, is_ready, list, some_of};

const NAME: &str = "sagamesh-operator";
const CLAIM: &str = "store-sagamesh-operator-0";
const OLDEST_MINOR: u32 = 30;

/// The operator's pod template.
pub async fn find(client: &Client, namespace: &str) -> kube::Result<Option<Value>> {
    let template = match Api::<Deployment>::namespaced(client.clone(), namespace).get_opt(NAME).await? {
        Some(deployment) => deployment.spec.map(|spec| spec.template),
        None => {
            let set = Api::<StatefulSet>::namespaced(client.clone(), namespace).get_opt(NAME).await?;
            set.and_then(|set| Some(set.spec?.template))
        }
    };
    Ok(template.map(|template| json!(template)))
}

/// Some providers give a minor version such as `30+`.
fn judge_version(minor: &str, whole: &str) -> Finding {
    match minor.trim_end_matches('+').parse::<u32>() {
        Ok(OLDEST_MINOR..) => Finding::fine(format!("Kubernetes {whole}")),
        _ => {
            Finding::problem(format!("Kubernetes {whole} is too old"), format!("upgrade to 1.{OLDEST_MINOR} or later"))
        }
    }
}

/// What a container last said as it ended, or why it has not started.
fn why_not_ready(pod: &Pod) -> Option<String> {
    let status = pod.status.as_ref()?;
    let containers = || status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    let ended = containers().flat_map(|container| [&container.state, &container.last_state]).flatten();
    let last_words = ended.filter_map(|state| state.terminated.as_ref()?.message.as_ref()?.lines().last()).next();
    let waiting = || containers().find_map(|container| container.state.as_ref()?.waiting.as_ref()?.message.as_deref());
    let condition = || status.conditions.iter().flatten().find_map(|condition| condition.message.as_deref());
    last_words.or_else(waiting).or_else(condition).map(String::from)
}

impl Doctor {
    pub async fn version(&self) -> Findings {
        let version = self.client.apiserver_version().await?;
        Ok(vec![judge_version(&version.minor, &version.git_version)])
    }

    fn is_on_postgres(&self) -> bool {
        self.operator.as_ref().is_some_and(|pod| pod["spec"]["containers"][0]["env"][0].get("valueFrom").is_some())
    }

    pub async fn storage(&self) -> Findings {
        let (client, namespace) = (|| self.client.clone(), &self.operator_namespace);
        if self.is_on_postgres() {
            if !self.is_serving().await? {
                return Ok(Vec::new());
            }
            let operator = crate::client::Client::in_cluster(client(), namespace.clone(), namespace.clone());
            let listing = operator.call::<Value>(Method::GET, "/v1/namespaces/default/runs?limit=1", String::new(), 0);
            return Ok(vec![match listing.await {
                Ok(_) => Finding::fine("the operator reaches its PostgreSQL"),
                Err(why) if why.to_string().contains("the permission to") => {
                    Finding::warning(format!("PostgreSQL was not checked: {why}"), "run this with that permission")
                }
                Err(why) => Finding::problem(
                    format!("the operator cannot read its PostgreSQL: {why}"),
                    format!(
                        "check the URL in store.postgres.urlFrom; kubectl -n {namespace} logs deploy/{NAME} has more"
                    ),
                ),
            }]);
        }
        let remedy = "set the chart's store.sqlite.storageClassName, install a provisioner, or use PostgreSQL";
        if let Some(claim) = Api::<PersistentVolumeClaim>::namespaced(client(), namespace).get_opt(CLAIM).await? {
            return Ok(vec![match claim.status.and_then(|status| status.phase).as_deref() {
                Some("Bound") => Finding::fine(format!("the claim {CLAIM} has its volume")),
                _ => Finding::problem(
                    format!("the claim {CLAIM} has no volume"),
                    format!(
                        "kubectl -n {namespace} describe pvc {CLAIM} says why; for another class, delete the claim, and run helm upgrade with store.sqlite.storageClassName"
                    ),
                ),
            }]);
        }
        let is_default = |class: &&StorageClass| {
            class.annotations().iter().any(|(name, value)| name.ends_with("/is-default-class") && value == "true")
        };
        let classes = list(&Api::<StorageClass>::all(client()), "").await?;
        if let Some(class) = classes.iter().find(is_default) {
            return Ok(vec![Finding::fine(format!("the default StorageClass is {}", class.name_any()))]);
        }
        let is_free = |volume: &PersistentVolume| {
            volume.status.as_ref().and_then(|status| status.phase.as_deref()) == Some("Available")
                && volume
                    .spec
                    .as_ref()
                    .is_some_and(|spec| spec.storage_class_name.as_ref().is_none_or(String::is_empty))
        };
        if list(&Api::all(client()), "").await?.iter().any(is_free) {
            return Ok(vec![Finding::fine("a PersistentVolume without a class is free")]);
        }
        let others =
            if classes.is_empty() { "none".into() } else { some_of(classes.iter().map(ResourceExt::name_any)) };
        Ok(vec![Finding::problem(
            format!("there is no default StorageClass for the store (other classes: {others})"),
            remedy,
        )])
    }

    pub async fn operator(&self) -> Findings {
        let namespace = &self.operator_namespace;
        if self.operator.is_none() {
            return Ok(vec![Finding::fine(format!(
                "not installed in the namespace {namespace}; checking whether it can be"
            ))]);
        }
        let mut pods = self.operator_pods().await?;
        pods.retain(|pod| pod.metadata.deletion_timestamp.is_none());
        if pods.is_empty() {
            let remedy = format!("scale it up; if its pods are refused, kubectl -n {namespace} get events says why");
            return Ok(vec![Finding::problem("it has no pod", remedy)]);
        }
        let judge = |pod: &Pod| match (pod.name_any(), is_ready(pod)) {
            (name, true) => Finding::fine(format!("{name} is ready")),
            (name, false) => Finding::problem(
                format!("{name} is not ready: {}", why_not_ready(pod).unwrap_or_else(|| "it is starting".into())),
                format!("mend that; kubectl -n {namespace} logs {name} has more"),
            ),
        };
        Ok(pods.iter().map(judge).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::{super::Level, *};

    #[test]
    fn a_version_before_the_oldest_is_a_problem() {
        let levels = ["29", "29+", "30+", "34"].map(|minor| judge_version(minor, "v").level);
        assert_eq!(levels, [Level::Problem, Level::Problem, Level::Fine, Level::Fine]);
    }
}
