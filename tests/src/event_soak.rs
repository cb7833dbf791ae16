//! Events from concurrent transactions to two consumers, while the operator, the broker and the consumers' sidecars
//! are killed at random.

mod barriered;
mod consumer;

use std::{
    collections::BTreeSet,
    net::SocketAddr,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use consumer::{Consumer, Numbered};
use futures::future::join_all;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tokio_postgres::Client;

use crate::{
    TIMEOUT, chaos,
    client::Call,
    layout::{Layout, Service},
    nats::Nats,
    outbox,
    postgres::Postgres,
    private_address,
    process::Process,
    store::TestStore,
};

const WRITERS: u64 = 8;
const KEYS: i32 = 200;
/// How far the writers may be ahead of the consumers, so that the kills meet every stage.
const LEAD: u64 = 1000;

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value = "sqlite")]
    pub store: String,
    /// How many are committed. About a tenth as many are rolled back.
    #[arg(long, default_value_t = 100_000, value_parser = clap::value_parser!(u64).range(1..=1_000_000))]
    pub events: u64,
    #[arg(long, default_value_t = 1000)]
    pub kill_every: u64,
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
    /// One consumer in their place, which has only a barrier. It and the databases are killed too.
    #[arg(long, conflicts_with = "only_sidecars")]
    pub barrier: bool,
    #[command(flatten)]
    pub chaos: chaos::Options,
}

#[derive(Default)]
struct Written {
    begun: AtomicU64,
    rolled_back: AtomicU64,
    highest: AtomicU64,
    out_of_order: AtomicU64,
}

/// Each key counts its own events, in a row that is locked until the commit.
async fn write(
    postgres: &Postgres,
    written: &Written,
    heard: impl Fn() -> u64,
    events: u64,
    mut random: fastrand::Rng,
) {
    let mut client = outbox::connect(postgres).await;
    let sql = "WITH counted AS (UPDATE keys SET number = number + 1 WHERE key = $1 RETURNING *)
        INSERT INTO outbox (type, aggregateid, payload)
        SELECT 'Counted', key, jsonb_build_object('key', key, 'number', number, 'committed', $2::bool) FROM counted RETURNING seq";
    let statement = client.prepare(sql).await.unwrap();
    loop {
        let commits = random.u8(..10) > 0;
        let begun = written.begun.fetch_add(commits.into(), Relaxed);
        if begun >= events {
            return;
        }
        crate::until("the consumers keep up", async || heard() + LEAD > begun).await;
        let transaction = client.transaction().await.unwrap();
        let sequence: i64 = transaction.query_one(&statement, &[&random.i32(0..KEYS), &commits]).await.unwrap().get(0);
        if random.u8(..50) == 0 {
            sleep(Duration::from_millis(60)).await;
        }
        if commits {
            transaction.commit().await.unwrap();
            let is_late = written.highest.fetch_max(sequence as u64, Relaxed) > sequence as u64;
            written.out_of_order.fetch_add(is_late.into(), Relaxed);
        } else {
            written.rolled_back.fetch_add(1, Relaxed);
        }
    }
}

async fn request(api: SocketAddr, line: &str, body: &str) -> Option<Value> {
    let call = Call::new(api, "localhost", &line.replacen(' ', " /v1/namespaces/default/sagas/subscription:", 1));
    call.body(body).try_send().await.ok().filter(|response| response.status < 300).map(|response| response.json())
}

/// Does what the person on call would: looks in the consumer's own records, says what became of each held event, and
/// replays those that never arrived.
async fn attend_to_held(api: SocketAddr, plain: &Consumer, held: &mut BTreeSet<Numbered>) -> Option<()> {
    for listed in request(api, "GET plain/runs?stuck=true", "").await?["items"].as_array()? {
        let path = format!("plain/runs/{}", sagamesh_server::api::escape(listed["id"].as_str()?));
        let run = request(api, &format!("GET {path}"), "").await?;
        if run["stuck"].is_null() {
            continue;
        }
        if run["stuck"]["reason"] == "step deliver was resolved as rejected" {
            request(api, &format!("POST {path}/retry"), "").await?;
            continue;
        }
        // A journal may bring the response after the delivery was resolved. The audit shows whether it came twice.
        assert!(run["steps"][0]["state"] == "Unknown" || run["stuck"]["reason"] == "late-effect", "{run:#}");
        let event: Numbered = serde_json::from_value(run["input"]["data"].clone()).unwrap();
        held.insert(event);
        let outcome = if plain.has(event) { "succeeded" } else { "rejected" };
        request(api, &format!("POST {path}/resolve"), &json!({"step": "deliver", "as": outcome}).to_string()).await?;
    }
    Some(())
}

