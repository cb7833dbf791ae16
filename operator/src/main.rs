//! `sagamesh-operator`

mod certificates;
mod cluster;
mod discovery;
mod gateways;
mod inject;
mod reconcile;
mod saga_runs;
mod status;
mod watching;
mod webhooks;

use std::{net::Ipv4Addr, sync::Arc, time::Duration};

use anyhow::Context;
use clap::Parser;
use sagamesh_engine::{Collector, Settings, egress::Egress};
use sagamesh_events::Nats;
use sagamesh_ledger::OperatorKey;
use sagamesh_net::{
    backoff::BackoffExt,
    drain::{Drain, termination},
    listener::Listener,
    task::supervise,
    telemetry::{self, LogFilter, LogFormat},
};
use sagamesh_server::{Server, api};
use sagamesh_sidecar::pod::{ADMIN_PORT, MESH_PORT};
use sagamesh_store::{Error, Location, Store};
use sagamesh_wire::Backoff;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The name of the operator's Service, its Secret and its webhook configurations.
const NAME: &str = "sagamesh-operator";
/// The Service of the run API.
const API_SERVICE: &str = "sagas";
const PEOPLES_PORT: u16 = 7400;
const API_PORT: u16 = 7402;
const SIDECARS_PORT: u16 = 7443;
const WEBHOOK_PORT: u16 = 7444;

/// The Sagamesh operator. Its Helm chart gives it these settings.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// The operator's own namespace.
    #[arg(long)]
    namespace: String,
    /// An SQLite file, or a postgres:// URL.
    #[arg(long, env = "SAGAMESH_STORE", hide_env_values = true)]
    store: String,
    /// The CA of a PostgreSQL store whose URL names none.
    #[arg(long)]
    store_ca: Option<std::path::PathBuf>,
    /// The sidecar's image, pull policy, resources and log level, as JSON.
    #[arg(long, value_parser = |json: &str| serde_json::from_str::<inject::Sidecar>(json))]
    sidecar: inject::Sidecar,
    /// The image, pull policy and resources of gateways' pods, as JSON.
    #[arg(long, value_parser = |json: &str| serde_json::from_str::<gateways::Pods>(json))]
    gateway: gateways::Pods,
    /// An outside host that steps may call. May be repeated.
    #[arg(long)]
    egress: Vec<String>,
    /// Starts get 429 while this many runs are in flight.
    #[arg(long, default_value_t = Settings::BACKLOG)]
    backlog: usize,
    /// How much of the store each namespace's idempotency keys may take.
    #[arg(long, default_value_t = Settings::QUOTA >> 20)]
    ledger_quota_mib: i64,
    #[arg(long, default_value = "24h")]
    certificate_lifetime: sagamesh_crds::Duration,
    #[arg(long, default_value = "8760h")]
    root_lifetime: sagamesh_crds::Duration,
    /// The broker: a NATS server with JetStream, or several with commas between.
    #[arg(long, value_name = "URL", env = "SAGAMESH_NATS", hide_env_values = true)]
    nats: Option<String>,
    /// A directory with the broker's credentials: user and password, token, or creds; and ca.crt.
    #[arg(long, value_name = "DIRECTORY", requires = "nats")]
    nats_secret: Option<std::path::PathBuf>,
    /// Where to export the spans of runs, as OTLP over HTTP.
    #[arg(long)]
    otlp: Option<Collector>,
    /// A level, with further ones for modules, as in info,sagamesh_engine=debug.
    #[arg(long, default_value = "info")]
    log: LogFilter,
}

fn main() -> anyhow::Result<()> {
    sagamesh_server::runtime()?.block_on(run(Arguments::parse()))
}

