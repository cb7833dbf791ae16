//! Whether pods with sidecars get in, as the API server itself answers to a dry run.

use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::{Api, ResourceExt, api::PostParams};
use sagamesh_crds::namespace::{INJECT_LABEL, MODE_ANNOTATION, NamespaceRules, SIDECAR_LABEL};
use serde_json::{Value, json};

use super::{Doctor, Finding, Findings, list, message, or_fine};

const UNREACHABLE: &str = "failed calling webhook";

/// A pod that is as harmless and as small as the namespace allows, so that a refusal is about its sidecar.
fn trial_pod(rules: &NamespaceRules) -> Value {
    let resources =
        rules.fit(json!({"requests": {"cpu": "1m", "memory": "1Mi"}, "limits": {"cpu": "1m", "memory": "1Mi"}}));
    let container = json!({"name": "app", "image": "none", "resources": resources,
        "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}});
    json!({"metadata": {"generateName": "sagamesh-doctor-", "labels": {INJECT_LABEL: "enabled"}},
        "spec": {"containers": [container], "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}}}})
}

/// With what the chart's default sidecar would ask for, where there is no operator to add it.
fn with_stand_in(mut pod: Value, rules: &NamespaceRules) -> Value {
    let container = &mut pod["spec"]["containers"][0];
    container["resources"] =
        rules.fit(json!({"requests": {"cpu": "10m", "memory": "16Mi"}, "limits": {"memory": "512Mi"}}));
    if rules.mode() != Some("explicit") {
        container["securityContext"]["capabilities"]["add"] = json!(["NET_ADMIN", "NET_RAW"]);
    }
    pod["metadata"]["labels"][INJECT_LABEL] = json!("disabled");
    pod
}

/// `None` if it is about the user's own rights.
fn judge_refusal(namespace: &str, why: &str) -> Option<Finding> {
    let remedy = if why.contains("PodSecurity") || why.contains("Pod Security") {
        format!("kubectl annotate --overwrite namespace {namespace} {MODE_ANNOTATION}=explicit")
    } else if why.contains("quota") || why.contains(" usage per ") {
        "raise that bound, or change the chart's sidecar.resources".into()
    } else if why.contains("cannot create resource") {
        return None;
    } else {
        "exempt Sagamesh's containers from that rule, or try explicit mode, which needs no privilege".into()
    };
    Some(Finding::problem(format!("{namespace} refuses a pod with a sidecar: {why}"), remedy))
}

impl Doctor {
    async fn rules_of(&self, namespace: Namespace) -> kube::Result<NamespaceRules> {
        let name = namespace.name_any();
        let limit_ranges = list(&Api::namespaced(self.client.clone(), &name), "").await?;
        let quotas = list(&Api::namespaced(self.client.clone(), &name), "").await?;
        Ok(NamespaceRules { namespace, limit_ranges, quotas })
    }

    async fn dry_run(&self, namespace: &str, pod: Value) -> kube::Result<Pod> {
        let pod = serde_json::from_value(pod).map_err(kube::Error::SerdeError)?;
        let dry_run = PostParams { dry_run: true, ..PostParams::default() };
        Api::namespaced(self.client.clone(), namespace).create(&dry_run, &pod).await
    }

    pub async fn webhook(&self) -> Findings {
        if !self.is_serving().await? {
            return Ok(Vec::new());
        }
        let rules = self.rules_of(Api::all(self.client.clone()).get(&self.operator_namespace).await?).await?;
        let mut pod = trial_pod(&rules);
        pod["metadata"]["annotations"][MODE_ANNOTATION] = json!("explicit");
        Ok(vec![match self.dry_run(&self.operator_namespace, pod).await {
            Ok(pod) if !pod.labels().contains_key(SIDECAR_LABEL) => Finding::problem(
                "a pod that asks for a sidecar gets none",
                "run helm upgrade, which makes the MutatingWebhookConfiguration sagamesh-operator again",
            ),
            Err(kube::Error::Api(status)) if status.message.contains(UNREACHABLE) => Finding::problem(
                format!("the API server cannot reach it: {}", status.message),
                "let the control plane reach port 7444 of the operator's pods, in your firewall and NetworkPolicies",
            ),
            // What refuses it for its size does so after the webhook has answered.
            Err(error) if !matches!(&error, kube::Error::Api(status) if status.message.contains("quota")) => {
                return Err(error);
            }
            _ => Finding::fine("the API server reaches it"),
        }])
    }

    /// Pod Security, quotas, LimitRanges and whatever else admits pods.
    pub async fn namespaces(&self) -> Findings {
        let api = Api::<Namespace>::all(self.client.clone());
        let namespaces = match &self.namespace {
            Some(name) => match api.get_opt(name).await? {
                Some(namespace) => vec![namespace],
                None => {
                    return Ok(vec![Finding::problem(format!("there is no {name}"), "create it, and run this again")]);
                }
            },
            None => list(&api, &format!("{INJECT_LABEL}=enabled")).await?,
        };
        let (is_serving, mut findings, mut tried) = (self.is_serving().await?, Vec::new(), 0);
        for namespace in namespaces.into_iter().filter(|namespace| namespace.metadata.deletion_timestamp.is_none()) {
            let (name, mut rules) = (namespace.name_any(), self.rules_of(namespace).await?);
            if let Some(mode) = self.sidecar_setting("mode") {
                rules.namespace.annotations_mut().entry(MODE_ANNOTATION.into()).or_insert(mode);
            }
            let pod = if is_serving { trial_pod(&rules) } else { with_stand_in(trial_pod(&rules), &rules) };
            tried += 1;
            let Err(error) = self.dry_run(&name, pod).await else { continue };
            match &error {
                kube::Error::Api(status) if status.message.contains(UNREACHABLE) => {
                    return Ok(vec![Finding::problem(message(error), "mend the webhook, and run this again")]);
                }
                kube::Error::Api(status) if let Some(finding) = judge_refusal(&name, &status.message) => {
                    findings.push(finding)
                }
                _ => return Err(error),
            }
        }
        Ok(match tried {
            0 => vec![Finding::fine("none asks for sidecars yet; name one with --namespace to try it")],
            _ => or_fine(findings, format!("Pod Security and quotas admit a pod with a sidecar in each of {tried}")),
        })
    }
}
