//! The same into one consumer that knows nothing of repeats and has only a barrier. Nobody is on call.

use std::{
    collections::{BTreeSet, HashMap},
    net::SocketAddr,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use futures::future::join_all;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{Numbered, Options, WRITERS, Written, committed, request, source, write};
use crate::{
    TIMEOUT, barrier, binary,
    chaos::{Kills, Victim},
    eventually,
    layout::{Layout, Service},
    nats::Nats,
    outbox, private_address,
    process::command,
    store::TestStore,
    until,
};

/// Keeps `heard` at the number of lines in the books, until that is all and no delivery is left.
async fn watch(books: String, api: SocketAddr, heard: &AtomicU64, events: u64) {
    let mut since = Instant::now();
    let lists = async |filter| {
        let page = request(api, &format!("GET consumer/runs?{filter}&limit=1"), "").await?;
        Some(page["items"].as_array()?.first().cloned())
    };
    loop {
        let count = async {
            let (client, socket) = tokio_postgres::connect(&books, tokio_postgres::NoTls).await?;
            tokio::spawn(socket);
            Ok::<i64, tokio_postgres::Error>(client.query_one("SELECT count(*) FROM books", &[]).await?.get(0))
        };
        if count.await.is_ok_and(|count| heard.swap(count as u64, Relaxed) != count as u64) {
            since = Instant::now();
        }
        assert!(since.elapsed() < TIMEOUT, "{heard:?} of {events} were heard");
        let is_over = heard.load(Relaxed) >= events && lists("phase=Running").await == Some(None);
        for filter in ["stuck=true", "unconfirmed=true"] {
            assert_eq!(
                eventually("the operator answers", async || lists(filter).await).await,
                None,
                "an event is flagged"
            );
        }
        if is_over {
            return;
        }
        sleep(Duration::from_millis(250)).await;
    }
}

/// Each key's events must be there in order, and each once.
fn audit(books: &str) -> BTreeSet<Numbered> {
    let mut latest = HashMap::new();
    let read = |line: &str| {
        let (key, number) = line.strip_prefix("POST true-").expect("it was committed").split_once(' ').unwrap();
        let event = Numbered { key: key.parse().unwrap(), number: number.parse().unwrap() };
        assert_eq!(
            latest.insert(event.key, event.number).unwrap_or(0) + 1,
            event.number,
            "twice or out of order: {line}"
        );
        event
    };
    books.lines().map(read).collect()
}

pub async fn run(Options { store, events, kill_every, seed, chaos, .. }: Options) -> String {
    let (began, directory, address) = (Instant::now(), tempfile::tempdir().unwrap(), private_address());
    let (mut store, (outbox, source), mut books, mut nats) =
        (TestStore::of_kind(&store).await, source().await, barrier::database().await, Nats::start(&[]).await);
    let mut layout = Layout { broker: Some(nats.url()), ..chaos.layout(store.location()) };
    layout.secrets.extend([("db".into(), outbox.url()), ("books".into(), books.url())]);
    layout.outboxes.insert("news".into(), outbox::spec());
    let url = "http://consumer/${event.data.committed}-${event.data.key}/${event.data.number}";
    let deliver = json!({"url": url, "retry": {"attempts": 1000, "backoff": {"max": "500ms"}}});
    layout.subscriptions.insert("consumer".into(), json!({"topic": "news", "deliver": deliver, "settleTimeout": "1s"}));
    let pods = Vec::from([(); 2].map(|()| SocketAddr::new(private_address(), 8080)));
    let policy = Some(barrier::sections());
    layout.services.push(Service { name: "consumer".into(), pods: pods.clone(), has_sidecars: true, policy });

    let mut victims = vec![Victim::new("operator", layout.operator(directory.path(), address))];
    for pod in pods {
        let mut consumer = command(binary("rig"));
        consumer.args(["shop", &books.url(), &pod.to_string()]);
        let sidecar = Victim::new("sidecar", layout.sidecar(directory.path(), pod.ip(), address));
        victims.extend([Victim::new("consumer", consumer), sidecar.losing(layout.journal(pod.ip()))]);
    }

    let (written, heard, mut random, mut kills) =
        (Written::default(), AtomicU64::new(0), fastrand::Rng::with_seed(seed), Kills::default());
    let writers =
        join_all((0..WRITERS).map(|_| write(&outbox, &written, || heard.load(Relaxed), events, random.fork())));
    let watcher = watch(books.url(), SocketAddr::new(address, 7400), &heard, events);
    let killer = async {
        let mut kinds = vec!["sidecar", "consumer", "consumer's database", "operator", "broker"];
        kinds.extend(matches!(store, TestStore::Postgres(_)).then_some("store"));
        for (round, &kind) in (1..events / kill_every).zip(kinds.iter().cycle()) {
            until("the next kill is due", async || heard.load(Relaxed) >= round * kill_every).await;
            kills.count(kind);
            match (random.choice(Vec::from_iter(victims.iter_mut().filter(|victim| victim.kind == kind))), &mut store) {
                (Some(victim), _) => victim.kill_and_restart(&mut random).await,
                (None, TestStore::Postgres(postgres)) if kind == "store" => postgres.crash_and_restart(&[]).await,
                (None, _) if kind == "broker" => {
                    nats.server.stop("KILL").await;
                    nats.start_again().await;
                }
                (None, _) => books.crash_and_restart(&[]).await,
            }
        }
    };
    tokio::join!(writers, killer, watcher);

    let (committed, heard) = (committed(&source).await, audit(&barrier::books(&books).await));
    assert_eq!(Vec::from_iter(committed.symmetric_difference(&heard).take(10).copied()), []);
    assert_eq!(committed.len() as u64, events);
    let tombstones = barrier::tombstones(&books).await;
    assert!(tombstones > 0, "no kill met a delivery");
    format!(
        "{events} events, {kills} in {:.0?}; each took effect once and in order, and none was flagged; {tombstones} tombstones",
        began.elapsed()
    )
}
