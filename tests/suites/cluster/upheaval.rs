//! With the operator killed, away, upgraded or replaced.

mod installs;
mod nodes;
mod outage;
mod stores;
mod waits;

use std::time::Instant;

use futures::future::join_all;
use sagamesh_tests::{
    dev::{phase, policy, saga, tells},
    eventually,
    kubernetes::*,
    until,
};
use serde_json::{Value, json};

use crate::{
    on_call::{User, broken_saga},
    shop::{self, RUNS, SHOP},
};

const CHART: &str = "charts/sagamesh";
const OPERATOR: Namespace = Namespace("sagamesh");
const OPERATORS: &str = "app.kubernetes.io/name=sagamesh-operator";

async fn scale_operator(replicas: usize) {
    OPERATOR.kubectl(&format!("scale deployment sagamesh-operator --replicas={replicas}")).await;
    until("it has scaled", async || operators().await.len() == replicas).await;
}

/// With those that are stopping.
async fn operators() -> Vec<Value> {
    OPERATOR.get(&format!("pods -l {OPERATORS}")).await["items"].as_array().unwrap().clone()
}

async fn the_operator() -> String {
    eventually("there is one operator", async || {
        <[_; 1]>::try_from(operators().await).ok().map(|[pod]| name(&pod).to_owned())
    })
    .await
}

/// Helm does not wait for the pods, and one that is stopping still leaves its store's mark for the next operator to find.
async fn uninstall() {
    sh("helm uninstall sagamesh -n sagamesh --wait").await;
    until("the operator has stopped", async || operators().await.is_empty()).await;
}

/// After a change of stores.
async fn resume() {
    let command = format!("{} resume", sagamesh_tests::binary("sagamesh").display());
    until("it has resumed", async || try_sh(&command).await.is_ok()).await;
}

async fn until_draining(pod: &str) {
    until("it is draining", async || {
        OPERATOR.kubectl(&format!("logs {pod} --tail=20")).await.contains("stopping once")
    })
    .await;
}

/// A step whose call is out until its run's id is released at the [`gate`].
const HELD: &str = "{name: a, kind: pivot, action: {url: 'http://gate/held/${run.id}', timeout: 10m}}";

fn gate() -> String {
    echo("gate", 1) + &service("gate", "gate", json!({}))
}

#[tokio::test]
async fn killing_or_rolling_the_operator_mid_run_loses_no_run_and_repeats_no_charge() {
    shop::add_client().await;
    // The pod that takes its place shows that the operator runs under this level.
    sh("kubectl label --overwrite namespace sagamesh pod-security.kubernetes.io/enforce=restricted").await;
    let gated = Namespace::injected("cut-off").await;
    gated.apply(&[client(), gate(), saga("s", &format!("steps: [{HELD}]"))]).await;
    for way in ["killed", "rolled"] {
        let held = format!("http://sagas.sagamesh/v1/namespaces/cut-off/sagas/s/runs/{way}");
        gated.until_status(&format!("-X PUT {held}"), "202").await;
        until("a call is out", async || gated.curl(&format!("http://gate/arrived/{way}")).await == 1).await;
        // After the operator was away, each sidecar finds it again in its own time, and until then steps are turned back.
        let mut tries = 0;
        until("the shop takes orders", async || {
            tries += 1;
            let id = format!("first-{way}-{tries}");
            let run = shop::check_out(&id, &id, 50).await;
            println!("{id}: {} {}", phase(&run), run["reason"]);
            phase(&run) == "Completed"
        })
        .await;
        let ids = ["a", "b", "c"].map(|id| format!("slow-{way}-{id}"));
        join_all(ids.iter().map(|id| shop::check_out(id, id, 0))).await;
        until("a charge is on its way", async || {
            let (run, charges) = (SHOP.curl(&format!("{RUNS}/{}", ids[2])).await, shop::card(&ids[2]).await.1);
            assert!(charges > 0 || run["endedAt"].is_null(), "{run:#}");
            charges > 0
        })
        .await;
        let operator = the_operator().await;
        if way == "killed" {
            kill(&operator, "sagamesh-operator").await;
        }
        let drain = async {
            if way == "rolled" {
                until_draining(&operator).await;
            }
            gated.curl(&format!("http://gate/release/{way}")).await;
        };
        let delete = format!("delete pod {operator}");
        tokio::join!(OPERATOR.kubectl(&delete), drain);
        gated.until_status(&held, "200").await;
        let run = gated.curl(&format!("-H 'Prefer: wait=50' {held}")).await;
        let (was_cut_off, calls) =
            (tells(&run, "the engine stopped"), gated.curl(&format!("http://gate/arrived/{way}")).await);
        assert_eq!((phase(&run).as_str(), was_cut_off, calls), ("Completed", way == "killed", json!(1)), "{run}");
        for id in &ids {
            SHOP.until_status(&format!("{RUNS}/{id}"), "200").await;
            let run = SHOP.curl(&format!("-H 'Prefer: wait=50' {RUNS}/{id}")).await;
            assert_eq!(
                (phase(&run).as_str(), shop::card(id).await, shop::stock(id).await),
                ("Completed", (7500, 1), json!(98)),
                "{run}"
            );
        }
    }
    operator_is_ready().await;
    sh("kubectl label namespace sagamesh pod-security.kubernetes.io/enforce-").await;
    gated.delete().await;
}

