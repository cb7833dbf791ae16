//! Adding the sidecar to a pod. Pure. The pod stays plain JSON, so that fields newer than this code survive.

mod explicit;
mod probes;

use std::net::SocketAddr;

use sagamesh_crds::namespace::{
    MODE_ANNOTATION as MODE, NamespaceRules, REDIRECT_CONTAINER, SIDECAR_CONTAINER, SIDECAR_LABEL,
};
use sagamesh_sidecar::pod::{ADMIN_PORT, MESH_PORT, PORTS, USER};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::cluster::AUDIENCE;

pub const SKIP_PORTS: &str = "sagamesh.io/skip-ports";
const DISK_VOLUME: &str = "sagamesh-disk";
/// Without it, a volume on disk would keep the cluster autoscaler from removing the pod's node.
const EVICTABLE_VOLUMES: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";
/// Callers hear that a pod is going at the same moment as the pod does. This lets them stop calling first.
const PAUSE_BEFORE_STOP: u64 = 2;

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sidecar {
    image: String,
    pull_policy: String,
    pull_secrets: Vec<Value>,
    mode: String,
    resources: Value,
    log: String,
    scrape_annotations: bool,
}

pub struct Injector {
    pub sidecar: Sidecar,
    /// Its host and port.
    pub operator: String,
}

/// What is known of the cluster when a pod is created.
pub struct Circumstances<'a> {
    pub namespace: &'a NamespaceRules,
    pub roots: &'a str,
    /// The ClusterIP and port of the operator's Service.
    pub operator_address: Option<SocketAddr>,
    /// Known only to readers of the pod's spec.
    pub nonce: &'a str,
}

