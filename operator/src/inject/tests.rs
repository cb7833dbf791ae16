use super::*;

fn inject(annotations: Value, container: Value) -> Result<Value, String> {
    let resources = json!({"requests": {"cpu": "10m", "memory": "16Mi"}});
    let [image, pull_policy, log] = ["sidecar", "Never", "info"].map(String::from);
    let sidecar = Sidecar { image, pull_policy, resources, log, scrape_annotations: true };
    let injector = Injector { sidecar, operator: "operator:7443".into() };
    let pod = json!({"metadata": {"annotations": annotations}, "spec": {"initContainers": [{"name": "migrate"}],
        "containers": [container]}});
    let injected = injector.inject(&pod, "roots", "nonce")?;
    assert_eq!(injector.inject(&injected, "roots", "other").as_ref(), Ok(&injected));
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
