//! Checkouts through real processes while they are killed at random, and then an audit of the services' own books.

mod audit;

use std::{
    net::{IpAddr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

pub use audit::Report;
use futures::future::{join, join_all};
use serde_json::{Value, json};
use tokio::{
    net::{TcpListener, TcpStream},
    time::{Instant, sleep},
};

use crate::{
    barrier, binary,
    chaos::{self, Kills, Victim},
    client::{Call, StoredResponse},
    eventually,
    layout::Service,
    private_address,
    process::command,
    store::TestStore,
    until,
};

const STEPS: [&str; 3] = ["stock", "charge", "ship"];
const RUNS: &str = "/v1/namespaces/default/sagas/checkout/runs";
const CLIENTS: usize = 32;

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, value_parser = ["sqlite", "postgres"])]
    pub store: String,
    #[arg(long)]
    pub services: Services,
    #[arg(long, default_value_t = 10_000)]
    pub checkouts: u64,
    /// One process is killed for each this many checkouts.
    #[arg(long, default_value_t = 100)]
    pub kill_every: u64,
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
    /// A fifth of the orders are refused: by a read before the pivot, or with this, by the charge or the pivot itself.
    #[arg(long)]
    pub refuse_writes: bool,
    /// How long a service works on a call, on average.
    #[arg(long, default_value_t = 10)]
    pub work_ms: u64,
    #[command(flatten)]
    pub chaos: chaos::Options,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Services {
    /// They know nothing of repeats, and cannot be asked.
    Bare,
    /// The same, with a probe on each step.
    Probed,
    /// They deduplicate, and the saga says so.
    Idempotent,
    /// They are bare but for a barrier, and even their compensations may not be repeated.
    Barrier,
}

fn saga(services: Services) -> Value {
    // Enough attempts that an outage is waited out, and only the shop's own refusals undo a run.
    let retry = json!({"attempts": 200, "backoff": {"max": "1s"}});
    let steps = STEPS.map(|name| {
        let url = format!("http://{name}/{name}/${{run.id}}");
        let mut step = json!({"name": name, "settleTimeout": "15s", "action": {"url": url, "retry": retry}});
        match services {
            Services::Bare | Services::Barrier => {}
            Services::Probed => step["probe"] = json!({"url": url}),
            Services::Idempotent => step["action"]["idempotent"] = json!(true),
        }
        match name {
            "ship" => step["kind"] = json!("pivot"),
            _ => {
                step["compensate"] =
                    json!({"method": "DELETE", "url": url, "retry": retry, "idempotent": services != Services::Barrier})
            }
        }
        step
    });
    let [stock, charge, ship] = steps;
    let check =
        json!({"name": "check", "action": {"method": "GET", "url": "http://ship/check/${run.id}", "retry": retry}});
    json!({"steps": [stock, charge, check, ship]})
}

