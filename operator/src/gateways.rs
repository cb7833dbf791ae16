//! Reconciles ApiGateways: gives each its pods and its Service. What they serve reaches them over their streams.

mod workload;

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::{
    api::{
        apps::v1::Deployment,
        core::v1::{Service, ServiceAccount},
        policy::v1::PodDisruptionBudget,
    },
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, ListParams, Patch, PatchParams},
    runtime::{Controller, controller::Action, watcher},
};
use sagamesh_crds::gateway::{ApiGateway, Gateway, GatewayStatus, SUFFIX};
use sagamesh_server::{Server, authority::Authority};
use serde_json::Value;
use tokio::sync::watch;
pub use workload::Pods;

use crate::{
    NAME,
    cluster::{ApiError, Cluster},
    reconcile::observed,
    status::{Condition, Report},
};

/// A Secret or a root may change, and neither is watched here.
const RECHECK: Duration = Duration::from_secs(20);

pub struct Reconciler {
    pub cluster: Arc<Cluster>,
    pub server: Arc<Server>,
    pub authority: watch::Receiver<Arc<Authority>>,
    /// Absent where the operator has no right to run them.
    pub pods: Option<Pods>,
    /// The operator's host and port.
    pub operator: String,
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Api(#[from] kube::Error),
    #[error(transparent)]
    Namespace(#[from] ApiError),
}

fn kind() -> ApiResource {
    ApiResource::erase::<ApiGateway>(&())
}

impl Reconciler {
    pub async fn run(self) {
        let (client, ours) = (self.cluster.client.clone(), watcher::Config::default().labels(workload::LABEL));
        let reconcile = async |object: Arc<DynamicObject>, this| {
            observed("ApiGateway", &object, Self::reconcile(object.clone(), this)).await
        };
        let on_failure = |_, _: &Failure, _| Action::requeue(Duration::from_secs(2));
        let mut controller =
            Controller::new_with(Api::all_with(client.clone(), &kind()), watcher::Config::default(), kind());
        if self.pods.is_some() {
            controller = controller
                .owns(Api::<Deployment>::all(client.clone()), ours.clone())
                .owns(Api::<Service>::all(client), ours);
        }
        controller.run(reconcile, on_failure, Arc::new(self)).for_each(async |_| {}).await;
    }

    async fn reconcile(object: Arc<DynamicObject>, this: Arc<Self>) -> Result<Action, Failure> {
        if object.metadata.deletion_timestamp.is_some() {
            return Ok(Action::await_change());
        }
        let (ready, address) = match tokio::task::block_in_place(|| Gateway::read(&object.data["spec"])) {
            Ok(gateway) => match this.provide(&object, &gateway).await {
                Err(Failure::Api(kube::Error::Api(status))) if matches!(status.code, 403 | 422) => {
                    (Condition::not_ready("Refused", status.message), None)
                }
                provided => provided?,
            },
            Err(errors) => (Condition::not_ready("Invalid", errors.to_string()), None),
        };
        let status = GatewayStatus { address, ..GatewayStatus::default() };
        Report::new::<ApiGateway>(object, vec![ready], status).publish(&this.cluster.client).await?;
        Ok(Action::requeue(RECHECK))
    }

    /// Returns how it stands, and its address.
    async fn provide(&self, object: &DynamicObject, gateway: &Gateway) -> Result<(Condition, Option<String>), Failure> {
        let Some(pods) = &self.pods else {
            return Ok((Condition::not_ready("GatewaysOff", "set the chart's gateway.enabled to true"), None));
        };
        let (namespace, name) = (object.namespace().unwrap_or_default(), object.name_any() + SUFFIX);
        let roots = self.authority.borrow().roots.bundle();
        let kinds = [
            ApiResource::erase::<ServiceAccount>(&()),
            ApiResource::erase::<Service>(&()),
            ApiResource::erase::<Deployment>(&()),
        ];
        let apis = kinds
            .each_ref()
            .map(|kind| Api::<DynamicObject>::namespaced_with(self.cluster.client.clone(), &namespace, kind));
        let is_ours =
            |owners: &[OwnerReference]| owners.iter().any(|owner| Some(&owner.uid) == object.metadata.uid.as_ref());
        let mut is_autoscaled = false;
        for (api, kind) in apis.iter().zip(&kinds) {
            let Some(found) = api.get_opt(&name).await? else { continue };
            is_autoscaled |= found.managed_fields().iter().any(|entry| entry.subresource.as_deref() == Some("scale"));
            if !is_ours(found.owner_references()) {
                return Ok((
                    Condition::not_ready(
                        "NameTaken",
                        format!("there is a {} {name} already; rename it or the gateway", kind.kind),
                    ),
                    None,
                ));
            }
        }
        let rules = self.cluster.rules_of(&namespace).await?;
        let circumstances =
            workload::Circumstances { namespace: &rules, operator: &self.operator, roots: &roots, is_autoscaled };
        let ([account, service, deployment, budget], apply) =
            (pods.desired(object, &gateway.spec, &circumstances), PatchParams::apply(NAME).force());
        let mut applied = Vec::new();
        for (api, desired) in apis.iter().zip([account, service, deployment]) {
            applied.push(api.patch(&name, &apply, &Patch::Apply(desired)).await?.data);
        }
        // A pod under two budgets cannot be evicted at all, so the user's own takes the place of ours.
        let budgets = Api::<PodDisruptionBudget>::namespaced(self.cluster.client.clone(), &namespace);
        let is_for_it = |other: &PodDisruptionBudget| {
            let label = other
                .spec
                .as_ref()
                .and_then(|spec| spec.selector.as_ref()?.match_labels.as_ref()?.get(workload::LABEL));
            !is_ours(other.owner_references()) && (other.name_any() == name || label == object.metadata.name.as_ref())
        };
        if !budgets.list(&ListParams::default()).await?.iter().any(is_for_it) {
            budgets.patch(&name, &apply, &Patch::Apply(budget)).await?;
        }

        let certificate = self.server.certificate(&namespace, gateway).await;
        let mut usable = certificate.map_err(|error| error.to_string()).and_then(|pems| {
            pems.as_ref().map(sagamesh_gateway::acceptor).transpose().map_err(|error| error.to_string())
        });
        for route in &gateway.spec.routes {
            if let Err(error) = self.server.signing_secret(&namespace, route).await {
                usable = Err(error.to_string());
            }
        }
        let ready = match (usable, applied[2]["status"]["availableReplicas"].as_u64()) {
            (Err(why), _) => Condition::not_ready("SecretUnfit", why),
            (_, Some(1..)) => Condition::new("Ready", true, "Serving", "its pods are serving"),
            _ => why_not_serving(&name, &applied[2], gateway),
        };
        let ingress = &applied[1]["status"]["loadBalancer"]["ingress"][0];
        let outside = [&ingress["hostname"], &ingress["ip"]].into_iter().find_map(Value::as_str);
        let host = outside.map_or_else(
            || format!("{name}.{namespace}.svc"),
            |outside| if outside.contains(':') { format!("[{outside}]") } else { outside.into() },
        );
        Ok((ready, Some(format!("{}://{host}", if gateway.spec.tls.is_some() { "https" } else { "http" }))))
    }
}

fn why_not_serving(name: &str, deployment: &Value, gateway: &Gateway) -> Condition {
    let mut conditions = deployment["status"]["conditions"].as_array().into_iter().flatten();
    if let Some(failure) =
        conditions.find(|condition| condition["type"] == "ReplicaFailure" && condition["status"] == "True")
    {
        let why = failure["message"].as_str().unwrap_or_default();
        return Condition::not_ready(
            "PodsRefused",
            format!("the chart's gateway.resources sizes its pods, which are refused: {why}"),
        );
    }
    let keys = if gateway.spec.jwt.is_some() { "; one that runs is waiting for the issuer's keys" } else { "" };
    Condition::not_ready("Starting", format!("no pod of {name} is ready, and kubectl describe tells why{keys}"))
}
