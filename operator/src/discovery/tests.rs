use sagamesh_wire::{Destination, Identity, Protocol, Target};
use serde_json::{Value, json};

use super::*;

fn object<T: serde::de::DeserializeOwned>(name: &str, mut fields: Value) -> Arc<T> {
    json_patch::merge(&mut fields, &json!({"metadata": {"name": name, "namespace": "shop", "uid": name}}));
    Arc::new(serde_json::from_value(fields).unwrap())
}

fn policy(name: &str, created: &str, mut spec: Value) -> Compiled<CircuitPolicySpec> {
    spec["targetRef"]["name"] = json!("web");
    Compiled {
        object: object(name, json!({"metadata": {"creationTimestamp": created}})),
        spec: CircuitPolicySpec::read(&spec).map(Arc::new),
    }
}

/// `old` has a sidecar and is shutting down, `new` has one and another port, and `plain` has none.
fn observed(service: Value) -> Observed {
    let pod = |name, ip, port| {
        let spec = json!({"containers": [{"name": "app", "ports": [{"name": "app", "containerPort": port}]}]});
        object(name, json!({"metadata": {"labels": {"app": "web"}}, "spec": spec, "status": {"podIPs": [{"ip": ip}]}}))
    };
    let slice = |pod: &str, ip, port, ready| {
        let target = json!({"kind": "Pod", "namespace": "shop", "uid": pod});
        let endpoint = json!({"addresses": [ip], "conditions": {"ready": ready, "serving": true}, "targetRef": target});
        let labels = json!({"kubernetes.io/service-name": "web"});
        object(
            pod,
            json!({"metadata": {"labels": labels}, "addressType": "IPv4", "ports": [{"name": "web", "port": port}],
                "endpoints": [endpoint]}),
        )
    };
    let mut spec = json!({"clusterIPs": ["10.96.0.9"], "selector": {"app": "web"},
        "ports": [{"name": "web", "port": 80, "targetPort": "app"}, {"name": "db", "port": 5432,
            "appProtocol": "postgresql"}]});
    json_patch::merge(&mut spec, &service);
    Observed {
        services: vec![object("web", json!({"spec": spec}))],
        slices: vec![
            slice("old", "10.0.0.1", 8080, false),
            slice("new", "10.0.0.2", 9090, true),
            slice("plain", "10.0.0.3", 8080, true),
        ],
        pods: vec![pod("old", "10.0.0.1", 8080), pod("new", "10.0.0.2", 9090)],
        installation: Installation { cluster_domain: "corp.test".into(), ..Installation::default() },
        ..Observed::default()
    }
}

fn resolve(observed: &Observed, host: &str, port: u16) -> Option<Destination> {
    discover(observed)
        .0
        .resolve(&Identity::account("shop", "caller"), &Target::new(host, port))
        .map(Arc::unwrap_or_clone)
}

fn reasons(observed: &Observed) -> Vec<Vec<String>> {
    discover(observed)
        .1
        .into_iter()
        .map(|report| report.conditions.into_iter().map(|condition| condition.reason).collect())
        .collect()
}

#[test]
fn ready_pods_are_reached_on_their_own_ports_by_address_or_name() {
    let observed = observed(json!({}));
    let destination = resolve(&observed, "10.96.0.9", 80).unwrap();
    let endpoints: Vec<_> = destination
        .endpoints
        .iter()
        .map(|endpoint| (endpoint.address.to_string(), endpoint.sidecar.is_some()))
        .collect();
    assert_eq!(endpoints, [("10.0.0.2:9090".into(), true), ("10.0.0.3:8080".into(), false)]);
    for name in ["web", "web.shop", "web.shop.svc.corp.test."] {
        assert_eq!(resolve(&observed, name, 80).as_ref(), Some(&destination));
    }
    assert_eq!(resolve(&observed, "web.shop.svc.example.com", 80), None);
}

#[test]
fn a_policy_makes_a_port_http_unless_it_is_declared_otherwise() {
    let mut observed = observed(json!({}));
    assert_eq!(resolve(&observed, "web", 80).unwrap().protocol, Protocol::Tcp);
    observed.policies.push(policy("p", "2026-01-01T00:00:00Z", json!({"fallback": {"respond": {}}})));
    assert_eq!(
        [80, 5432].map(|port| resolve(&observed, "web", port).unwrap().protocol),
        [Protocol::Http, Protocol::Tcp]
    );

    let pinned = resolve(&observed, "10.0.0.1", 8080).unwrap();
    assert!(pinned.endpoints.len() == 1 && pinned.policy.is_none());
    assert!(
        discover(&observed).0.served["old"].iter().any(|served| served.target_port == 8080 && served.policy.is_some())
    );
}

#[test]
fn the_older_of_two_policies_wins_and_the_other_says_so() {
    let mut observed = observed(json!({}));
    observed.policies.push(policy("a", "2026-01-02T00:00:00Z", json!({"timeout": "1s"})));
    observed.policies.push(policy("b", "2026-01-01T00:00:00Z", json!({"timeout": "2s"})));
    assert_eq!(resolve(&observed, "web", 80).unwrap().policy.unwrap().otherwise.timeout.unwrap().as_secs(), 2);
    assert_eq!(reasons(&observed), [vec!["Accepted", "NoSidecar"], vec!["Conflict"]]);
}

#[test]
fn a_service_with_affinity_is_left_to_kube_proxy() {
    for spec in [json!({"sessionAffinity": "ClientIP"}), json!({"internalTrafficPolicy": "Local"})] {
        let mut observed = observed(spec);
        observed.policies.push(policy("p", "2026-01-01T00:00:00Z", json!({})));
        assert_eq!(resolve(&observed, "10.96.0.9", 80), None);
        assert_eq!(reasons(&observed), [["LeftToKubeProxy"]]);
    }
}

#[test]
fn a_policy_on_an_external_name_says_so() {
    let mut observed = observed(json!({"type": "ExternalName", "externalName": "psp.example"}));
    observed.policies.push(policy("p", "2026-01-01T00:00:00Z", json!({})));
    assert_eq!(reasons(&observed), [["ExternalName"]]);
}

#[test]
fn an_address_that_only_a_slice_vouches_for_holds_only_for_the_slices_own_namespace() {
    let mut observed = observed(json!({"clusterIPs": ["None"]}));
    observed.policies.push(policy("p", "2026-01-01T00:00:00Z", json!({"timeout": "1s"})));
    let topology = discover(&observed).0;
    let is_known = |namespace, host, port| {
        topology.resolve(&Identity::account(namespace, "caller"), &Target::new(host, port)).is_some()
    };
    assert!(is_known("shop", "10.0.0.3", 8080) && !is_known("bank", "10.0.0.3", 8080));
    assert!(is_known("bank", "10.0.0.2", 9090), "the kubelet vouches for the address of a pod with a sidecar");
}
