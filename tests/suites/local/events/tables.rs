//! Outbox tables as databases really have them.

use sagamesh_tests::{
    outbox,
    postgres::{Postgres, unprivileged},
    process::Process,
};
use tokio_postgres::{NoTls, SimpleQueryMessage};

use super::{
    relay::{Scene, insert, manifests, scene},
    *,
};

async fn trouble(dev: &Dev, reason: &str, words: &str) {
    until(words, async || flow(dev, "default", "out", reason).await["trouble"]["message"].to_string().contains(words))
        .await;
}

#[tokio::test]
async fn row_level_security_that_could_hide_rows_is_an_error_also_when_it_comes_later() {
    let Scene { dev, svc, database, postgres, .. } = &mut scene().await;
    database.batch_execute("CREATE ROLE relay LOGIN; GRANT ALL ON outbox TO relay").await.unwrap();
    dev.edit(
        &manifests(postgres, &outbox::spec()).replace("postgres@", "relay@").replace("{name: out}", "{name: its}"),
    )
    .await;
    flow(dev, "default", "its", "Ready").await;
    let tenants = "ALTER TABLE outbox ENABLE ROW LEVEL SECURITY;
        CREATE POLICY tenant ON outbox USING (aggregateid = current_setting('app.tenant', true))";
    database.batch_execute(tenants).await.unwrap();
    insert(database, "a", "1").await;
    assert!(flow(dev, "default", "its", "RowsHidden").await.to_string().contains("row-level security"));
    database.batch_execute("CREATE POLICY relay ON outbox TO relay USING (true)").await.unwrap();
    svc.gets("POST /events", 1).await;
    flow(dev, "default", "its", "Ready").await;
    let reads_only = "DROP POLICY relay ON outbox; CREATE POLICY relay ON outbox FOR SELECT TO relay USING (true)";
    database.batch_execute(reads_only).await.unwrap();
    flow(dev, "default", "its", "RowsHidden").await;
}

#[tokio::test]
async fn the_manuals_table_keeps_the_order_of_commits_where_the_event_is_inserted_first() {
    let Scene { svc, nats, database, postgres, .. } = &mut scene().await;
    database.batch_execute("CREATE TABLE accounts AS SELECT 0 AS balance").await.unwrap();
    // So that the relay finds both rows at once.
    nats.server.stop("KILL").await;
    let (mut one, mut other) = (outbox::connect(postgres).await, outbox::connect(postgres).await);
    let (slow, quick) = (one.transaction().await.unwrap(), other.transaction().await.unwrap());
    insert(&slow, "a", "1").await;
    insert(&quick, "a", "2").await;
    for (transaction, balance) in [(quick, 2), (slow, 1)] {
        transaction.execute("UPDATE accounts SET balance = $1", &[&balance]).await.unwrap();
        transaction.commit().await.unwrap();
    }
    nats.start_again().await;
    svc.gets("POST /events", 2).await;
    assert_eq!(bodies(svc), ["2", "1"]);
}

#[tokio::test]
async fn the_manuals_trigger_refuses_a_row_that_it_cannot_renumber() {
    let (_postgres, database) = outbox::database().await;
    let inserts_only =
        "CREATE ROLE writer; GRANT ALL ON outbox TO writer; ALTER TABLE outbox ENABLE ROW LEVEL SECURITY;
        CREATE POLICY writer ON outbox FOR INSERT WITH CHECK (true); SET ROLE writer";
    database.batch_execute(inserts_only).await.unwrap();
    let refusal =
        database.batch_execute("INSERT INTO outbox (type, aggregateid) VALUES ('Told', 'a')").await.unwrap_err();
    assert!(refusal.as_db_error().unwrap().message().contains("cannot renumber"), "{refusal:?}");
}

#[tokio::test]
async fn a_column_that_keeps_no_order_is_refused_and_a_missing_index_is_named() {
    let Scene { dev, database, postgres, .. } = &mut scene().await;
    assert!(flow(dev, "default", "out", "Ready").await["missingIndexes"].is_null());
    database.batch_execute("DROP INDEX outbox_seq_idx, outbox_sent_at_idx").await.unwrap();
    let missing = async || flow(dev, "default", "out", "Ready").await["missingIndexes"].as_array().cloned();
    let statements = eventually("both are missed", async || missing().await.filter(|all| all.len() == 2)).await;
    assert!(dev.cli(&["events"]).await.unwrap().contains("Ready, but slow until: CREATE INDEX"));
    for statement in statements {
        database.batch_execute(statement.as_str().unwrap()).await.unwrap();
    }
    until("none is missed", async || missing().await.is_none()).await;

    let columns = "ALTER TABLE outbox ADD at timestamptz DEFAULT now(), ADD cached bigint GENERATED ALWAYS AS IDENTITY (CACHE 20)";
    database.batch_execute(columns).await.unwrap();
    for (column, words) in [("at", "must be a number"), ("cached", "CACHE 1")] {
        let mut spec = outbox::spec();
        spec["columns"] = json!({"order": column});
        dev.edit(&manifests(postgres, &spec)).await;
        trouble(dev, "ColumnUnfit", words).await;
    }
}

