//! Whether a service keeps its side of its barrier.

use axum::{Json, extract::State, http::HeaderMap};
use sagamesh_tests::{
    barrier::{self, INSERT},
    dev::{policy, secret},
    outbox::connect,
    postgres::Postgres,
};
use serde_json::json;

use super::*;

/// Drills a charge and its refund against a service, and `check` is the drill's own.
async fn drill(url: &str, service: Router, check: &str) -> Result<String, String> {
    let listener = tokio::net::TcpListener::bind((private_address(), 8080)).await.unwrap();
    let (address, file) = (listener.local_addr().unwrap(), tempfile::NamedTempFile::with_suffix(".yaml").unwrap());
    tokio::spawn(checkout_services::serve(listener, service));
    let charge = "{name: charge, action: {url: 'http://pay/charges', body: {order: '${run.id}', card: '${run.id}', amount: 100}},
        probe: {url: 'http://pay/charges/by-order/${run.id}'}, compensate: {url: 'http://pay/charges/${steps.charge.body.id}/refund', idempotent: false}}";
    let barrier = format!("idempotency: {}", barrier::sections()["idempotency"]);
    std::fs::write(&file, saga("s", &format!("steps: [{charge}]")) + &policy("pay", &barrier) + &secret("books", url))
        .unwrap();
    let mut drill = command(binary("sagamesh"));
    drill.args(["drill", "--timeout=2s", &format!("--service=pay={address}"), "--check", check, "-f"]).arg(file.path());
    attempt(drill.env("PAY", address.to_string()), "").await
}

/// Runs this statement in place of the barrier's INSERT.
async fn careless(postgres: &Postgres, statement: String) -> Router {
    let serve = async move |State(client): State<Arc<tokio_postgres::Client>>, headers: HeaderMap| {
        if let Some(token) = headers.get("sagamesh-barrier") {
            client.execute(&statement, &[&token.to_str().unwrap(), &r#"{"id": "1"}"#]).await.unwrap();
        }
        Json(json!({"id": "1"}))
    };
    Router::new().fallback(serve).with_state(connect(postgres).await.into())
}

#[tokio::test]
async fn the_payments_of_the_checkout_example_keeps_it() {
    let postgres = Postgres::start().await;
    let payments = checkout_services::payments_with_database(postgres.url()).await;
    let check = r#"[ $SAGAMESH_PHASE = Completed ] && left=9900 || left=10000
        curl -sS --noproxy '*' $PAY/cards/$SAGAMESH_RUN_ID | grep "\"balance\":$left,""#;
    let report = drill(&postgres.url(), payments, check).await.unwrap();
    assert_eq!(rows(&report, "not tried"), ["charge probe-before", "charge probe-after"], "{report}");
    assert!(rows(&report, "Completed").contains(&"charge fenced".into()) && !report.contains("ok, but"), "{report}");
    assert!(rows(&report, "Compensated").contains(&"charge undo-fenced".into()), "{report}");
}

#[tokio::test]
async fn it_catches_an_insert_that_is_forgotten_or_passes_over_a_conflict_or_lacks_the_response() {
    let postgres = barrier::database().await;
    for (statement, row, cause) in [
        ("SELECT $1::text, $2::text".into(), "- none", "pay does not keep its barrier"),
        (INSERT.replace("$2::text", "nullif($2::text, $2::text)"), "charge lost-and-undone", "it needs a person"),
        (format!("{INSERT} ON CONFLICT DO NOTHING"), "charge fenced", "a delivery that its barrier had ruled out"),
    ] {
        let report = drill(&postgres.url(), careless(&postgres, statement).await, "true").await.unwrap_err();
        assert!(rows(&report, cause).contains(&row.into()), "{report}");
    }
}

#[tokio::test]
async fn it_says_so_when_it_cannot_reach_the_barrier() {
    let url = format!("postgres://postgres@{}/postgres", private_address());
    let refusal = drill(&url, Router::new(), "true").await.unwrap_err();
    assert!(refusal.contains("cannot use the barrier of pay: cannot connect"), "{refusal}");
}
