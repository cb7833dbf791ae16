//! A barrier, on a real PostgreSQL. A mock gets the requests, and each test runs their transactions by hand.

mod gateway;
mod sagas;
mod tables;

use sagamesh_tests::{
    barrier::{self, INSERT},
    client::read_until,
    dev::{Setup, secret},
    outbox::connect,
    postgres::Postgres,
};
use tokio::io::AsyncWriteExt;
use tokio_postgres::{Client, error::SqlState};

use super::*;

const CHARGE: &str = "POST /charge";
const DISTRUSTED: &str = r#"sagamesh_distrusted_barriers{destination="default/pay"}"#;
const UNAVAILABLE: &str = r#"sagamesh_unavailable_barriers{destination="default/pay"}"#;

struct Service {
    postgres: Postgres,
    mock: Mock,
}

/// `table` goes into the barrier's `postgres`, and `further` beside that.
fn manifests(url: &str, table: &str, further: &str) -> String {
    let barrier = format!("{{postgres: {{urlFrom: {{name: db, key: url}}, {table}}}, {further}}}");
    policy("pay", &format!("idempotency: {{wait: 300ms, barrier: {barrier}}}")) + &secret("db", url)
}

impl Service {
    async fn start() -> Self {
        Self { postgres: barrier::database().await, mock: Mock::start().await }
    }

    fn setup(&self, further: &str) -> Setup {
        dev(manifests(&self.postgres.url(), "", "") + further).service("pay", &self.mock)
    }

    /// Of the delivery with this number, from 1, once it has come.
    async fn token(&self, number: usize) -> String {
        self.mock.gets(CHARGE, number).await;
        self.mock.all(CHARGE)[number - 1].headers["sagamesh-barrier"].to_str().unwrap().into()
    }

    /// Leaves the transaction open.
    async fn begin(&self, number: usize, response: Option<&str>) -> Result<Client, tokio_postgres::Error> {
        let (token, client) = (self.token(number).await, connect(&self.postgres).await);
        client.batch_execute("BEGIN; INSERT INTO books (line) VALUES ('charged')").await?;
        client.execute(INSERT, &[&token, &response]).await.map(|_| client)
    }

    async fn commit(&self, number: usize, response: Option<&str>) {
        self.begin(number, response).await.unwrap().batch_execute("COMMIT").await.unwrap();
    }

    /// Sends the key, and serves the delivery that comes of it as a good service would.
    async fn serve(&self, dev: &Dev, key: &str) -> String {
        let (number, committed) = (self.mock.count(CHARGE) + 1, Gate::default());
        self.mock.on(CHARGE, [reply(201).after(&committed)]);
        let work = async {
            self.commit(number, None).await;
            committed.open();
        };
        tokio::join!(settled(dev, key), work).0
    }

    /// Sends the key, and dies with it.
    async fn die(&self, dev: &Dev, key: &str) {
        self.mock.on(CHARGE, [hang_up()]);
        assert_eq!(charge(dev, key).await, "502 upstream-failed");
    }

    async fn charges(&self) -> usize {
        barrier::books(&self.postgres).await.lines().count()
    }
}

/// Repeats the key for as long as it is told to.
async fn settled(dev: &Dev, key: &str) -> String {
    let ask = async || Some(charge(dev, key).await).filter(|response| response != "409 in-progress");
    sagamesh_tests::eventually("the key is settled", ask).await
}

/// A service that shows each request's head to the mock, and dies in the middle of a 200.
async fn cut_short(mock: &Mock) -> std::net::SocketAddr {
    let (listener, mock) = (tokio::net::TcpListener::bind((private_address(), 8080)).await.unwrap(), mock.clone());
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            let head = read_until(&mut stream, "\r\n\r\n").await;
            let body = read_until(&mut stream, if head.contains("ength: 2") { "10" } else { "" }).await;
            read_until(&mut open(mock.address, head + &body).await, "\r\n").await;
            stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 20\r\n\r\n{\"error\"").await.unwrap();
        }
    });
    address
}

async fn reaches(dev: &Dev, series: &str, value: f64) {
    until(series, async || dev.metrics().await.contains(&format!("{series} {value}"))).await;
}

