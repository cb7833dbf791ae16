//! What a namespace asks of the containers that Sagamesh adds to it.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{LimitRange, LimitRangeItem, Namespace, ResourceQuota},
    apimachinery::pkg::api::resource::Quantity,
};
use kube::ResourceExt;
use serde_json::{Value, json};

/// On a pod or a namespace.
pub const MODE_ANNOTATION: &str = "sagamesh.io/mode";
/// On a pod or a namespace.
pub const INJECT_LABEL: &str = "sagamesh.io/inject";
/// Put on each injected pod, with its mode as the value.
pub const SIDECAR_LABEL: &str = "sagamesh.io/sidecar";
pub const SIDECAR_CONTAINER: &str = "sagamesh";
pub const REDIRECT_CONTAINER: &str = "sagamesh-redirect";
/// For a container that has none, where a quota demands one.
const LIMITS_UNDER_QUOTA: [(&str, &str); 2] = [("cpu", "500m"), ("memory", "512Mi")];

#[derive(Default)]
pub struct NamespaceRules {
    pub namespace: Namespace,
    pub limit_ranges: Vec<LimitRange>,
    pub quotas: Vec<ResourceQuota>,
}

impl NamespaceRules {
    pub fn mode(&self) -> Option<&str> {
        self.namespace.annotations().get(MODE_ANNOTATION).map(String::as_str)
    }

    /// The Pod Security level that it enforces, if that forbids `NET_ADMIN`.
    pub fn forbids_redirect(&self) -> Option<&str> {
        let level = self.namespace.labels().get("pod-security.kubernetes.io/enforce")?;
        (level != "privileged").then_some(level)
    }

    /// The first of the user ids that OpenShift has given it.
    pub fn assigned_user(&self) -> Option<u32> {
        let range = self.namespace.annotations().get("openshift.io/sa.scc.uid-range")?;
        range.split(['/', '-']).next()?.parse().ok()
    }

    /// A container's `resources`, changed as little as its LimitRanges and quotas allow.
    pub fn fit(&self, mut resources: Value) -> Value {
        for (resource, limit_under_quota) in LIMITS_UNDER_QUOTA {
            let stated = |bound: &str| match &resources[bound][resource] {
                Value::String(text) => thousandths(text),
                number => thousandths(&number.to_string()),
            };
            let (stated_request, stated_limit) = (stated("requests"), stated("limits"));
            let bounds = |field: fn(&LimitRangeItem) -> &Option<BTreeMap<String, Quantity>>| {
                let items = self.limit_ranges.iter().flat_map(|range| range.spec.iter().flat_map(|spec| &spec.limits));
                let of_containers = items.filter(|item| item.type_ == "Container");
                of_containers.filter_map(move |item| thousandths(&field(item).as_ref()?.get(resource)?.0))
            };
            let (least, most) = (bounds(|item| &item.min).max(), bounds(|item| &item.max).min());
            let within = |amount: u64| amount.max(least.unwrap_or(0)).min(most.unwrap_or(u64::MAX));

            let needed = self.has_quota_on(&format!("limits.{resource}")).then(|| thousandths(limit_under_quota));
            let limit = stated_limit.or(bounds(|item| &item.default).next()).or(needed.flatten()).map(within);
            let ratio = bounds(|item| &item.max_limit_request_ratio).min();
            let for_ratio = limit.zip(ratio).map(|(limit, ratio)| limit.saturating_mul(1000).div_ceil(ratio.max(1)));
            let request = stated_request.map(|request| within(request.max(for_ratio.unwrap_or(0))));
            let limit = limit.map(|limit| limit.max(request.unwrap_or(0)));

            for (bound, before, after) in [("requests", stated_request, request), ("limits", stated_limit, limit)] {
                if let Some(amount) = after.filter(|_| after != before) {
                    let text = if resource == "cpu" { format!("{amount}m") } else { amount.div_ceil(1000).to_string() };
                    resources[bound][resource] = json!(text);
                }
            }
        }
        resources
    }

    fn has_quota_on(&self, name: &str) -> bool {
        self.quotas.iter().filter_map(|quota| quota.spec.as_ref()?.hard.as_ref()).any(|hard| hard.contains_key(name))
    }
}

/// Of a Kubernetes quantity, such as `250m` or `1.5Gi`.
fn thousandths(quantity: &str) -> Option<u64> {
    let number = quantity.trim_end_matches(char::is_alphabetic);
    let power = |letter: &str| Some("kMGTPE".find(letter)? as i32 + 1);
    let unit = match &quantity[number.len()..] {
        "m" => 0.001,
        "" => 1.0,
        "Ki" => 1024.0,
        binary if let Some(letter) = binary.strip_suffix('i') => 1024f64.powi(power(letter)?),
        decimal => 1000f64.powi(power(decimal)?),
    };
    Some((number.parse::<f64>().ok()? * unit * 1000.0).round() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fit(range: Value, quota: Value) -> Value {
        let limit_ranges = vec![serde_json::from_value(json!({"spec": {"limits": [range]}})).unwrap()];
        let quotas = vec![serde_json::from_value(json!({"spec": {"hard": quota}})).unwrap()];
        let resources = json!({"requests": {"cpu": "10m", "memory": "16Mi"}, "limits": {"memory": "512Mi"}});
        NamespaceRules { limit_ranges, quotas, ..NamespaceRules::default() }.fit(resources)
    }

    #[test]
    fn resources_change_only_as_far_as_the_namespace_demands() {
        let resources =
            |cpu: &str, memory: &str, limits| json!({"requests": {"cpu": cpu, "memory": memory}, "limits": limits});
        let of_pods = json!({"type": "Pod", "min": {"cpu": "1"}});
        assert_eq!(fit(of_pods.clone(), json!({"pods": "9"})), resources("10m", "16Mi", json!({"memory": "512Mi"})));
        assert_eq!(
            fit(of_pods, json!({"limits.cpu": "4"})),
            resources("10m", "16Mi", json!({"memory": "512Mi", "cpu": "500m"}))
        );
        assert_eq!(
            fit(json!({"type": "Container", "min": {"cpu": "0.1"}, "max": {"memory": "0.25Gi"}}), json!({})),
            resources("100m", "16Mi", json!({"memory": "268435456"}))
        );
        let tight = json!({"type": "Container", "default": {"cpu": "1"}, "maxLimitRequestRatio": {"cpu": "3"}});
        assert_eq!(
            fit(tight, json!({"limits.cpu": "4"})),
            resources("334m", "16Mi", json!({"memory": "512Mi", "cpu": "1000m"}))
        );
    }

    #[test]
    fn quantities_are_read_in_every_notation() {
        let read = ["250m", "2", "1.5k", "1e3", "1Ki", "2Mi", "1G", "lots"].map(thousandths);
        let expected = [250, 2000, 1_500_000, 1_000_000, 1_024_000, 2_097_152_000, 1_000_000_000_000].map(Some);
        assert_eq!((&read[..7], read[7]), (&expected[..], None));
    }
}