#[tokio::test]
async fn pods_keep_talking_while_the_operator_is_down() {
    let (namespace, unlabelled) =
        tokio::join!(Namespace::injected("outage"), Namespace::labelled("unlabelled", "other=label"));
    let services = [service("web", "web", json!({})), service("new", "client", json!({}))];
    namespace
        .apply(&[
            client(),
            echo("web", 1),
            services.concat(),
            policy("web", "allow: [{namespace: outage}], idempotency: {}, breaker: {}"),
        ])
        .await;
    namespace.until_status("http://web/", "200").await;
    let keyed = "-X POST -H 'Idempotency-Key: k' http://web/";

    let outage = async {
        scale_operator(0).await;
        assert_eq!(namespace.status(keyed).await, "503 ledger-unavailable");
        assert_eq!(namespace.status("http://new/").await, "200", "an unknown destination is passed through");
        unlabelled.apply(&[client()]).await;
        assert!(
            namespace
                .try_kubectl(&format!("run refused --image={TOOLS}"))
                .await
                .unwrap_err()
                .contains("inject.sagamesh.io")
        );
    };
    assert_eq!(kinds(&namespace.under_load(&["web 'GET /'"], outage).await[0]), ["200"]);

    for pod in [namespace.pods("app=client").await, namespace.pods("app=web").await].concat() {
        kill(name(&pod), "sagamesh-sidecar").await;
    }
    // `allow` passes only if both sidecars have come back with their certificates and their configuration.
    namespace.until_status("http://web/", "200").await;
    unlabelled.until_status("http://web.outage/", "403 forbidden").await;

    scale_operator(1).await;
    namespace.until_status(keyed, "200").await;
    operator_is_ready().await;
    tokio::join!(namespace.delete(), unlabelled.delete());
}

#[tokio::test]
async fn an_upgrade_adds_a_field_and_an_uninstall_keeps_sagas_and_runs() {
    let namespace = Namespace::injected("upgrades").await;
    let older = tempfile::tempdir().unwrap();
    let older = older.path().display().to_string();
    sh(&format!("cp -r {CHART}/. {older}; sed -i 's/ stuckAfter:/ somethingElse:/' {older}/templates/crd-sagas.yaml"))
        .await;
    helm(&older, "").await;
    let waits = saga("waits", "{stuckAfter: 1h, steps: [{name: w, await: {signal: go}}]}");
    until("the field is unknown", async || {
        namespace.try_apply(&waits).await.is_err_and(|refusal| refusal.contains("stuckAfter"))
    })
    .await;

    helm(CHART, "").await;
    until("the field is known", async || namespace.try_apply(&waits).await.is_ok()).await;
    namespace.apply(&[client()]).await;
    let run = "http://sagas.sagamesh/v1/namespaces/upgrades/sagas/waits/runs/1";
    namespace.until_status(&format!("-X PUT {run}"), "202").await;

    uninstall().await;
    assert_eq!(namespace.get("saga waits").await["spec"]["stuckAfter"], "1h");
    OPERATOR.get("pvc store-sagamesh-operator-0").await;
    helm(CHART, "").await;
    namespace.until_status(&format!("-X POST {run}/signals/go"), "202").await;
    assert_eq!(namespace.curl(&format!("-H 'Prefer: wait=50' {run}")).await["phase"], "Completed");
    namespace.delete().await;
}