#[tokio::test]
async fn a_transaction_that_is_still_open_is_waited_for_and_takes_effect_once() {
    let service = Service::start().await;
    let dev = service.setup("").start().await;
    reaches(&dev, UNAVAILABLE, 0.0).await;

    service.die(&dev, "commits").await;
    let open = service.begin(1, Some(r#"{"id": "ch-1"}"#)).await.unwrap();
    assert_eq!(charge(&dev, "commits").await, "409 in-progress");
    open.batch_execute("COMMIT").await.unwrap();
    assert_eq!(settled(&dev, "commits").await, "200 replayed");
    let replay = dev.call("pay", CHARGE).key("commits").body("10").send().await;
    assert_eq!((replay.header("content-type"), replay.text()), ("application/json", r#"{"id": "ch-1"}"#));
    assert_eq!((service.mock.count(CHARGE), service.charges().await), (1, 1));

    service.die(&dev, "rolls-back").await;
    let open = service.begin(2, None).await.unwrap();
    assert_eq!(charge(&dev, "rolls-back").await, "409 in-progress");
    open.batch_execute("ROLLBACK").await.unwrap();
    assert_eq!(service.serve(&dev, "rolls-back").await, "201");
    assert_eq!((service.mock.count(CHARGE), service.charges().await), (3, 2));
}

#[tokio::test]
async fn a_transaction_that_begins_after_the_doubt_is_settled_fails() {
    let service = Service::start().await;
    let dev = service.setup("").start().await;
    service.die(&dev, "k").await;
    assert_eq!(service.serve(&dev, "k").await, "201");

    let late = service.begin(1, None).await.unwrap_err();
    assert_eq!(late.code(), Some(&SqlState::UNIQUE_VIOLATION));
    assert_eq!((charge(&dev, "k").await.as_str(), service.charges().await), ("201 replayed", 1));
    assert_eq!(
        dev.metric(r#"sagamesh_barrier_settlements_total{destination="default/pay",outcome="fenced"}"#).await,
        1.0
    );
}

#[tokio::test]
async fn a_commit_without_a_stored_response_is_not_delivered_again() {
    let service = Service::start().await;
    let dev = service.setup("").start().await;
    service.die(&dev, "k").await;
    service.commit(1, None).await;
    assert_eq!((settled(&dev, "k").await.as_str(), service.mock.count(CHARGE)), ("502 answer-not-stored", 1));
}

#[tokio::test]
async fn a_service_that_forgets_its_insert_is_reported_and_trusted_again_only_by_a_new_revision() {
    let service = Service::start().await;
    let mut dev = service.setup("").start().await;
    assert_eq!(charge(&dev, "forgotten").await, "200");
    // This doubt comes before the missing row has been reported.
    service.die(&dev, "k").await;
    assert_eq!(settled(&dev, "k").await, "502 outcome-unknown");
    reaches(&dev, DISTRUSTED, 1.0).await;
    dev.process.says(&format!("responded 200 to the delivery {} and left no row", service.token(1).await)).await;

    dev.restart("KILL").await;
    assert_eq!(service.serve(&dev, "kept").await, "201");
    service.die(&dev, "later").await;
    assert_eq!(settled(&dev, "later").await, "502 outcome-unknown");
    service.die(&dev, "before-the-fix").await;

    dev.edit(&manifests(&service.postgres.url(), "", "revision: 1")).await;
    reaches(&dev, DISTRUSTED, 0.0).await;
    assert_eq!(settled(&dev, "before-the-fix").await, "502 outcome-unknown");
    assert_eq!(barrier::tombstones(&service.postgres).await, 0);
    service.die(&dev, "mended").await;
    assert_eq!(service.serve(&dev, "mended").await, "201");
}

#[tokio::test]
async fn a_refusal_that_leaves_the_row_of_a_success_is_reported() {
    let (service, committed) = (Service::start().await, Gate::default());
    let mut dev = service.setup("").start().await;
    service.mock.on(CHARGE, [reply(402).after(&committed)]);
    let work = async {
        service.commit(1, None).await;
        committed.open();
    };
    assert_eq!(tokio::join!(charge(&dev, "k"), work).0, "402");
    dev.process.says("and left a row that stands for 200").await;
    reaches(&dev, DISTRUSTED, 1.0).await;
}

#[tokio::test]
async fn a_service_that_declines_after_its_commit_does_not_get_the_call_again() {
    let service = Service::start().await;
    let dev = service.setup("").start().await;
    reaches(&dev, UNAVAILABLE, 0.0).await;
    for (status, tombstones) in [(429, 0), (503, 1)] {
        service.mock.on(CHARGE, [reply(status).header("retry-after", "1")]);
        let [committed, untouched] = ["committed", "untouched"].map(|key| format!("{key}-{status}"));
        assert_eq!(charge(&dev, &committed).await, status.to_string());
        service.commit(service.mock.count(CHARGE), Some("{}")).await;
        assert_eq!(settled(&dev, &committed).await, "200 replayed");

        assert_eq!(charge(&dev, &untouched).await, status.to_string());
        assert_eq!(service.serve(&dev, &untouched).await, "201");
        assert_eq!(barrier::tombstones(&service.postgres).await, tombstones);
    }
    assert_eq!(service.charges().await, 4);
}

#[tokio::test]
async fn a_call_that_was_turned_away_goes_on_with_a_new_credential_even_while_the_barrier_is_away() {
    let (pay, nowhere) = (Mock::start().await, format!("postgres://postgres@{}/postgres", private_address()));
    let dev = dev(manifests(&nowhere, "", "")).service("pay", &pay).start().await;
    pay.on(CHARGE, [reply(401), reply(201)]);
    for (token, expected) in [("expired", "401"), ("fresh", "201")] {
        assert_eq!(dev.call("pay", CHARGE).header("authorization", token).key("k").send().await.brief(), expected);
    }
}

#[tokio::test]
async fn a_303_without_a_row_is_reported_too() {
    let service = Service::start().await;
    let mut dev = service.setup("").start().await;
    service.mock.on(CHARGE, [reply(303)]);
    assert_eq!(charge(&dev, "k").await, "303");
    dev.process.says("responded 303").await;
}

#[tokio::test]
async fn a_response_that_breaks_off_is_taken_from_the_row() {
    let service = Service::start().await;
    let dev = dev(manifests(&service.postgres.url(), "", "")).at("pay", cut_short(&service.mock).await).start().await;
    assert_eq!(charge(&dev, "k").await, "502 upstream-failed");
    service.commit(1, Some("{}")).await;
    assert_eq!(settled(&dev, "k").await, "200 replayed");
}

#[tokio::test]
async fn while_the_database_is_away_calls_go_on_and_doubts_wait() {
    let service = Service::start().await;
    service.postgres.sql("CREATE USER mesh; GRANT SELECT, INSERT, DELETE ON sagamesh_barrier TO mesh").await;
    let url = service.postgres.url().replace("postgres@", "mesh@");
    let dev = dev(manifests(&url, "", "")).service("pay", &service.mock).start().await;
    reaches(&dev, UNAVAILABLE, 0.0).await;
    service.postgres.sql("ALTER USER mesh NOLOGIN").await;
    service.postgres.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'mesh'").await;
    reaches(&dev, UNAVAILABLE, 1.0).await;

    assert_eq!(service.serve(&dev, "new").await, "201");
    service.die(&dev, "k").await;
    assert_eq!(charge(&dev, "k").await, "409 in-progress");
    service.postgres.sql("ALTER USER mesh LOGIN").await;
    assert_eq!((service.serve(&dev, "k").await.as_str(), service.charges().await), ("201", 2));
}

#[tokio::test]
async fn only_the_sidecar_gives_out_tokens() {
    let service = Service::start().await;
    let dev = service.setup("").start().await;
    service.mock.on(CHARGE, [reply(400)]);
    dev.call("pay", CHARGE).header("sagamesh-barrier", "forged").key("k").send().await;
    dev.call("pay", CHARGE).header("sagamesh-barrier", "forged").send().await;
    let tokens = service.mock.seen().into_iter().map(|seen| seen.headers.get_all("sagamesh-barrier").iter().count());
    assert_eq!((Vec::from_iter(tokens), service.token(1).await.len()), (vec![1, 0], 36));
}