/// In transaction mode. Clients share two connections to the server.
async fn pgbouncer(postgres: &Postgres) -> (Process, String) {
    let (host, directory) = (postgres.host, &postgres.directory);
    let settings = format!(
        "[databases]\npostgres = host={host} user=postgres\n[pgbouncer]\nlisten_addr = {host}\nunix_socket_dir =\n\
         auth_type = any\npool_mode = transaction\ndefault_pool_size = 2\n"
    );
    std::fs::write(directory.path().join("pgbouncer.ini"), settings).unwrap();
    let mut pooler = Process::spawn(unprivileged("/usr/sbin/pgbouncer", directory).arg("pgbouncer.ini"));
    pooler.says("process up").await;
    (pooler, format!("postgres://postgres@{host}:6432/postgres"))
}

#[tokio::test]
async fn behind_a_transaction_pooler_events_flow_and_nothing_is_left_on_a_session() {
    let ((postgres, database), nats, svc) = (outbox::database().await, Nats::start(&[]).await, Mock::start().await);
    let (_pooler, url) = pgbouncer(&postgres).await;
    let pooled = manifests(&postgres, &outbox::spec()).replace(&postgres.url(), &url);
    let mut dev = on(&nats, pooled.clone()).service("svc", &svc).start().await;
    let left_behind = async |sessions| {
        let (mut all, mut held) = (String::new(), Vec::new());
        for _ in 0..sessions {
            let (application, socket) = tokio_postgres::connect(&url, NoTls).await.unwrap();
            tokio::spawn(socket);
            let look = "BEGIN; SELECT name FROM pg_settings WHERE source = 'session' AND name <> 'application_name'
                UNION ALL SELECT name FROM pg_prepared_statements
                UNION ALL SELECT locktype FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()";
            for message in application.simple_query(look).await.unwrap() {
                all.extend(if let SimpleQueryMessage::Row(row) = &message { row.get(0) } else { None });
            }
            held.push(application);
        }
        for application in held {
            application.batch_execute("COMMIT").await.unwrap();
        }
        all
    };
    for number in 1..=5 {
        insert(&database, "a", &number.to_string()).await;
        svc.gets("POST /events", number).await;
        assert_eq!(left_behind(1).await, "");
    }
    let second = on(&nats, pooled.replace("name: sub", "name: other")).start().await;
    flow(&second, "default", "out", "TableTaken").await;
    drop(second);
    dev.process.stop("KILL").await;
    assert_eq!((left_behind(2).await, bodies(&svc).concat()), ("".into(), "12345".into()));
}

#[tokio::test]
async fn a_partitioned_table_is_relayed_and_an_id_that_is_used_again_is_counted() {
    let Scene { dev, svc, database, postgres, .. } = &mut scene().await;
    let table = "CREATE TABLE parted (id int NOT NULL, seq bigserial, at date NOT NULL, type text DEFAULT 'Told', aggregateid text DEFAULT 'a',
            payload jsonb, sent_at timestamptz, PRIMARY KEY (at, id)) PARTITION BY RANGE (at);
        CREATE TABLE old PARTITION OF parted FOR VALUES FROM (MINVALUE) TO ('2027-01-01');
        CREATE TABLE new PARTITION OF parted DEFAULT;
        INSERT INTO parted (id, at, payload) VALUES (1, '2026-12-31', '1'), (1, '2027-01-01', '2'), (2, '2027-01-01', '3')";
    database.batch_execute(table).await.unwrap();
    let mut spec = outbox::spec();
    spec["postgres"]["table"] = json!("parted");
    dev.edit(&manifests(postgres, &spec)).await;
    svc.gets("POST /events", 2).await;
    let skipped = r#"sagamesh_flow_events_total{flow="default/sub",kind="Subscription",outcome="skipped"}"#;
    assert_eq!((bodies(svc).concat(), dev.metric(skipped).await), ("13".into(), 1.0));
}

#[tokio::test]
async fn a_row_without_a_payload_starts_its_run_in_the_trace_that_wrote_it() {
    let Scene { dev, svc, database, postgres, .. } = &mut scene().await;
    let starts = resource("Subscription", "starter", "{topic: news, start: {saga: s, id: '${event.type}'}}");
    let steps = saga("s", "steps: [{name: a, kind: pivot, action: {url: 'http://svc/step', body: '${input}'}}]");
    dev.edit(&(manifests(postgres, &outbox::spec()) + &starts + &steps)).await;
    let trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let rows = format!(
        "INSERT INTO outbox (type, aggregateid, traceparent) VALUES ('first', 'a', '{trace}'), ('second', 'a', 'junk')"
    );
    database.batch_execute(&rows).await.unwrap();
    for id in ["s/first", "s/second"] {
        assert_eq!(phase(&dev.ended(id).await), "Completed");
    }
    svc.gets("POST /events", 2).await;
    for line in ["POST /step", "POST /events"] {
        let traces =
            Vec::from_iter(svc.all(line).into_iter().filter_map(|seen| seen.headers.get("traceparent").cloned()));
        assert_eq!(traces, [trace], "{line}");
    }
    assert_eq!(svc.all("POST /step")[0].body, "{}");
}
