//! The pods that lack a sidecar, or have an old one.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{Pod, Service};
use kube::{
    Api, Resource, ResourceExt,
    api::{ApiResource, DynamicObject},
};
use sagamesh_crds::{
    events::{Intake, Subscription},
    namespace::{INJECT_LABEL, SIDECAR_CONTAINER, SIDECAR_LABEL},
    saga::{Plan, Saga},
};
use sagamesh_wire::ServiceName;

use super::{Doctor, Finding, Findings, list, or_fine, some_of};

fn is_living(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    pod.metadata.deletion_timestamp.is_none() && !matches!(phase, Some("Succeeded" | "Failed"))
}

fn sidecar_image(pod: &Pod) -> Option<&String> {
    pod.spec
        .as_ref()?
        .init_containers
        .as_ref()?
        .iter()
        .find(|container| container.name == SIDECAR_CONTAINER)?
        .image
        .as_ref()
}

impl Doctor {
    /// None where the CRD is not installed.
    async fn resources<K: Resource<DynamicType = ()>>(&self) -> kube::Result<Vec<DynamicObject>> {
        let (client, kind) = (self.client.clone(), ApiResource::erase::<K>(&()));
        let api = match &self.namespace {
            Some(namespace) => Api::namespaced_with(client, namespace, &kind),
            None => Api::all_with(client, &kind),
        };
        match list(&api, "").await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(Vec::new()),
            listed => listed,
        }
    }

    /// Each Service that a Saga or a Subscription calls, with the names of those that do.
    async fn callers(&self) -> kube::Result<BTreeMap<ServiceName, BTreeSet<String>>> {
        let mut callers = BTreeMap::<_, BTreeSet<_>>::new();
        let mut note = |caller: &DynamicObject, plan: &Plan| {
            for (name, namespace) in plan.origins().filter_map(|(_, _, origin)| origin.service()) {
                let namespace = namespace.map(String::from).or(caller.namespace()).unwrap_or_default();
                callers.entry(ServiceName::new(namespace, name)).or_default().insert(caller.name_any());
            }
        };
        for saga in self.resources::<Saga>().await? {
            Plan::read(&saga.data["spec"]).iter().for_each(|plan| note(&saga, plan));
        }
        for subscription in self.resources::<Subscription>().await? {
            Intake::read(&subscription.data["spec"]).iter().for_each(|intake| note(&subscription, &intake.plan));
        }
        Ok(callers)
    }

    pub async fn called_services(&self) -> Findings {
        if self.operator.is_none() {
            return Ok(Vec::new());
        }
        let (mut findings, mut found) = (Vec::new(), 0);
        for (name, callers) in self.callers().await? {
            let service = Api::<Service>::namespaced(self.client.clone(), &name.namespace).get_opt(&name.name).await?;
            let Some(selector) = service.and_then(|service| service.spec?.selector) else { continue };
            found += 1;
            let labels =
                selector.iter().map(|(label, value)| format!("{label}={value}")).chain([format!("!{SIDECAR_LABEL}")]);
            let pods = Api::<Pod>::namespaced(self.client.clone(), &name.namespace);
            let bare = list(&pods, &Vec::from_iter(labels).join(",")).await?;
            let bare = some_of(bare.iter().filter(|pod| is_living(pod)).map(ResourceExt::name_any));
            if !bare.is_empty() {
                findings.push(Finding::warning(
                    format!("{name}, called by {}, has pods without a sidecar, where no ledger settles a lost reply: {bare}", some_of(callers)),
                    format!("label their namespace or their template {INJECT_LABEL}=enabled, and restart them"),
                ));
            }
        }
        Ok(or_fine(findings, format!("the pods of the {found} that sagas and Subscriptions call have sidecars")))
    }

    pub async fn sidecars(&self) -> Findings {
        let (pods, current) = (list(&self.api::<Pod>(), SIDECAR_LABEL).await?, self.sidecar_setting("image"));
        let mut behind = BTreeMap::<_, Vec<_>>::new();
        let living = Vec::from_iter(pods.iter().filter(|pod| is_living(pod)));
        for pod in &living {
            // A registry's mirror may have rewritten the rest.
            let last_part = |image: &String| image.rsplit('/').next().map(String::from);
            if sidecar_image(pod).and_then(last_part) != current.as_ref().and_then(last_part) {
                behind.entry(pod.namespace().unwrap_or_default()).or_default().push(pod.name_any());
            }
        }
        let state = current.map_or("that no operator serves".into(), |image| format!("of another image than {image}"));
        let finding = |(namespace, names)| {
            Finding::warning(
                format!("in {namespace}, these pods have a sidecar {state}: {}", some_of(names)),
                format!("kubectl -n {namespace} rollout restart deployment,statefulset,daemonset"),
            )
        };
        Ok(or_fine(behind.into_iter().map(finding).collect(), format!("none of {} is behind", living.len())))
    }
}