#[tokio::test]
async fn two_replicas_on_postgres_take_over_from_each_other() {
    let namespace = Namespace::injected("replicas").await;
    let steps = format!("steps: [{HELD}, {{name: b, kind: retriable, action: {{url: 'http://web/'}}}}]");
    let policy = policy("web", "idempotency: {}, retry: {}");
    let pem = sh("openssl req -x509 -newkey rsa:2048 -nodes -keyout - -subj /CN=postgres 2>/dev/null").await;
    let url = "postgres://postgres@postgres.replicas/postgres\
        ?sslcert=/etc/postgres-client/tls.crt&sslkey=/etc/postgres-client/tls.key";
    namespace
        .apply(&[
            postgres_with_tls(&pem, without_sidecar()),
            client(),
            echo("web", 2),
            service("web", "web", json!({})),
            policy,
            gate(),
            saga("s", &steps),
            broken_saga(),
        ])
        .await;
    OPERATOR
        .apply(&[document(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "store"},
        "stringData": {"url": url, "ca.crt": pem, "tls.crt": pem, "tls.key": pem}}))])
        .await;
    let values = ["urlFrom.name", "caFrom.name", "clientSecret"].map(|value| format!("store.postgres.{value}=store"));
    helm(CHART, &format!("--set {}", values.join(","))).await;
    let pair = async || {
        Some(OPERATOR.pods(OPERATORS).await).filter(|pods| {
            pods.len() == 2 && pods.iter().all(|pod| pod["status"]["containerStatuses"][0]["ready"] == true)
        })
    };
    let replicas = eventually("there are two replicas", pair).await;
    namespace.until_status("-X POST -H 'Idempotency-Key: first' http://web/", "200").await;
    // Each of their requests goes to either replica.
    let user = User::with_token(&namespace).await;
    user.bind(&namespace, "sagamesh-operate-runs").await;
    user.run_once_allowed("sagamesh runs").await;
    user.repair_on_the_pages(&namespace).await;

    let runs = "http://localhost:7400/v1/namespaces/replicas/sagas/s/runs";
    let failovers = async {
        for victim in &replicas {
            let others = eventually("there are two replicas", pair).await;
            let (victim, survivor) =
                (name(victim), others.iter().map(name).find(|other| *other != name(victim)).unwrap());
            // A run belongs to the replica that took its start.
            OPERATOR
                .exec(victim, &format!("wget -qO- --post-data '' --header 'Idempotency-Key: {victim}' {runs}"))
                .await;
            until("its call is out", async || namespace.curl(&format!("http://gate/arrived/{victim}")).await == 1)
                .await;
            kill(victim, "sagamesh-operator").await;
            let killed = Instant::now();
            namespace.curl(&format!("http://gate/release/{victim}")).await;
            OPERATOR.kubectl(&format!("delete pod {victim} --wait=false")).await;
            let ended = OPERATOR.exec(survivor, &format!("wget -qO- --header 'Prefer: wait=80' {runs}/{victim}")).await;
            let (ended, took): (Value, _) = (serde_json::from_str(&ended).unwrap(), killed.elapsed());
            println!("the killed replica's run completed after {took:.1?}");
            assert!(phase(&ended) == "Completed" && tells(&ended, "the ledger replayed"), "{ended}");
            assert_eq!(namespace.curl(&format!("http://gate/arrived/{victim}")).await, 1);
        }
    };
    let outcomes = namespace.under_load(&["web 'POST /' --key unique"], failovers).await.remove(0);
    println!("keyed calls meanwhile: {outcomes}");
    assert_eq!(kinds(&outcomes), ["200"]);
    helm(CHART, "").await;
    // The next test must find the last mark of PostgreSQL before it resumes.
    the_operator().await;
    namespace.delete().await;
}