pub fn skipped_ports(list: &str) -> Result<Vec<u16>, String> {
    let port = |text: &str| {
        text.parse().map_err(|_| format!("{SKIP_PORTS} takes port numbers with commas between them, not {text:?}"))
    };
    list.split(',').map(str::trim).filter(|text| !text.is_empty()).map(port).collect()
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Makes the list if it is absent.
fn list(value: &mut Value) -> &mut Vec<Value> {
    if !value.is_array() {
        *value = json!([]);
    }
    value.as_array_mut().expect("it was just made a list")
}

/// The pod's own containers, its init containers among them.
fn containers(spec: &mut Value) -> impl Iterator<Item = &mut Value> {
    let lists = spec
        .as_object_mut()
        .into_iter()
        .flatten()
        .filter(|(name, _)| ["containers", "initContainers"].contains(&name.as_str()));
    lists.flat_map(|(_, containers)| list(containers))
}

impl Injector {
    /// The pod with its sidecar, or why it cannot have one.
    pub fn inject(&self, original: &Value, circumstances: &Circumstances<'_>) -> Result<Value, String> {
        let Circumstances { namespace, nonce, .. } = *circumstances;
        let annotation = |name: &str| original["metadata"]["annotations"][name].as_str();
        let chosen_mode = annotation(MODE).or(namespace.mode());
        let mode = chosen_mode.unwrap_or(&self.sidecar.mode);
        let skipped = skipped_ports(annotation(SKIP_PORTS).unwrap_or_default())?;
        let mut pod = original.clone();
        // A copy of an injected pod has it all already.
        let mut init_containers = items(&original["spec"]["initContainers"]).iter();
        if let Some(sidecar) = init_containers.find(|container| container["name"] == SIDECAR_CONTAINER) {
            let own_mode = items(&sidecar["env"]).iter().find(|variable| variable["name"] == "SAGAMESH_MODE");
            pod["metadata"]["labels"][SIDECAR_LABEL] =
                own_mode.map_or(json!(mode), |variable| variable["value"].clone());
            return Ok(pod);
        }
        // Whoever asks for it by name may be exempt from the level.
        if let Some(level) = namespace.forbids_redirect().filter(|_| mode == "redirect" && chosen_mode.is_none()) {
            return Err(format!(
                "this namespace enforces the Pod Security level {level}, which forbids the NET_ADMIN that redirect mode \
                 needs; annotate the namespace or the pod with {MODE}: explicit, or set the chart's sidecar.mode"
            ));
        }
        pod["metadata"]["labels"][SIDECAR_LABEL] = json!(mode);
        // There is room for one port in these, and the application's own comes first.
        let mut annotations = original["metadata"]["annotations"].as_object().into_iter().flatten();
        if self.sidecar.scrape_annotations && !annotations.any(|(name, _)| name.starts_with("prometheus.io/")) {
            pod["metadata"]["annotations"]["prometheus.io/scrape"] = json!("true");
            pod["metadata"]["annotations"]["prometheus.io/port"] = json!(ADMIN_PORT.to_string());
        }
        let evictable = Vec::from_iter(annotation(EVICTABLE_VOLUMES).into_iter().chain([DISK_VOLUME]));
        pod["metadata"]["annotations"][EVICTABLE_VOLUMES] = json!(evictable.join(","));
        let spec = &mut pod["spec"];
        check(spec, mode == "redirect")?;

        let resources = namespace.fit(self.resources(annotation));
        let (mut added, probes) = match mode {
            "redirect" => {
                (vec![self.redirect(&skipped, &resources)], probes::reroute(containers(spec), &skipped, nonce)?)
            }
            "explicit" => containers(spec).try_for_each(explicit::tell_of_proxy).map(|()| Default::default())?,
            other => return Err(format!("{MODE} is redirect or explicit, not {other:?}")),
        };
        if spec["terminationGracePeriodSeconds"].as_u64().is_none_or(|grace| grace >= 5 * PAUSE_BEFORE_STOP) {
            for container in
                list(&mut spec["containers"]).iter_mut().filter(|container| container["lifecycle"]["preStop"].is_null())
            {
                container["lifecycle"]["preStop"] = json!({"sleep": {"seconds": PAUSE_BEFORE_STOP}});
            }
        }
        added.push(self.proxy(spec, mode, &json!(probes).to_string(), &resources, circumstances));
        for secret in &self.sidecar.pull_secrets {
            if !items(&spec["imagePullSecrets"]).contains(secret) {
                list(&mut spec["imagePullSecrets"]).push(secret.clone());
            }
        }
        list(&mut spec["initContainers"]).splice(0..0, added);
        let token = json!({"serviceAccountToken": {"audience": AUDIENCE, "expirationSeconds": 3600, "path": "token"}});
        list(&mut spec["volumes"]).extend([
            json!({"name": "sagamesh-token", "projected": {"sources": [token]}}),
            json!({"name": "sagamesh-state", "emptyDir": {"medium": "Memory", "sizeLimit": "64Mi"}}),
            json!({"name": DISK_VOLUME, "emptyDir": {}}),
        ]);
        Ok(pod)
    }

    fn resources<'a>(&self, annotation: impl Fn(&str) -> Option<&'a str>) -> Value {
        let mut resources = self.sidecar.resources.clone();
        for (resource, bound) in [("cpu", "request"), ("cpu", "limit"), ("memory", "request"), ("memory", "limit")] {
            if let Some(quantity) = annotation(&format!("sagamesh.io/{resource}-{bound}")) {
                resources[format!("{bound}s")][resource] = json!(quantity);
            }
        }
        resources
    }

    fn container(&self, name: &str, resources: &Value, particulars: Value) -> Value {
        let mut container = json!({
            "name": name,
            "image": self.sidecar.image,
            "imagePullPolicy": self.sidecar.pull_policy,
            "resources": resources,
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "capabilities": {"drop": ["ALL"]},
                "readOnlyRootFilesystem": true,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        });
        json_patch::merge(&mut container, &particulars);
        container
    }

    fn redirect(&self, skipped: &[u16], resources: &Value) -> Value {
        let arguments: Vec<_> =
            ["redirect".into()].into_iter().chain(skipped.iter().map(|port| format!("--skip-ports={port}"))).collect();
        // Legacy iptables talks to the kernel through a raw socket.
        let privilege =
            json!({"runAsUser": 0, "runAsNonRoot": false, "capabilities": {"add": ["NET_ADMIN", "NET_RAW"]}});
        self.container(REDIRECT_CONTAINER, resources, json!({"args": arguments, "securityContext": privilege}))
    }

    fn proxy(
        &self,
        spec: &Value,
        mode: &str,
        probes: &str,
        resources: &Value,
        circumstances: &Circumstances<'_>,
    ) -> Value {
        let Circumstances { namespace, roots, operator_address, nonce } = *circumstances;
        // Such a pod may not know the cluster's names at all.
        let has_own_resolver = matches!(spec["dnsPolicy"].as_str(), Some("Default" | "None"));
        let operator = match operator_address.filter(|_| has_own_resolver) {
            Some(address) => format!("{address},{}", self.operator),
            None => self.operator.clone(),
        };
        // The redirect knows the sidecar by its user.
        let user = namespace.assigned_user().filter(|_| mode == "explicit").unwrap_or(USER);
        let stop_hook = format!("/hooks/stop/{nonce}");
        let settings = [
            ("MODE", mode),
            ("OPERATOR", &operator),
            ("ROOTS", roots),
            ("TOKEN_FILE", "/var/run/sagamesh/token/token"),
            ("STATE_FILE", "/var/run/sagamesh/state/state.json"),
            ("JOURNAL", "/var/run/sagamesh/state/journal"),
            ("DISK", "/var/run/sagamesh/disk"),
            ("STOP_HOOK", &stop_hook),
            ("PROBES", probes),
            ("LOG", &self.sidecar.log),
        ];
        // The kubelet expands `$(NAME)` in a value, and turns `$$` into `$`.
        let env = settings
            .map(|(name, value)| json!({"name": format!("SAGAMESH_{name}"), "value": value.replace('$', "$$")}));
        let particulars = json!({
            "restartPolicy": "Always",
            "args": ["run"],
            "env": env,
            "ports": [{"name": "sagamesh-mesh", "containerPort": MESH_PORT}, {"name": "sagamesh-admin",
                "containerPort": ADMIN_PORT}],
            "startupProbe": {"httpGet": {"path": "/readyz", "port": ADMIN_PORT}, "periodSeconds": 1,
                "failureThreshold": 600},
            "lifecycle": {"preStop": {"httpGet": {"path": stop_hook, "port": ADMIN_PORT}}},
            "securityContext": {"runAsUser": user, "runAsGroup": user, "runAsNonRoot": true},
            "volumeMounts": [
                {"name": "sagamesh-token", "mountPath": "/var/run/sagamesh/token", "readOnly": true},
                {"name": "sagamesh-state", "mountPath": "/var/run/sagamesh/state"},
                {"name": DISK_VOLUME, "mountPath": "/var/run/sagamesh/disk"},
            ],
        });
        self.container(SIDECAR_CONTAINER, resources, particulars)
    }
}

fn check(spec: &Value, redirects: bool) -> Result<(), String> {
    for container in items(&spec["containers"]).iter().chain(items(&spec["initContainers"])) {
        let name = &container["name"];
        let mut ports =
            items(&container["ports"]).iter().filter_map(|port| u16::try_from(port["containerPort"].as_u64()?).ok());
        if let Some(port) = ports.find(|port| PORTS.contains(port)) {
            return Err(format!(
                "container {name} uses port {port}, and the sidecar needs {PORTS:?}; move it, or label \
                 the pod sagamesh.io/inject: disabled"
            ));
        }
        let user = [container, spec].into_iter().find_map(|level| level["securityContext"]["runAsUser"].as_u64());
        if redirects && user == Some(USER.into()) {
            return Err(format!(
                "container {name} runs as user {USER}, like the sidecar, so its calls would bypass \
                 the mesh; choose another user"
            ));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests;
