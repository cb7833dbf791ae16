//! Injection, and a pod's life with a sidecar.

use super::*;

#[tokio::test]
async fn a_pod_calls_out_from_its_first_moment_to_its_last_and_a_job_completes() {
    let namespace = Namespace::injected("lives").await;
    // Only a call that has come through the caller's sidecar is allowed.
    namespace
        .apply(&[client(), service("web", "client", json!({})), policy("web", "allow: [{namespace: lives}]")])
        .await;
    let call = "curl -sSf -o /dev/null http://web/";
    let container = |name, script: &str| json!({"name": name, "image": TOOLS, "command": ["sh", "-c", script]});
    let pod = json!({"restartPolicy": "Never", "initContainers": [container("first", call)],
        "containers": [container("app", call)]});
    // It calls out only if its hook has reached it, past `allow`.
    let script = format!("rig echo & trap '[ $(curl -s localhost:8080/count) = 1 ] && {call}; exit' TERM; wait");
    let mut farewell = container("app", &script);
    farewell["lifecycle"] = json!({"preStop": {"httpGet": {"path": "/", "port": 8080}}});
    let hook_is_guarded =
        service("leaver", "leaver", json!({"ports": [{"port": 8080}]})) + &policy("leaver", "allow: []");
    namespace
        .apply(&[
            document(json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "job"},
                "spec": {"backoffLimit": 0, "template": {"spec": pod}}})),
            document(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "leaver",
                "labels": {"app": "leaver"}}, "spec": {"containers": [farewell]}})),
            hook_is_guarded,
        ])
        .await;
    namespace.kubectl("wait --for=condition=Complete job/job --timeout=90s").await;
    until("the pod is up", async || namespace.try_exec("leaver", "curl -sf localhost:8080/healthz").await.is_ok())
        .await;
    namespace.kubectl("delete pod leaver").await;
    assert_eq!(namespace.curl("http://web/count").await, 3);
    namespace.delete().await;
}

#[tokio::test]
async fn probes_reach_the_application_itself_whatever_allow_says() {
    let namespace = Namespace::injected("probes").await;
    namespace.apply(&[service("web", "web", json!({})), policy("web", "allow: []"), client()]).await;
    let container = json!({"command": ["sh", "-c", "rig echo & echo $! >/tmp/pid; sleep 600"], "args": null,
        "startupProbe": {"httpGet": {"path": "/healthz", "port": "app"}, "periodSeconds": 1, "failureThreshold": 60},
        "readinessProbe": {"httpGet": null, "tcpSocket": {"port": 8080}}});
    let grpc = json!({"readinessProbe": {"httpGet": null, "grpc": {"port": 8080}}});
    namespace
        .apply(&[
            workload("web", 1, container, json!({"spec": {"terminationGracePeriodSeconds": 1}})),
            workload("grpc", 1, grpc, json!({})),
        ])
        .await;
    namespace.until_status("http://web/healthz", "403 forbidden").await;

    namespace.exec("deploy/web", "kill $(cat /tmp/pid)").await;
    namespace.kubectl("wait --for=condition=Ready=false pod -l app=web --timeout=90s").await;
    namespace.until_status("http://web/", "503 no-endpoints").await;
    namespace.delete().await;
}

#[tokio::test]
async fn a_namespace_or_a_pod_opts_in_and_a_pod_opts_out() {
    let (inside, outside) =
        tokio::join!(Namespace::injected("opted-in"), Namespace::labelled("opted-out", "other=label"));
    let label = |value| json!({"metadata": {"labels": {"sagamesh.io/inject": value}}});
    let sized = json!({"metadata": {"annotations": {"sagamesh.io/memory-limit": "77Mi"}}});
    for (namespace, pod, expected) in [
        (&inside, json!({}), "512Mi"),
        (&inside, label("enabled"), "512Mi"),
        (&inside, sized, "77Mi"),
        (&inside, label("disabled"), ""),
        (&inside, json!({"spec": {"hostNetwork": true}}), ""),
        (&outside, json!({}), ""),
        (&outside, label("enabled"), "512Mi"),
        (&Namespace("kube-system"), label("enabled"), ""),
    ] {
        let mut manifest = template("pod", json!({}), pod);
        json_patch::merge(&mut manifest, &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}}));
        let limit = r#"{.spec.initContainers[?(@.name=="sagamesh")].resources.limits.memory}"#;
        assert_eq!(
            namespace.kubectl(&format!("create --dry-run=server -o jsonpath='{limit}' -f - <<<'{manifest}'")).await,
            expected,
            "{manifest}"
        );
    }
    tokio::join!(inside.delete(), outside.delete());
}

