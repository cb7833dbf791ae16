//! From the table to the broker.

use sagamesh_tests::{
    outbox::{self, INSERT},
    postgres::Postgres,
};
use tokio_postgres::{Client, GenericClient};

use super::*;

pub struct Scene {
    pub dev: Dev,
    pub svc: Mock,
    pub nats: Nats,
    pub database: Client,
    pub postgres: Postgres,
}

pub fn manifests(postgres: &Postgres, spec: &Value) -> String {
    secret("db", &postgres.url()) + &resource("Outbox", "out", &spec.to_string()) + &subscription("")
}

pub async fn scene() -> Scene {
    let ((postgres, database), nats, svc) = (outbox::database().await, Nats::start(&[]).await, Mock::start().await);
    let dev = on(&nats, manifests(&postgres, &outbox::spec())).service("svc", &svc).start().await;
    flow(&dev, "default", "out", "Ready").await;
    Scene { dev, svc, nats, database, postgres }
}

pub async fn insert(database: &impl GenericClient, key: &str, data: &str) {
    database.execute(INSERT, &[&"Told", &key, &data]).await.unwrap();
}

#[tokio::test]
async fn a_row_arrives_as_a_cloud_event_with_its_text_and_numbers_intact() {
    let Scene { svc, database, .. } = &scene().await;
    insert(database, "a b\r\nX: é", r#"{"cents": 12345678901234567890.10}"#).await;
    svc.gets("POST /events", 1).await;
    let (seen, id) = (&svc.seen()[0], database.query_one("SELECT id::text FROM outbox", &[]).await.unwrap());
    assert!(seen.body.contains("12345678901234567890.10"), "{seen:?}");
    let headers = ["ce-specversion", "ce-id", "ce-source", "ce-type", "ce-partitionkey", "content-type"]
        .map(|name| &seen.headers[name]);
    assert_eq!(
        headers,
        ["1.0", id.get(0), "default/outboxes/out", "Told", "a%20b%0D%0AX:%20%C3%A9", "application/json"]
    );
}

#[tokio::test]
async fn rows_that_commit_out_of_order_are_all_delivered_and_one_rolled_back_is_not() {
    let Scene { svc, database, postgres, .. } = &scene().await;
    let (mut slow, mut failing) = (outbox::connect(postgres).await, outbox::connect(postgres).await);
    let (slow, failing) = (slow.transaction().await.unwrap(), failing.transaction().await.unwrap());
    insert(&slow, "a", "1").await;
    insert(&failing, "b", "2").await;
    insert(database, "c", "3").await;
    svc.gets("POST /events", 1).await;
    failing.rollback().await.unwrap();
    slow.commit().await.unwrap();
    svc.gets("POST /events", 2).await;
    assert_eq!(bodies(svc), ["3", "1"]);
}

#[tokio::test]
async fn a_relay_that_dies_between_publishing_and_marking_publishes_twice_and_the_consumer_acts_once() {
    let mut scene = scene().await;
    let Scene { dev, svc, nats, database, .. } = &mut scene;
    nats.forget_repeats("news").await;
    let refuse = "ALTER TABLE outbox ADD CONSTRAINT unmarked CHECK (sent_at IS NULL)";
    database.batch_execute(refuse).await.unwrap();
    insert(database, "a", "1").await;
    // The sidecar dies with `dev`, and must not be in the middle of the delivery.
    let delivered =
        async || dev.api("GET subscription:sub/runs?phase=Completed").send().await.json()["items"] != json!([]);
    until("it has been delivered", delivered).await;
    dev.restart("KILL").await;
    until("it has been published twice", async || nats.count("news").await >= 2).await;
    database.batch_execute("ALTER TABLE outbox DROP CONSTRAINT unmarked").await.unwrap();
    insert(database, "a", "2").await;
    svc.gets("POST /events", 2).await;
    assert_eq!(bodies(svc), ["1", "2"]);
}

#[tokio::test]
async fn rows_wait_for_a_broker_that_is_down_and_then_keep_their_order_and_are_cleaned_up() {
    let mut scene = scene().await;
    let Scene { dev, svc, nats, database, postgres } = &mut scene;
    nats.server.stop("KILL").await;
    let rows = "INSERT INTO outbox (type, aggregateid, payload) SELECT 'Told', 'a', to_jsonb(n) FROM generate_series(1, 120) n";
    database.batch_execute(rows).await.unwrap();
    until("the backlog shows", async || flow(dev, "default", "out", "BrokerUnavailable").await["backlog"] == 120).await;
    assert_eq!(dev.metric(r#"sagamesh_flow_backlog_events{flow="default/out""#).await, 120.0);
    nats.start_again().await;
    svc.gets("POST /events", 120).await;
    assert_eq!(bodies(svc), Vec::from_iter((1..=120).map(|number| number.to_string())));

    assert_eq!(outbox::count(database, "true").await, 120);
    let mut brief = outbox::spec();
    brief["retention"] = json!("1ms");
    dev.edit(&manifests(postgres, &brief)).await;
    until("the rows are gone", async || outbox::count(database, "true").await == 0).await;
}

#[tokio::test]
async fn a_row_that_is_too_large_holds_its_own_key_until_it_is_mended() {
    let Scene { dev, svc, database, .. } = &scene().await;
    insert(database, "a", &json!("x".repeat(1 << 20)).to_string()).await;
    insert(database, "a", "2").await;
    insert(database, "b", "3").await;
    svc.gets("POST /events", 1).await;
    let status = flow(dev, "default", "out", "RowRefused").await;
    assert!(status["trouble"]["message"].as_str().unwrap().contains("over the limit"), "{status}");
    database.batch_execute("UPDATE outbox SET payload = '1' WHERE length(payload::text) > 9").await.unwrap();
    svc.gets("POST /events", 3).await;
    assert_eq!(bodies(svc), ["3", "1", "2"]);
}

#[tokio::test]
async fn a_clean_up_that_fails_holds_nothing_up() {
    let Scene { dev, svc, database, .. } = &mut scene().await;
    let pinned = "INSERT INTO outbox (type, sent_at) VALUES ('Old', now() - interval '1 day');
        CREATE TABLE pins AS SELECT id FROM outbox; ALTER TABLE pins ADD FOREIGN KEY (id) REFERENCES outbox";
    database.batch_execute(pinned).await.unwrap();
    dev.process.says("cannot delete sent rows").await;
    insert(database, "a", "1").await;
    svc.gets("POST /events", 1).await;
    assert_eq!(bodies(svc), ["1"]);
}

#[tokio::test]
async fn the_status_names_what_is_missing_and_odd_names_stay_names() {
    let mut scene = scene().await;
    let Scene { dev, svc, database, postgres, .. } = &mut scene;
    let odd = r#"CREATE SCHEMA "Odd"; CREATE TABLE "Odd"."a""; DROP TABLE outbox; --" ("Id" serial PRIMARY KEY, "select" text,
        aggregateid int, payload text, sent_at timestamp, born timestamp DEFAULT now());
        INSERT INTO "Odd"."a""; DROP TABLE outbox; --" ("select", aggregateid, payload) SELECT 'Told', 7, 'text ' || n FROM generate_series(1, 11) n"#;
    database.batch_execute(odd).await.unwrap();
    let table = r#"Odd.a"; DROP TABLE outbox; --"#;
    let spec = |table: &str, change: Value| {
        let mut spec = json!({"postgres": {"table": table}, "columns": {"id": "Id", "order": "Id", "type": "select"}});
        for change in [outbox::spec(), json!({"columns": change})] {
            json_patch::merge(&mut spec, &change);
        }
        manifests(postgres, &spec)
    };
    let with_query = |query| spec(table, json!({})).replace(&postgres.url(), &format!("{}?{query}", postgres.url()));
    let mut with_ca = outbox::spec();
    with_ca["postgres"]["caFrom"] = json!({"name": "db", "key": "url"});
    for (manifests, reason, words) in [
        (spec("missing", json!({})), "TableNotFound", "no table \"missing\""),
        (spec(table, json!({"data": "body"})), "ColumnUnfit", "does not exist (columns.data)"),
        (
            spec(table, json!({})).replace(&postgres.host.to_string(), "db.example.org"),
            "DatabaseUnavailable",
            "egress.allow",
        ),
        (spec(table, json!({"id": "aggregateid"})), "ColumnUnfit", "must be a primary key"),
        (spec(table, json!({})).replace("postgres://", "mysql://"), "SecretUnfit", "must be like postgres://"),
        (with_query("gssencmode=require"), "SecretUnfit", "gssencmode"),
        (with_query("sslcert=a&sslkey=b"), "SecretUnfit", "cannot use sslcert"),
        (manifests(postgres, &with_ca), "DatabaseUnavailable", "does not support TLS"),
        (spec(table, json!({"sentAt": "born"})), "ColumnUnfit", "with no default"),
    ] {
        dev.edit(&manifests).await;
        until(words, async || {
            flow(dev, "default", "out", reason).await["trouble"]["message"].as_str().unwrap().contains(words)
        })
        .await;
    }
    dev.edit(&spec(table, json!({}))).await;
    svc.gets("POST /events", 11).await;
    assert_eq!(bodies(svc), Vec::from_iter((1..=11).map(|number| format!("text {number}"))));
    assert_eq!(outbox::count(database, "true").await, 0);
}

#[tokio::test]
async fn a_second_relay_waits_until_the_first_is_gone() {
    let mut scene = scene().await;
    let Scene { dev, nats, database, postgres, .. } = &mut scene;
    let second = on(nats, manifests(postgres, &outbox::spec())).start().await;
    flow(&second, "default", "out", "TableTaken").await;
    dev.process.stop("KILL").await;
    insert(database, "a", "1").await;
    until("the second has published it", async || nats.count("news").await == 1).await;
}
