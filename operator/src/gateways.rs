//! Reconciles ApiGateways: gives each its pods and its Service. What they serve reaches them over their streams.

mod workload;

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Service, ServiceAccount},
};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, Patch, PatchParams},
    runtime::{Controller, controller::Action, watcher},
};
use sagamesh_crds::gateway::{ApiGateway, Gateway, GatewayStatus, SUFFIX};
use sagamesh_server::{Server, authority::Authority};
use serde_json::Value;
use tokio::sync::watch;
pub use workload::Pods;

use crate::{
    NAME,
    reconcile::observed,
    status::{Condition, Report},
};

/// A Secret or a root may change, and neither is watched here.
const RECHECK: Duration = Duration::from_secs(20);

pub struct Reconciler {
    pub client: Client,
    pub server: Arc<Server>,
    pub authority: watch::Receiver<Arc<Authority>>,
    pub pods: Pods,
    /// The operator's host and port.
    pub operator: String,
}

fn kind() -> ApiResource {
    ApiResource::erase::<ApiGateway>(&())
}

impl Reconciler {
    pub async fn run(self) {
        let (client, ours) = (self.client.clone(), watcher::Config::default().labels(workload::LABEL));
        let reconcile = async |object: Arc<DynamicObject>, this| {
            observed("ApiGateway", &object, Self::reconcile(object.clone(), this)).await
        };
        let on_failure = |_, _: &kube::Error, _| Action::requeue(Duration::from_secs(2));
        Controller::new_with(Api::all_with(client.clone(), &kind()), watcher::Config::default(), kind())
            .owns(Api::<Deployment>::all(client.clone()), ours.clone())
            .owns(Api::<Service>::all(client), ours)
            .run(reconcile, on_failure, Arc::new(self))
            .for_each(async |_| {})
            .await;
    }

    async fn reconcile(object: Arc<DynamicObject>, this: Arc<Self>) -> kube::Result<Action> {
        if object.metadata.deletion_timestamp.is_some() {
            return Ok(Action::await_change());
        }
        let (ready, address) = match tokio::task::block_in_place(|| Gateway::read(&object.data["spec"])) {
            Ok(gateway) => match this.provide(&object, &gateway).await {
                Err(kube::Error::Api(status)) if matches!(status.code, 403 | 422) => {
                    (Condition::not_ready("Refused", status.message), None)
                }
                provided => provided?,
            },
            Err(errors) => (Condition::not_ready("Invalid", errors.to_string()), None),
        };
        let status = GatewayStatus { address, ..GatewayStatus::default() };
        Report::new::<ApiGateway>(object, vec![ready], status).publish(&this.client).await?;
        Ok(Action::requeue(RECHECK))
    }

    /// Returns how it stands, and its address.
    async fn provide(&self, object: &DynamicObject, gateway: &Gateway) -> kube::Result<(Condition, Option<String>)> {
        let (namespace, name) = (object.namespace().unwrap_or_default(), object.name_any() + SUFFIX);
        let roots = self.authority.borrow().roots.bundle();
        let kinds = [
            ApiResource::erase::<ServiceAccount>(&()),
            ApiResource::erase::<Service>(&()),
            ApiResource::erase::<Deployment>(&()),
        ];
        let apis =
            kinds.each_ref().map(|kind| Api::<DynamicObject>::namespaced_with(self.client.clone(), &namespace, kind));
        for (api, kind) in apis.iter().zip(&kinds) {
            let is_ours = |found: &DynamicObject| {
                found.owner_references().iter().any(|owner| Some(&owner.uid) == object.metadata.uid.as_ref())
            };
            if api.get_opt(&name).await?.is_some_and(|found| !is_ours(&found)) {
                return Ok((
                    Condition::not_ready(
                        "NameTaken",
                        format!("there is a {} {name} already; rename it or the gateway", kind.kind),
                    ),
                    None,
                ));
            }
        }
        let mut applied = Vec::new();
        for (api, desired) in apis.iter().zip(self.pods.desired(object, &gateway.spec, &self.operator, &roots)) {
            applied.push(api.patch(&name, &PatchParams::apply(NAME).force(), &Patch::Apply(desired)).await?.data);
        }

        let certificate = self.server.certificate(&namespace, gateway).await;
        let usable = certificate.map_err(|error| error.to_string()).and_then(|pems| {
            pems.as_ref().map(sagamesh_gateway::acceptor).transpose().map_err(|error| error.to_string())
        });
        let ready = match (usable, applied[2]["status"]["availableReplicas"].as_u64()) {
            (Err(why), _) => Condition::not_ready("SecretUnfit", why),
            (_, Some(1..)) => Condition::new("Ready", true, "Serving", "its pods are serving"),
            _ => Condition::not_ready(
                "Starting",
                format!("no pod of {name} is ready; with jwt, each first needs the issuer's keys"),
            ),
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
