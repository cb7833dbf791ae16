//! A call arrives where it was sent, whatever it carries.

use super::*;

#[tokio::test]
async fn one_pod_by_name_or_address_an_external_name_and_ipv6() {
    let namespace = Namespace::injected("destinations").await;
    let spec = json!({"serviceName": "db", "replicas": 2, "podManagementPolicy": "Parallel",
        "selector": {"matchLabels": {"app": "db"}}, "template": template("db", json!({}), json!({}))});
    let alias =
        json!({"type": "ExternalName", "externalName": "db-1.db.destinations.svc.cluster.test", "selector": null});
    namespace
        .apply(&[
            document(json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "db"}, "spec": spec})),
            service("db", "db", json!({"clusterIP": "None"})),
            service("alias", "", alias),
            service("six", "db", json!({"ipFamilies": ["IPv6"]})),
            policy("db", "allow: [{namespace: destinations}]"),
            client(),
        ])
        .await;
    namespace.kubectl("rollout status statefulset/db --timeout=150s").await;
    let addresses = &namespace.get("pod db-1").await["status"]["podIPs"];
    let [four, six] = [0, 1].map(|family| addresses[family]["ip"].as_str().unwrap());

    for (host, pod) in
        [("db-0.db", "db-0"), ("db-1.db", "db-1"), ("alias", "db-1"), (four, "db-1"), (&format!("[{six}]"), "db-1")]
    {
        namespace.until_status(&format!("http://{host}:8080/"), "200").await;
        let responses = namespace
            .exec("deploy/client", &format!("for n in $(seq 8); do curl -gsS http://{host}:8080/; done"))
            .await;
        assert_eq!(responses.matches(&format!("\"pod\":\"{pod}\"")).count(), 8, "{host}: {responses}");
    }
    namespace.until_status("http://six/", "200").await;
    let seen = namespace.curl("http://six/").await;
    assert!(
        seen["peer"].as_str().unwrap().contains(':') && seen["headers"].to_string().contains("1.1 sagamesh"),
        "{seen}"
    );
    namespace.delete().await;
}

#[tokio::test]
async fn protocols_that_are_not_http_pass_as_bytes() {
    let namespace = Namespace::injected("bytes").await;
    let tls = "cd /tmp; openssl req -config /dev/null -x509 -newkey ed25519 -nodes -keyout k -out c \
        -subj /CN=x; exec openssl s_server -www -key k -cert c -accept 8080";
    let tls = json!({"command": ["sh", "-c", tls], "args": null, "readinessProbe": {"httpGet": {"scheme": "HTTPS"}}});
    let hidden = json!({"args": ["echo", "--listen=127.0.0.1:8080"], "readinessProbe": null});
    let mail = || json!({"ports": [{"name": "smtp", "port": 25, "targetPort": 2525}]});
    namespace
        .apply(&[
            client(),
            service("mail", "client", mail()),
            workload("tls", 1, tls, json!({"spec": {"terminationGracePeriodSeconds": 1}})),
            // A port that is named as HTTP, though the application speaks TLS on it.
            service("tls", "tls", json!({})),
            workload("hidden", 1, hidden, json!({})),
            service("hidden", "hidden", json!({})),
            postgres(json!({})),
            workload(
                "psql",
                1,
                json!({"image": "localhost/sagamesh-postgres:1", "command": ["sleep", "600"],
                "args": null, "readinessProbe": null}),
                json!({"spec": {"terminationGracePeriodSeconds": 1}}),
            ),
        ])
        .await;
    until("the server speaks first", async || {
        namespace
            .try_exec("deploy/psql", "nc mail 25 -e sh -c 'head -n 1 >&2' 2>&1")
            .await
            .is_ok_and(|output| output.contains("220 ready"))
    })
    .await;
    namespace.until_status("-k https://tls:80/", "200").await;
    namespace.until_status("http://hidden/", "502 upstream-failed").await;

    // From the pod's own address, the query has come through both sidecars.
    let sql = "SELECT inet_client_addr() = inet_server_addr(), length(repeat('x', 3000000)), count(*) \
        FROM generate_series(1, 1000)";
    assert_eq!(
        namespace.exec("deploy/psql", &format!("psql -XAt -h postgres -U postgres -c \"{sql}\"")).await,
        "t|3000000|1000\n"
    );
    let rows = namespace
        .exec(
            "deploy/psql",
            "psql -XAt -h postgres -U postgres -c 'COPY (SELECT generate_series(1, 200000)) TO STDOUT' | wc -l",
        )
        .await;
    assert_eq!(rows.trim(), "200000");

    let cut = "psql -XAt -h postgres -U postgres -c 'SELECT pg_sleep(80)'";
    let forbid = async {
        let sleeping =
            "psql -XAt -h postgres -U postgres -c \"SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'\"";
        until("the query runs", async || namespace.exec("deploy/psql", sleeping).await == "1\n").await;
        namespace.apply(&[policy("postgres", "allow: []")]).await;
    };
    let (open_connection, ()) = tokio::join!(namespace.try_exec("deploy/psql", cut), forbid);
    assert!(open_connection.unwrap_err().contains("connection to server was lost"), "a new `allow` holds for it too");
    namespace.delete().await;
}

#[tokio::test]
async fn an_edited_policy_takes_effect_with_no_restart() {
    let namespace = Namespace::injected("edits").await;
    namespace
        .apply(&[client(), echo("web", 1), service("web", "web", json!({})), policy("web", "timeout: 100ms")])
        .await;
    let before = namespace.sidecars().await;
    namespace.until_status("http://web/sleep/1", "504 timeout").await;
    namespace.apply(&[policy("web", "timeout: 50s, idempotency: {keys: required}")]).await;
    namespace.until_status("http://web/sleep/1", "200").await;
    namespace.until_status("-X POST http://web/", "400 key-missing").await;
    namespace.kubectl("delete circuitpolicy web").await;
    namespace.until_status("-X POST http://web/", "200").await;
    assert_eq!(namespace.sidecars().await, before);
    namespace.delete().await;
}
