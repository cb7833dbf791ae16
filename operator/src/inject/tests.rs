use super::*;

fn inject(annotations: Value, container: Value) -> Result<Value, String> {
    let pod = json!({"metadata": {"annotations": annotations}, "spec": {"initContainers": [{"name": "migrate"}],
        "containers": [container]}});
    inject_in(json!({}), "redirect", pod)
}

/// Takes the namespace's metadata, and the chart's mode.
fn inject_in(metadata: Value, mode: &str, pod: Value) -> Result<Value, String> {
    let sidecar = json!({"image": "sidecar", "pullPolicy": "Never", "pullSecrets": [{"name": "ours"}], "mode": mode,
        "resources": {"requests": {"cpu": "10m", "memory": "16Mi"}}, "log": "info", "scrapeAnnotations": true});
    let injector = Injector { sidecar: serde_json::from_value(sidecar).unwrap(), operator: "operator:7443".into() };
    let namespace = serde_json::from_value(json!({"metadata": metadata})).unwrap();
    let namespace = &NamespaceRules { namespace, ..NamespaceRules::default() };
    let circumstances = |nonce| Circumstances { namespace, roots: "roots", operator_address: None, nonce };
    let injected = injector.inject(&pod, &circumstances("nonce"))?;
    assert_eq!(injector.inject(&injected, &circumstances("other")).as_ref(), Ok(&injected));
    Ok(injected)
}

fn names(containers: &Value) -> Vec<&str> {
    items(containers).iter().map(|container| container["name"].as_str().unwrap()).collect()
}

#[test]
fn the_sidecar_starts_before_the_pods_own_init_containers() {
    let pod =
        inject(json!({"sagamesh.io/memory-limit": "1Gi"}), json!({"name": "app", "aFieldOfTomorrow": 1})).unwrap();
    assert_eq!(names(&pod["spec"]["initContainers"]), ["sagamesh-redirect", "sagamesh", "migrate"]);
    assert_eq!(pod["spec"]["containers"][0]["aFieldOfTomorrow"], 1);
    let resources = &pod["spec"]["initContainers"][1]["resources"];
    assert_eq!((&resources["requests"]["cpu"], &resources["limits"]["memory"]), (&json!("10m"), &json!("1Gi")));
}

#[test]
fn probes_go_through_the_sidecar_unless_their_port_is_skipped() {
    let container = json!({"name": "app", "ports": [{"name": "web", "containerPort": 8080}],
        "readinessProbe": {"tcpSocket": {"port": "web"}, "periodSeconds": 7},
            "livenessProbe": {"tcpSocket": {"port": 25}}});
    let pod = inject(json!({SKIP_PORTS: "25, 3306"}), container.clone()).unwrap();
    let app = &pod["spec"]["containers"][0];
    assert_eq!(
        app["readinessProbe"],
        json!({"httpGet": {"path": "/probes/0", "port": ADMIN_PORT}, "periodSeconds": 7})
    );
    assert_eq!(app["livenessProbe"], container["livenessProbe"]);
    assert!(
        items(&pod["spec"]["initContainers"][1]["env"])
            .iter()
            .any(|variable| variable["value"] == r#"[{"kind":"Tcp","path":"/probes/0","port":8080}]"#)
    );
}

#[test]
fn explicit_mode_needs_no_privilege_and_keeps_the_containers_own_settings() {
    let pod = inject(
        json!({MODE: "explicit"}),
        json!({"name": "app", "env": [{"name": "no_proxy", "value": "example.com"}]}),
    )
    .unwrap();
    assert_eq!(names(&pod["spec"]["initContainers"]), ["sagamesh", "migrate"]);
    let env = &pod["spec"]["containers"][0]["env"];
    assert_eq!(env[0]["value"], "example.com,localhost,127.0.0.1,::1");
    assert_eq!(names(env), ["no_proxy", "http_proxy", "HTTP_PROXY", "NO_PROXY", "_JAVA_OPTIONS", "NODE_USE_ENV_PROXY"]);
}

#[test]
fn a_pod_that_the_sidecar_would_break_is_refused_with_the_remedy() {
    for (annotations, container, remedy) in [
        (json!({MODE: "transparent"}), json!({}), "redirect or explicit"),
        (json!({SKIP_PORTS: "25; drop table"}), json!({}), "port numbers"),
        (json!({}), json!({"ports": [{"containerPort": 7412}]}), "inject: disabled"),
        (json!({}), json!({"securityContext": {"runAsUser": 7400}}), "choose another user"),
        (
            json!({MODE: "explicit"}),
            json!({"env": [{"name": "HTTP_PROXY", "value": "http://other"}]}),
            "use redirect mode",
        ),
    ] {
        assert!(inject(annotations, container).unwrap_err().contains(remedy), "{remedy}");
    }
}

#[test]
fn a_pods_mode_overrules_its_namespaces_and_that_the_charts() {
    let mode = |of_pod: Value, of_namespace: Value, of_chart| {
        let pod = json!({"metadata": {"annotations": of_pod}, "spec": {"containers": [{}]}});
        inject_in(json!({"annotations": of_namespace}), of_chart, pod).unwrap()["metadata"]["labels"][SIDECAR_LABEL]
            .take()
    };
    assert_eq!(mode(json!({}), json!({}), "explicit"), "explicit");
    assert_eq!(mode(json!({}), json!({MODE: "redirect"}), "explicit"), "redirect");
    assert_eq!(mode(json!({MODE: "explicit"}), json!({MODE: "redirect"}), "redirect"), "explicit");
}

#[test]
fn a_pod_keeps_its_own_pull_secrets_and_evictable_volumes() {
    let pod = json!({"metadata": {"annotations": {EVICTABLE_VOLUMES: "cache"}},
        "spec": {"imagePullSecrets": [{"name": "theirs"}], "containers": [{}]}});
    let pod = inject_in(json!({}), "redirect", pod).unwrap();
    assert_eq!(names(&pod["spec"]["imagePullSecrets"]), ["theirs", "ours"]);
    assert_eq!(pod["metadata"]["annotations"][EVICTABLE_VOLUMES], "cache,sagamesh-disk");
}