pub async fn run(options: Options) -> Report {
    let (directory, mut store) = (tempfile::tempdir().unwrap(), TestStore::of_kind(&options.store).await);
    let directory = directory.path();
    let operators: Vec<_> = (0..if options.store == "postgres" { 2 } else { 1 }).map(|_| private_address()).collect();
    let (balancer, file) = (balance(operators.clone()).await, directory.join("books"));
    let mut database = if options.services == Services::Barrier { Some(barrier::database().await) } else { None };
    let books = database.as_ref().map_or_else(|| file.display().to_string(), |database| database.url());

    let mut layout = options.chaos.layout(store.location());
    layout.secrets.insert("books".into(), books.clone());
    layout.sagas.insert("checkout".into(), saga(options.services));
    let pods = || [(); 2].map(|()| SocketAddr::new(private_address(), 8080)).into();
    layout.services = STEPS
        .map(|name| Service {
            name: name.into(),
            pods: pods(),
            has_sidecars: true,
            policy: database.as_ref().map(|_| barrier::sections()),
        })
        .into();
    let mut victims: Vec<_> =
        operators.iter().map(|&address| Victim::new("operator", layout.operator(directory, address))).collect();
    for pod in layout.services.iter().flat_map(|service| &service.pods) {
        let mut shop = command(binary("rig"));
        shop.arg("shop")
            .arg(&books)
            .arg(pod.to_string())
            .args((options.services == Services::Idempotent).then_some("--deduplicate"));
        shop.arg(format!("--work-ms={}", options.work_ms));
        shop.args(options.refuse_writes.then_some("--refuse-writes"));
        victims.extend([
            Victim::new("service", shop),
            Victim::new("sidecar", layout.sidecar(directory, pod.ip(), balancer))
                .losing(database.as_ref().and(layout.journal(pod.ip()))),
        ]);
    }

    let (began, started) = (Instant::now(), AtomicU64::new(0));
    let clients = join_all((0..CLIENTS).map(async |_| {
        while let order = started.fetch_add(1, Relaxed)
            && order < options.checkouts
        {
            // Once a start is acknowledged it is never sent again, so a lost one would be missed by the audit.
            call(&operators, &format!("PUT {RUNS}/{order}"), 0).await;
            call(&operators, &format!("GET {RUNS}/{order}"), 1).await;
        }
    }));
    let mut kills = Kills::default();
    let killer = async {
        let mut rng = fastrand::Rng::with_seed(options.seed);
        let mut kinds = vec!["operator", "sidecar", "service"];
        kinds.extend(matches!(store, TestStore::Postgres(_)).then_some("store"));
        kinds.extend(database.as_ref().map(|_| "services' database"));
        kinds.retain(|kind| *kind == "sidecar" || !options.chaos.only_sidecars);
        for (round, &kind) in (1..options.checkouts / options.kill_every).zip(kinds.iter().cycle()) {
            until("the next kill is due", async || started.load(Relaxed) >= round * options.kill_every).await;
            kills.count(kind);
            match (rng.choice(Vec::from_iter(victims.iter_mut().filter(|victim| victim.kind == kind))), &mut store) {
                (Some(victim), _) => victim.kill_and_restart(&mut rng).await,
                (None, TestStore::Postgres(postgres)) if kind == "store" => postgres.crash_and_restart(&[]).await,
                (None, _) => database.as_mut().unwrap().crash_and_restart(&[]).await,
            }
        }
    };
    // A flag for want of progress clears by itself, but someone has been paged by then.
    let watcher = async {
        loop {
            sleep(Duration::from_secs(1)).await;
            if options.services == Services::Barrier {
                let stuck = call(&operators, &format!("GET {RUNS}?stuck=true&limit=1"), 0).await.json();
                let Some(id) = stuck["items"][0]["id"].as_str() else { continue };
                panic!("a run is stuck: {:#}", call(&operators, &format!("GET {RUNS}/{id}"), 0).await.json());
            }
        }
    };
    tokio::select! {
        _ = join(clients, killer) => {}
        () = watcher => {}
    }

    let is_settled = |run: &Value| !run["endedAt"].is_null() || !run["stuck"].is_null();
    let runs = eventually("every run has ended or is stuck", async || {
        Some(list(&operators).await).filter(|runs| runs.iter().all(is_settled))
    })
    .await;
    let (books, tombstones) = match &database {
        Some(database) => (barrier::books(database).await, barrier::tombstones(database).await),
        None => (std::fs::read_to_string(file).unwrap(), 0),
    };
    Report { tombstones, ..audit::audit(&options, &runs, &books, kills, began.elapsed()) }
}

/// Until some operator answers.
async fn call(operators: &[IpAddr], line: &str, wait: u32) -> StoredResponse {
    eventually(line, async || {
        let call = Call::new((operators[fastrand::usize(..operators.len())], 7400).into(), "localhost", line);
        let response = call.header("prefer", &format!("wait={wait}")).try_send().await.ok()?;
        assert_ne!(response.status, 404, "an acknowledged start was lost: {line}");
        (response.status < 300).then_some(response)
    })
    .await
}

async fn list(operators: &[IpAddr]) -> Vec<Value> {
    let (mut runs, mut after) = (Vec::new(), Some(String::new()));
    while let Some(from) = after {
        let page = call(operators, &format!("GET {RUNS}?limit=1000&continue={from}"), 0).await.json();
        runs.extend(page["items"].as_array().unwrap().iter().cloned());
        after = page["continue"].as_str().map(String::from);
    }
    runs
}

/// Stands in for the operator's Service.
async fn balance(operators: Vec<IpAddr>) -> IpAddr {
    let (address, operators) = (private_address(), Arc::new(operators));
    let listener = TcpListener::bind((address, 7443)).await.unwrap();
    tokio::spawn(async move {
        while let Ok((mut sidecar, _)) = listener.accept().await {
            let operator = operators[fastrand::usize(..operators.len())];
            tokio::spawn(async move {
                let mut operator = TcpStream::connect((operator, 7443)).await?;
                sidecar.set_nodelay(true).and(operator.set_nodelay(true))?;
                tokio::io::copy_bidirectional(&mut sidecar, &mut operator).await
            });
        }
    });
    address
}
