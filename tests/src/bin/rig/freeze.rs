//! Freezes what this version stores and sends, for `tests/suites/local/released.rs` to hold later versions to.

mod frames;

use std::{fs, net::SocketAddr, path::PathBuf, sync::Arc};

use sagamesh_tests::{
    client::Call,
    dev::{Dev, dev, states, tells},
    mock::{Mock, hang_up, reply, silence},
    nats::Nats,
    private_address, repository,
    store::TestStore,
    until,
};
use serde_json::json;

#[derive(clap::Args)]
pub struct Options {
    /// A new directory under tests/fixtures.
    directory: PathBuf,
}

/// Valid in 0.1.0 only.
const OUTDATED: &str = "---
apiVersion: sagamesh.io/v1alpha1
kind: Saga
metadata: {name: outdated}
spec:
  steps:
    - {name: first, await: {signal: go}}
    - {name: second, await: {signal: go}}
    - {name: pay, kind: pivot, action: {url: 'http://svc/pay', body: '${input.amount / 2}'}}
";

pub async fn run(Options { directory }: Options) {
    fs::create_dir(&directory).unwrap();
    fs::write(directory.join("frames.json"), frames::all()).unwrap();
    for kind in ["sqlite", "postgres"] {
        let store = Arc::new(TestStore::of_kind(kind).await);
        fill(&store).await;
        if let TestStore::Postgres(postgres) = &*store {
            let dump = postgres.run("pg_dump", &["--no-owner", "--inserts"]).await;
            // Only the psql of the same release knows these lines.
            let statements = dump.lines().filter(|line| !line.starts_with(['\\', '-']) && !line.is_empty());
            fs::write(directory.join("store.sql"), Vec::from_iter(statements).join("\n") + "\n").unwrap();
        } else {
            store.sql(&format!("VACUUM INTO '{}'", directory.join("store.db").display())).await;
        }
    }
}

async fn fill(store: &Arc<TestStore>) {
    let (nats, svc) = (Nats::start(&[]).await, Mock::start().await);
    let gateway = SocketAddr::new(private_address(), 8000);
    let manifests = fs::read_to_string(repository().join("tests/fixtures/manifests.yaml")).unwrap() + OUTDATED;
    let setup = dev(manifests).store(store).service("svc", &svc).at("later", (private_address(), 8080).into());
    let setup = setup.argument(format!("--nats={}", nats.url())).argument(format!("--gateway=front={gateway}"));
    let mut dev = setup.start().await;
    events(&dev, &nats, &svc).await;
    keys(&dev, gateway, &svc).await;
    runs(&dev, &svc).await;
    dev.process.stop("KILL").await;
}

async fn runs(dev: &Dev, svc: &Mock) {
    let begin = async |id: &str, lock: &str, further: &str| {
        svc.on(&format!("POST /charge/{id}"), [reply(201).body(json!({"id": format!("ch-{id}")}))]);
        dev.begin(&format!("order/{id}"), format!(r#"{{"lock": "{lock}", "amount": 19.90{further}}}"#)).await;
    };
    for id in ["compensated", "refund-refused", "refunding"] {
        svc.on(&format!("POST /ship/{id}"), [reply(402)]);
    }
    svc.on("POST /refund/ch-refund-refused", [reply(409)]).on("POST /refund/ch-refunding", [reply(429)]);
    svc.on("POST /ship/unknown", [reply(500)]).on("POST /ship/abandoned", [reply(500)]);
    svc.on("POST /mail/mailing", [reply(429)]).on("POST /hold", [reply(504)]).on("POST /ship/cut-off", [silence()]);
    for id in ["completed", "compensated", "refund-refused", "unknown", "abandoned"] {
        begin(id, id, "").await;
        dev.when(&format!("order/{id}"), |run| tells(run, "released its locks") || !run["stuck"].is_null()).await;
    }
    dev.post("order/abandoned", "abandon", json!({"note": "given up"})).await;
    begin("awaiting", "shared", r#", "review": true"#).await;
    dev.when("order/awaiting", |run| states(run)[1] == "Awaiting").await;
    begin("queued", "shared", "").await;
    dev.begin("outdated/1", json!({"amount": 7})).await;
    dev.run("hold/unconfirmed", "{}").await;
    for (id, line) in [("refunding", "refund/ch-refunding"), ("mailing", "mail/mailing")] {
        begin(id, id, "").await;
        svc.gets(&format!("POST /{line}"), 2).await;
    }
    begin("cut-off", "cut-off", "").await;
    svc.gets("POST /ship/cut-off", 1).await;
}

async fn keys(dev: &Dev, gateway: SocketAddr, svc: &Mock) {
    svc.on("POST /done", [reply(201).body("receipt")]).on("POST /failed", [reply(500)]).on("POST /died", [hang_up()]);
    for key in ["done", "failed", "died"] {
        let call = dev.call("svc", &format!("POST /{key}")).key(key).header("authorization", "Bearer one");
        call.header("x-user", "one").body("10").send().await;
    }
    Call::new(gateway, "shop.example", "POST /done").key("public").body("10").send().await;
    for line in ["POST /keyed", "PUT /unkeyed"] {
        dev.call("later", line).key("k").header("authorization", "Bearer one").body("10").send().await;
    }
}

async fn events(dev: &Dev, nats: &Nats, svc: &Mock) {
    let event = |id: &str, kind: &str| json!({"specversion": "1.0", "source": "test", "id": id, "type": kind, "partitionkey": "k", "data": {"order": "1"}});
    svc.on("POST /events/held", [reply(422)]);
    for id in ["delivered", "held", "behind"] {
        nats.publish("news", event(id, "News")).await;
    }
    nats.publish("orders", event("placed", "Placed")).await;
    dev.stuck("subscription:sub/held@test").await;
    until("both cursors are saved", async || {
        let places = dev.store.sql("SELECT place FROM cursors").await.concat();
        places.contains(r#"{"After":[3,"#) && places.contains(r#"{"After":[1,"#)
    })
    .await;
}
