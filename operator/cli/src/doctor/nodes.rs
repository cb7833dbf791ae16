//! What the nodes' kernels and the network plugin do to a pod's connections.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod};
use kube::{Api, ResourceExt};
use sagamesh_crds::namespace::{MODE_ANNOTATION, REDIRECT_CONTAINER, SIDECAR_LABEL};

use super::{Doctor, Finding, Findings, list, or_fine, some_of};

/// The labels of nodes that give no container `NET_ADMIN`.
const WITHOUT_NET_ADMIN: [(&str, &str); 3] =
    [("eks.amazonaws.com/compute-type", "fargate"), ("type", "virtual-kubelet"), ("sandbox.gke.io/runtime", "gvisor")];

/// The pod's node, and what its redirect said there if it failed.
fn redirect_of(pod: &Pod) -> Option<(String, Result<(), String>)> {
    let containers = pod.status.as_ref()?.init_container_statuses.as_ref()?;
    let container = containers.iter().find(|container| container.name == REDIRECT_CONTAINER)?;
    let ended =
        [&container.state, &container.last_state].into_iter().flatten().find_map(|state| state.terminated.as_ref())?;
    let result = if ended.exit_code == 0 { Ok(()) } else { Err(ended.message.clone().unwrap_or_default()) };
    Some((pod.spec.as_ref()?.node_name.clone()?, result))
}

fn balances_in_pods(cilium: &BTreeMap<String, String>) -> bool {
    let is_on = |name| cilium.get(name).is_some_and(|value| ["true", "strict"].contains(&value.as_str()));
    (is_on("kube-proxy-replacement") || is_on("bpf-lb-sock")) && !is_on("bpf-lb-sock-hostns-only")
}

impl Doctor {
    /// No API tells what a kernel has, so a node is known only by the pods that have run on it.
    pub async fn redirect(&self) -> Findings {
        let remedy = format!(
            "annotate those pods or their namespace with {MODE_ANNOTATION}: explicit, or set the chart's sidecar.mode"
        );
        let pods = list(&self.api::<Pod>(), &format!("{SIDECAR_LABEL}=redirect")).await?;
        let (mut worked, mut failed) = (BTreeSet::new(), BTreeMap::new());
        for (node, result) in pods.iter().filter_map(redirect_of) {
            match result {
                Ok(()) => drop(worked.insert(node)),
                Err(why) => drop(failed.insert(node, why)),
            }
        }
        let mut findings = Vec::new();
        if let Some(why) = failed.values().next() {
            findings.push(Finding::problem(format!("it fails on {}: {why}", some_of(failed.keys().cloned())), &remedy));
        }
        let nodes = list(&Api::<Node>::all(self.client.clone()), "kubernetes.io/os=linux").await?;
        let is_confined = |node: &&Node| {
            WITHOUT_NET_ADMIN.iter().any(|(label, value)| node.labels().get(*label).is_some_and(|found| found == value))
        };
        let confined = some_of(nodes.iter().filter(is_confined).map(ResourceExt::name_any));
        if !confined.is_empty() && self.sidecar_setting("mode").as_deref() != Some("explicit") {
            findings.push(Finding::warning(format!("pods on {confined} cannot have NET_ADMIN"), remedy));
        }
        let (worked, all) = (worked.len(), nodes.len());
        let rest = if worked < all {
            "; the others need nftables or legacy iptables, which only a pod there can show"
        } else {
            ""
        };
        Ok(or_fine(findings, format!("it has worked on {worked} of {all} nodes{rest}")))
    }

    pub async fn load_balancing(&self) -> Findings {
        let mut findings = Vec::new();
        for namespace in ["kube-system", "cilium"] {
            let config = Api::<ConfigMap>::namespaced(self.client.clone(), namespace).get_opt("cilium-config").await?;
            if config.and_then(|config| config.data).is_some_and(|data| balances_in_pods(&data)) {
                findings.push(Finding::warning(
                    "Cilium balances Services in pods' sockets, so a policy applies only where the called pod has a sidecar \
                     and the request's Host names its Service",
                    "set socketLB.hostNamespaceOnly=true in Cilium's chart",
                ));
            }
        }
        Ok(or_fine(findings, "no socket load balancing by Cilium was found"))
    }
}