/// Installs anew with this Secret of roots, or else with a new chain of trust.
async fn reinstall(secret: Option<Value>, settings: &str) {
    scale_operator(0).await;
    OPERATOR.kubectl("delete secret sagamesh-operator").await;
    uninstall().await;
    if let Some(secret) = secret {
        OPERATOR.replace(&document(secret)).await;
    }
    helm(CHART, settings).await;
}

#[tokio::test]
async fn certificates_and_roots_with_short_lifetimes_are_renewed_under_load_and_survive_a_reboot() {
    let trusted_by_the_shop = OPERATOR.get("secret sagamesh-operator").await;
    reinstall(None, "--set certificates.lifetime=10s,certificates.rootLifetime=50s").await;
    let namespace = Namespace::injected("rotation").await;
    // On a port that is not HTTP, each call makes a new handshake.
    let mail = service("mail", "web", json!({"ports": [{"name": "raw", "port": 80, "targetPort": "app"}]}));
    namespace
        .apply(&[
            client(),
            echo("web", 1),
            mail,
            service("web", "web", json!({})),
            policy("web", "idempotency: {}, allow: [{namespace: rotation}]"),
        ])
        .await;
    namespace.until_status("http://mail/", "200").await;
    let containers = namespace.sidecars().await;

    let roots = async || {
        let bundle = sh("kubectl get mutatingwebhookconfiguration sagamesh-operator -o \
            jsonpath='{.webhooks[0].clientConfig.caBundle}' | base64 -d")
        .await;
        bundle.split_inclusive("-----END CERTIFICATE-----\n").map(String::from).collect::<Vec<_>>()
    };
    let known_at_first = roots().await;
    let rotation = until("every root that the pods were given has expired", async || {
        roots().await.iter().all(|root| !known_at_first.contains(root))
    });
    for outcomes in
        namespace.under_load(&["mail 'GET /' --clients 1", "web 'POST /' --key unique --clients 1"], rotation).await
    {
        assert_eq!(kinds(&outcomes), ["200"], "{outcomes}");
    }
    assert_eq!(namespace.sidecars().await, containers);

    OPERATOR.kubectl(&format!("delete pod -l {OPERATORS}")).await;
    namespace.until_status("-X POST -H 'Idempotency-Key: last' http://web/", "200").await;
    operator_is_ready().await;
    namespace.apply(&[echo("newcomer", 1)]).await;
    assert_eq!(namespace.status_from("deploy/newcomer", "http://web/").await, "200");

    // A reboot empties the memory in which a sidecar keeps what it has learned. The roots are not to change meanwhile.
    helm(CHART, "").await;
    let lasting = "tac | sed -n '1,/BEGIN/p' | tac | openssl x509 -checkend 3600";
    let saved = format!(
        "kubectl -n rotation exec deploy/client -c sagamesh -- cat /var/run/sagamesh/disk/roots.pem | {lasting}"
    );
    until("the client knows a root that lasts", async || try_sh(&saved).await.is_ok()).await;
    let (pod, before) = (name(&namespace.pods("app=client").await[0]).to_owned(), namespace.sidecars().await);
    worker("power-off").await;
    worker("power-on").await;
    until("the pod is back", async || namespace.try_exec(&pod, "curl -sf http://web/").await.is_ok()).await;
    assert_ne!(namespace.sidecars().await, before);
    namespace.delete().await;
    reinstall(Some(trusted_by_the_shop), "").await;
}