#[tokio::test]
async fn a_skipped_port_and_a_pod_without_a_sidecar_are_reached_directly_and_the_policy_says_so() {
    let namespace = Namespace::injected("skipped").await;
    let skips = json!({"metadata": {"annotations": {"sagamesh.io/skip-ports": "8080"}}});
    let callees = [workload("skips", 1, json!({}), skips), workload("bare", 1, json!({}), without_sidecar())];
    namespace
        .apply(&[
            client(),
            callees.concat(),
            service("skips", "skips", json!({})),
            service("bare", "bare", json!({})),
            policy("skips", ""),
            policy("bare", ""),
        ])
        .await;
    let caller = &namespace.pods("app=client").await[0]["status"]["podIP"];
    for name in ["skips", "bare"] {
        namespace.condition(&format!("circuitpolicy/{name}"), "Enforced", "NoSidecar").await;
        assert_eq!(namespace.curl(&format!("http://{name}/")).await["peer"], *caller);
    }
    namespace.delete().await;
}

#[tokio::test]
async fn explicit_mode_runs_in_a_restricted_namespace() {
    let namespace =
        Namespace::labelled("restricted", "sagamesh.io/inject=enabled pod-security.kubernetes.io/enforce=restricted")
            .await;
    let container = json!({"securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}});
    let security = json!({"runAsNonRoot": true, "runAsUser": 65534, "seccompProfile": {"type": "RuntimeDefault"}});
    let pod =
        json!({"metadata": {"annotations": {"sagamesh.io/mode": "explicit"}}, "spec": {"securityContext": security}});
    let pods = ["client", "web"].map(|name| workload(name, 1, container.clone(), pod.clone()));
    namespace
        .apply(&[
            pods.concat(),
            service("web", "web", json!({})),
            policy("web", "idempotency: {}, allow: [{namespace: restricted}]"),
        ])
        .await;
    namespace.condition("circuitpolicy/web", "Enforced", "ExplicitMode").await;
    for host in ["web", "web.restricted.svc.cluster.test"] {
        assert_eq!(namespace.curl(&format!("-X POST -H 'Idempotency-Key: k' http://{host}/")).await["count"], 1);
    }
    assert_eq!(namespace.curl("http://sagas.sagamesh/v1/namespaces/restricted/runs").await["items"], json!([]));
    namespace.delete().await;
}

#[tokio::test]
async fn the_end_of_its_pod_ends_a_delivery_whose_sidecar_fell_silent() {
    let namespace = Namespace::injected("ended").await;
    let step = "{name: a, kind: pivot, settleTimeout: 80s, action: {url: 'http://web/sleep/${input.seconds}', retry: {attempts: 1}},
        probe: {url: 'http://records/${input.record}'}}";
    let services = [service("web", "web", json!({})), service("records", "client", json!({}))];
    namespace.apply(&[client(), echo("web", 1), services.concat(), saga("s", &format!("steps: [{step}]"))]).await;
    let (pod, run) = (&namespace.pods("app=web").await[0], "http://sagas.sagamesh/v1/namespaces/ended/sagas/s/runs/1");
    let checks_the_probe = r#"-X PUT -H 'Prefer: wait=50' -d '{"seconds": 0, "record": "healthz"}'"#;
    assert_eq!(phase(&namespace.curl(&format!("{checks_the_probe} {run}0")).await), "Completed");
    namespace.curl(&format!(r#"-X PUT -d '{{"seconds": 600, "record": "nothing"}}' {run}"#)).await;
    let metrics = format!("curl -sS {}:7412/metrics", pod["status"]["podIP"]);
    until("it is delivered", async || namespace.exec("deploy/client", &metrics).await.contains("\"delivered\"} 2"))
        .await;
    kill(pod["metadata"]["name"].as_str().unwrap(), "sagamesh-sidecar").await;
    until("the probe's no is not believed", async || tells(&namespace.curl(run).await, "proves nothing yet")).await;

    namespace.kubectl("delete pod -l app=web").await;
    let ended = namespace.curl(&format!("-H 'Prefer: wait=50' {run}")).await;
    assert!(phase(&ended) == "Compensated" && tells(&ended, "shows that it did not happen"), "{ended}");
    namespace.delete().await;
}