async fn run(arguments: Arguments) -> anyhow::Result<()> {
    telemetry::log(arguments.log.clone(), LogFormat::Json);
    rlimit::increase_nofile_limit(1 << 18).context("cannot raise the limit of open files")?;
    let mut terminated = std::pin::pin!(termination());
    let (server, webhooks) = tokio::select! {
        started = start(arguments) => started?,
        result = &mut terminated => return Ok(result?),
    };
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "serving");
    terminated.await?;

    // Calls in flight need the ledger, so the sidecars' streams close last, with the process.
    server.stop_engine(Duration::from_secs(20)).await;
    tokio::join!(server.drain.finish(Duration::from_secs(2)), webhooks.finish(Duration::from_secs(2)));
    Ok(())
}

async fn start(arguments: Arguments) -> anyhow::Result<(Arc<Server>, Drain)> {
    let Arguments { namespace, sidecar, .. } = &arguments;
    let client = kube::Client::try_default().await.context("cannot find the Kubernetes API")?;
    let mut location = arguments.store.parse().context("cannot open the store")?;
    if let (Location::Postgres(url), Some(ca)) = (&mut location, &arguments.store_ca) {
        url.trust(ca.clone());
    }
    let store = open(location).await?;
    let lifetimes = certificates::Lifetimes { root: arguments.root_lifetime.0, leaf: arguments.certificate_lifetime.0 };
    let (authority, key) = certificates::keep(client.clone(), namespace, lifetimes).await?;
    let watched = watching::spawn(&client, namespace, arguments.nats.is_some()).await;
    let cluster = Arc::new(cluster::Cluster { client: client.clone(), ended_pods: watched.ended_pods });

    let egress = Egress { hosts: arguments.egress.clone(), loopback: false };
    let engine = Settings {
        backlog: arguments.backlog,
        quota: arguments.ledger_quota_mib << 20,
        egress: egress.clone(),
        key: OperatorKey::new(&key),
        collector: arguments.otlp.clone(),
    };
    let api_url = format!("http://{API_SERVICE}.{namespace}");
    let settings = sagamesh_server::Settings {
        engine,
        broker: Nats::connect(arguments.nats.as_deref(), arguments.nats_secret.as_deref()).await?,
        topology: watched.topology.clone(),
        authority: authority.clone(),
        api_url,
    };
    let server = Server::launch(store, cluster.clone(), settings).await?;

    let drain = Drain::default();
    let operator = format!("{NAME}.{namespace}.svc:{SIDECARS_PORT}");
    let injector = inject::Injector { sidecar: sidecar.clone(), operator: operator.clone() };
    let webhooks = webhooks::Webhooks { injector, authority: authority.clone(), egress };
    webhooks.serve(Listener::bind_everywhere(WEBHOOK_PORT)?, server.credentials.clone(), &drain);
    server.accept_sidecars(Listener::bind_everywhere(SIDECARS_PORT)?, cluster);
    server.serve_pods(Listener::bind_everywhere(MESH_PORT)?, Listener::bind_everywhere(API_PORT)?);
    server.serve_admin(Listener::bind((Ipv4Addr::LOCALHOST, PEOPLES_PORT).into())?);
    api::Site::from(api::health()).listen(Listener::bind_everywhere(ADMIN_PORT)?, &drain);
    supervise(
        "writing status counters",
        status::counters::publish_all(client.clone(), server.clone(), watched.reports),
    );
    supervise(
        "reconciling ApiGateways",
        gateways::Reconciler {
            client: client.clone(),
            server: server.clone(),
            authority,
            pods: arguments.gateway,
            operator,
        }
        .run(),
    );
    supervise(
        "reconciling SagaRuns",
        saga_runs::reconcile_all(client, server.runs.clone(), server.store.clone(), watched.topology),
    );
    Ok((server, drain))
}

/// Waits for a database that is not up yet, which is quicker than being restarted by the kubelet.
async fn open(location: Location) -> anyhow::Result<Store> {
    let mut failures = 0;
    loop {
        match Store::open(location.clone()).await {
            Err(error @ (Error::Disconnected(_) | Error::InUse(_))) => tracing::warn!(%error, "waiting for {location}"),
            opened => return opened.with_context(|| format!("cannot open {location}")),
        }
        failures += 1;
        Backoff::from_millis(200, 5000).sleep(failures).await;
    }
}
