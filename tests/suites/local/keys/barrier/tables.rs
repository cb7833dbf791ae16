//! The tables that people make.

use super::*;

#[tokio::test]
async fn a_table_that_could_give_a_wrong_answer_is_refused_with_the_cause() {
    let service = Service::start().await;
    let columns = "token text PRIMARY KEY, response jsonb, created_at timestamptz DEFAULT now()";
    service
        .postgres
        .sql(&format!(
            "CREATE UNLOGGED TABLE unlogged ({columns}); CREATE VIEW seen AS SELECT * FROM sagamesh_barrier;
             CREATE TABLE keyless (token text, response jsonb, created_at timestamptz);
             CREATE TABLE demanding ({columns}, tenant text NOT NULL);
             CREATE TABLE hidden ({columns}); ALTER TABLE hidden ENABLE ROW LEVEL SECURITY; CREATE TABLE locked ({columns});
             CREATE USER app; GRANT ALL ON unlogged, seen, keyless, demanding, hidden TO app"
        ))
        .await;
    let url = service.postgres.url().replace("postgres@", "app@");
    let mut dev = service.setup("").start().await;
    for (table, cause) in [
        ("absent", "there is no table absent"),
        ("unlogged", "unlogged must be an ordinary table"),
        ("seen", "seen must be an ordinary table"),
        ("keyless", "no unique or exclusion constraint"),
        ("demanding", "tenant"),
        ("hidden", "row-level security could hide rows of hidden"),
        ("locked", "permission denied for table locked"),
    ] {
        dev.write(&manifests(&url, &format!("table: {table}"), ""), cause).await;
    }
    let (standby, _relay) = service.postgres.standby().await;
    dev.write(&manifests(&standby.url(), "", ""), "read-only transaction").await;
}

#[tokio::test]
async fn its_name_stays_text_and_its_columns_may_have_other_types() {
    let service = Service::start().await;
    let table = r#""Pay"."b'; DROP TABLE books; --""#;
    let columns = "token uuid PRIMARY KEY, response json, status int NOT NULL, created_at timestamp DEFAULT now()";
    service.postgres.sql(&format!(r#"CREATE SCHEMA "Pay"; CREATE TABLE {table} ({columns})"#)).await;
    let manifests = manifests(&service.postgres.url(), r#"table: "Pay.b'; DROP TABLE books; --""#, "");
    let dev = dev(manifests).service("pay", &service.mock).start().await;
    service.die(&dev, "k").await;
    service.postgres.sql(&format!("INSERT INTO {table} VALUES ('{}', NULL, 204)", service.token(1).await)).await;
    assert_eq!((settled(&dev, "k").await.as_str(), service.charges().await), ("204 replayed", 0));
}

#[tokio::test]
async fn old_rows_are_deleted_and_tombstones_are_not() {
    let service = Service::start().await;
    let rows = "INSERT INTO sagamesh_barrier (token, created_at)
        SELECT '01000000-0000-7000-8000-' || lpad(n::text, 12, '0'), now() - interval '8 days' FROM generate_series(1, 2500) n
        UNION ALL VALUES ('01000000-tombstone', timestamptz 'infinity'), ('01000000-young', now() - interval '6 days'),
            ('ffffffff-young-by-our-clock', now() - interval '8 days')";
    service.postgres.sql(rows).await;
    let _dev = service.setup("").start().await;
    let left = async || {
        service.postgres.sql("SELECT token FROM sagamesh_barrier WHERE token > '01' ORDER BY token LIMIT 4").await
    };
    until("only three are left", async || {
        left().await == "01000000-tombstone\n01000000-young\nffffffff-young-by-our-clock"
    })
    .await;
}

#[tokio::test]
async fn one_that_is_younger_than_a_doubt_does_not_settle_it() {
    let service = Service::start().await;
    let dev = service.setup("").start().await;
    reaches(&dev, UNAVAILABLE, 0.0).await;
    service.die(&dev, "k").await;
    service.commit(1, None).await;
    // As if it were emptied a minute from now, and then found again.
    let later =
        "UPDATE sagamesh_barrier SET response = jsonb_build_object('since', (response ->> 'since')::bigint + 60)";
    service.postgres.sql(&format!("DELETE FROM sagamesh_barrier WHERE isfinite(created_at); {later}")).await;
    assert_eq!((settled(&dev, "k").await.as_str(), service.mock.count(CHARGE)), ("502 outcome-unknown", 1));
}
