//! What a gateway owns. Pure. Routes are not in it, so a change of routes replaces no pod.

use kube::{ResourceExt, api::DynamicObject};
use sagamesh_crds::{
    API_VERSION,
    gateway::{ApiGatewaySpec, SUFFIX, ServiceType},
    namespace::{INJECT_LABEL, NamespaceRules},
};
use sagamesh_gateway::PORT;
use sagamesh_sidecar::pod::{ADMIN_PORT, USER};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::cluster::AUDIENCE;

/// With the gateway's name as the value.
pub const LABEL: &str = "sagamesh.io/gateway";

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pods {
    image: String,
    pull_policy: String,
    pull_secrets: Vec<Value>,
    resources: Value,
    scrape_annotations: bool,
}

pub struct Circumstances<'a> {
    pub namespace: &'a NamespaceRules,
    /// Its host and port.
    pub operator: &'a str,
    pub roots: &'a str,
    /// Whether someone else has set the Deployment's scale.
    pub is_autoscaled: bool,
}

impl Pods {
    /// Its ServiceAccount, Service, Deployment and PodDisruptionBudget.
    pub fn desired(
        &self,
        object: &DynamicObject,
        spec: &ApiGatewaySpec,
        circumstances: &Circumstances<'_>,
    ) -> [Value; 4] {
        let (name, selector) = (object.name_any() + SUFFIX, json!({LABEL: object.name_any()}));
        let owner = json!({
            "apiVersion": API_VERSION,
            "kind": "ApiGateway",
            "name": object.name_any(),
            "uid": object.uid(),
            "controller": true,
        });
        let metadata = json!({"name": name, "labels": selector, "ownerReferences": [owner]});

        let ports =
            [("http", 80), ("https", 443)].map(|(name, port)| json!({"name": name, "port": port, "targetPort": PORT}));
        let kind = spec.service_type.unwrap_or(ServiceType::ClusterIp);
        let mut service =
            json!({"type": kind, "selector": selector, "ports": ports[..1 + usize::from(spec.tls.is_some())]});
        if kind == ServiceType::LoadBalancer {
            // Otherwise every client would seem to come from a node, and share one rate limit.
            service["externalTrafficPolicy"] = json!("Local");
        }
        let mut deployment = json!({
            "selector": {"matchLabels": selector},
            "strategy": {"rollingUpdate": {"maxUnavailable": 0}},
            "template": self.template(&name, selector.clone(), circumstances),
        });
        if spec.replicas.is_some() || !circumstances.is_autoscaled {
            deployment["replicas"] = json!(spec.replicas.unwrap_or(2));
        }
        let budget = json!({"maxUnavailable": 1, "selector": {"matchLabels": selector}, "unhealthyPodEvictionPolicy": "AlwaysAllow"});
        [
            json!({
                "apiVersion": "v1",
                "kind": "ServiceAccount",
                "metadata": metadata,
                "automountServiceAccountToken": false,
            }),
            json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": service}),
            json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": deployment}),
            json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata, "spec": budget}),
        ]
    }

    fn template(&self, account: &str, mut labels: Value, circumstances: &Circumstances<'_>) -> Value {
        let Circumstances { namespace, operator, roots, .. } = *circumstances;
        let user = namespace.assigned_user().unwrap_or(USER);
        let spread = json!({
            "topologyKey": "kubernetes.io/hostname",
            "maxSkew": 1,
            "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": {"matchLabels": labels},
            "matchLabelKeys": ["pod-template-hash"],
        });
        // As a second constraint, it would switch the first off on nodes that have no zone.
        let zones = json!({"weight": 50, "podAffinityTerm": {"topologyKey": "topology.kubernetes.io/zone", "labelSelector": {"matchLabels": labels}}});
        labels[INJECT_LABEL] = json!("disabled");
        let scrape = json!({"prometheus.io/scrape": "true", "prometheus.io/port": ADMIN_PORT.to_string()});
        let token = json!({"serviceAccountToken": {"audience": AUDIENCE, "expirationSeconds": 3600, "path": "token"}});
        let container = json!({
            "name": "gateway",
            "image": self.image,
            "imagePullPolicy": self.pull_policy,
            "command": ["/usr/local/bin/sagamesh-gateway"],
            "args": [format!("--operator={operator}"), "--token-file=/var/run/sagamesh/token"],
            "env": [
                {"name": "SAGAMESH_ROOTS", "value": roots},
                {"name": "SAGAMESH_MEMORY_LIMIT", "valueFrom": {"resourceFieldRef": {"resource": "limits.memory"}}},
            ],
            "ports": [{"name": "http", "containerPort": PORT}, {"name": "sagamesh-admin", "containerPort": ADMIN_PORT}],
            "readinessProbe": {"httpGet": {"path": "/readyz", "port": ADMIN_PORT}, "periodSeconds": 2, "timeoutSeconds": 2},
            // Lets callers and load balancers turn away before it stops listening.
            "lifecycle": {"preStop": {"sleep": {"seconds": 5}}},
            "resources": namespace.fit(self.resources.clone()),
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"]},
            },
            "volumeMounts": [{"name": "token", "mountPath": "/var/run/sagamesh", "readOnly": true}],
        });
        json!({
            "metadata": {"labels": labels, "annotations": if self.scrape_annotations { scrape } else { json!({}) }},
            "spec": {
                "serviceAccountName": account,
                "securityContext": {
                    "runAsNonRoot": true,
                    "runAsUser": user,
                    "runAsGroup": user,
                    "seccompProfile": {"type": "RuntimeDefault"},
                },
                "topologySpreadConstraints": [spread],
                "affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [zones]}},
                "nodeSelector": {"kubernetes.io/os": "linux"},
                "imagePullSecrets": self.pull_secrets,
                "containers": [container],
                "volumes": [{"name": "token", "projected": {"sources": [token]}}],
            },
        })
    }
}