/// The outbox, with a counter for each key.
async fn source() -> (Postgres, Client) {
    let (postgres, database) = outbox::database().await;
    let keys = format!("CREATE TABLE keys AS SELECT key, 0 AS number FROM generate_series(0, {}) key", KEYS - 1);
    database.batch_execute(&keys).await.unwrap();
    (postgres, database)
}

async fn committed(source: &Client) -> BTreeSet<Numbered> {
    let counted = source.query("SELECT key, generate_series(1, number) FROM keys", &[]).await.unwrap();
    counted.iter().map(|row| Numbered { key: row.get(0), number: row.get(1) }).collect()
}

pub async fn run(options: Options) -> String {
    if options.barrier { barriered::run(options).await } else { with_two_consumers(options).await }
}

async fn with_two_consumers(Options { store, events, kill_every, seed, chaos, .. }: Options) -> String {
    let (began, directory, address) = (Instant::now(), tempfile::tempdir().unwrap(), private_address());
    let (store, (postgres, database), mut nats) =
        (TestStore::of_kind(&store).await, source().await, Nats::start(&[]).await);
    let (idempotent, plain) = (Consumer::start().await, Consumer::start().await);

    let mut layout = Layout { broker: Some(nats.url()), ..chaos.layout(store.location()) };
    layout.secrets.insert("db".into(), postgres.url());
    layout.outboxes.insert("news".into(), outbox::spec());
    for (name, consumer) in [("idempotent", &idempotent), ("plain", &plain)] {
        let retry = json!({"attempts": 1000, "backoff": {"max": "500ms"}});
        let deliver = json!({"url": format!("http://{name}/"), "idempotent": name == "idempotent", "retry": retry});
        layout.subscriptions.insert(name.into(), json!({"topic": "news", "deliver": deliver, "settleTimeout": "1s"}));
        layout.services.push(Service {
            name: name.into(),
            pods: vec![consumer.address],
            has_sidecars: true,
            policy: None,
        });
    }
    let sidecar = |consumer: &Consumer| layout.sidecar(directory.path(), consumer.address.ip(), address);
    let mut commands = [layout.operator(directory.path(), address), sidecar(&idempotent), sidecar(&plain)];
    let mut processes = commands.each_mut().map(Process::spawn);

    let (written, mut random, mut kills) = (Written::default(), fastrand::Rng::with_seed(seed), [0; 4]);
    let writers =
        join_all((0..WRITERS).map(|_| write(&postgres, &written, || idempotent.count(), events, random.fork())));
    let killer = async {
        for due in (1..).map(|kill| kill * kill_every).take_while(|&due| due < events) {
            crate::until("the next kill is due", async || idempotent.count() >= due).await;
            // Each in turn at first, so that even a short soak kills them all.
            let victims = if chaos.only_sidecars { 1..3 } else { 0..4 };
            let victim = victims.clone().find(|&victim| kills[victim] == 0).unwrap_or_else(|| random.usize(victims));
            kills[victim] += 1;
            if let Some(process) = processes.get_mut(victim) {
                process.stop("KILL").await;
                *process = Process::spawn(&mut commands[victim]);
            } else {
                nats.server.stop("KILL").await;
                nats.start_again().await;
            }
        }
    };
    let (api, mut held) = (SocketAddr::new(address, 7400), BTreeSet::new());
    let on_call = async {
        let (mut progress, mut since) = (0, Instant::now());
        loop {
            attend_to_held(api, &plain, &mut held).await;
            match idempotent.count() + plain.count() {
                settled if settled == 2 * events => return,
                settled if settled != progress => (progress, since) = (settled, Instant::now()),
                _ => assert!(
                    since.elapsed() < TIMEOUT,
                    "{} and {} of {events} were heard",
                    idempotent.count(),
                    plain.count()
                ),
            }
            sleep(Duration::from_millis(200)).await;
        }
    };
    tokio::join!(writers, killer, on_call);

    let committed = committed(&database).await;
    let (repeats, none) = (idempotent.audit(&committed), plain.audit(&committed));
    assert_eq!((committed.len() as u64, none), (events, 0), "the plain consumer acts on no event twice");
    let (rolled_back, out_of_order) = (written.rolled_back.into_inner(), written.out_of_order.into_inner());
    assert!(rolled_back > 0 && out_of_order > 0);
    format!(
        "{events} events committed, {out_of_order} of them out of order, and {rolled_back} rolled back, in {:.0?}\n\
         killed: the operator {} times, the sidecars {}, the broker {}\n\
         the idempotent consumer got all, and {repeats} repeats\n\
         the plain consumer got all, and no repeat; {} were held as unknown",
        began.elapsed(),
        kills[0],
        kills[1] + kills[2],
        kills[3],
        held.len()
    )
}
