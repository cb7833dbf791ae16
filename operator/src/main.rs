//! `sagamesh-operator`

mod certificates;
mod cluster;
mod discovery;
mod gateways;
mod inject;
mod maintenance;
mod reconcile;
mod saga_runs;
mod sign_in;
mod status;
mod store;
mod trial_broker;
mod watching;
mod webhooks;

use std::{net::Ipv4Addr, num::NonZeroUsize, sync::Arc, time::Duration};

use anyhow::Context;
use clap::{Parser, Subcommand};
use sagamesh_engine::{Collector, Settings, egress::Egress};
use sagamesh_events::{Nats, NatsOptions};
use sagamesh_ledger::OperatorKey;
use sagamesh_net::{
    drain::{Drain, termination},
    listener::Listener,
    task::supervise,
    telemetry::{self, LogFilter, LogFormat},
};
use sagamesh_server::{Server, api};
use sagamesh_sidecar::pod::{ADMIN_PORT, MESH_PORT};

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
    #[command(flatten)]
    store: store::Options,
    /// The sidecar's image, pull policy, mode, resources and log level, as JSON.
    #[arg(long, value_parser = |json: &str| serde_json::from_str::<inject::Sidecar>(json))]
    sidecar: inject::Sidecar,
    /// The image, pull policy and resources of gateways' pods, as JSON. Without it, no gateway gets pods.
    #[arg(long, value_parser = |json: &str| serde_json::from_str::<gateways::Pods>(json))]
    gateway: Option<gateways::Pods>,
    #[command(flatten)]
    egress: Egress,
    /// Starts get 429 while this many runs are in flight.
    #[arg(long, default_value_t = Settings::BACKLOG)]
    backlog: usize,
    /// The most calls that runs have in flight to one destination.
    #[arg(long, default_value_t = Settings::CALLS_PER_DESTINATION)]
    calls_per_destination: NonZeroUsize,
    /// The container's, in bytes.
    #[arg(long, env = "SAGAMESH_MEMORY_LIMIT", default_value_t = Settings::MEMORY)]
    memory_limit: usize,
    /// How much of the store each namespace's idempotency keys may take.
    #[arg(long, default_value_t = Settings::QUOTA >> 20)]
    ledger_quota_mib: i64,
    #[arg(long, default_value = "24h")]
    certificate_lifetime: sagamesh_crds::Duration,
    #[arg(long, default_value = "8760h")]
    root_lifetime: sagamesh_crds::Duration,
    #[command(flatten)]
    broker: NatsOptions,
    /// The Secret with the trial broker's token, which is made up if it has none.
    #[arg(long, value_name = "NAME", requires = "nats", conflicts_with = "nats_secret")]
    trial_nats_secret: Option<String>,
    /// Where to export the spans of runs, as OTLP over HTTP.
    #[arg(long)]
    otlp: Option<Collector>,
    /// A level, with further ones for modules, as in info,sagamesh_engine=debug.
    #[arg(long, default_value = "info")]
    log: LogFilter,
}

fn main() -> anyhow::Result<()> {
    let runtime = sagamesh_server::runtime()?;
    if std::env::args().nth(1).is_some_and(|word| maintenance::Command::has_subcommand(&word)) {
        return runtime.block_on(maintenance::Command::parse().run());
    }
    runtime.block_on(run(Arguments::parse()))
}

async fn run(arguments: Arguments) -> anyhow::Result<()> {
    telemetry::log(arguments.log.clone(), LogFormat::Json);
    rlimit::increase_nofile_limit(1 << 18).context("cannot raise the limit of open files")?;
    let mut terminated = std::pin::pin!(termination());
    let (server, webhooks, witness) = tokio::select! {
        started = start(arguments) => started?,
        result = &mut terminated => return Ok(result?),
    };
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "serving");
    terminated.await?;

    // Calls in flight need the ledger, so the sidecars' streams close last, with the process.
    server.stop_engine(Duration::from_secs(20)).await;
    let last = Duration::from_secs(2);
    let (.., noted) = tokio::join!(
        server.drain.finish(last),
        webhooks.finish(last),
        tokio::time::timeout(last, witness.note(&server.store))
    );
    if !matches!(noted, Ok(Ok(()))) {
        tracing::warn!("cannot note how far the store has come");
    }
    Ok(())
}

async fn start(arguments: Arguments) -> anyhow::Result<(Arc<Server>, Drain, Arc<store::Witness>)> {
    let Arguments { namespace, sidecar, .. } = &arguments;
    let client = kube::Client::try_default().await.context("cannot find the Kubernetes API")?;
    let lifetimes = certificates::Lifetimes { root: arguments.root_lifetime.0, leaf: arguments.certificate_lifetime.0 };
    let (authority, key) = certificates::keep(client.clone(), namespace, lifetimes).await?;
    let key = OperatorKey::new(&key);
    let witness =
        Arc::new(store::Witness::new(kube::Api::namespaced(client.clone(), namespace), &arguments.store, &key));
    let store = witness.open(&arguments.store).await?;
    let resolver = std::fs::read_to_string("/etc/resolv.conf").context("cannot find the cluster's domain")?;
    let cluster_domain = cluster::domain(&resolver).to_owned();
    // In full, for pods that have no search domains.
    let operator = format!("{NAME}.{namespace}.svc.{cluster_domain}.:{SIDECARS_PORT}");
    let installation = discovery::Installation {
        namespace: namespace.clone(),
        cluster_domain,
        has_broker: arguments.broker.nats.is_some(),
    };
    let watched = watching::spawn(&client, installation).await;
    let cluster = Arc::new(cluster::Cluster { client: client.clone(), ended_pods: watched.ended_pods });

    let egress = arguments.egress.clone();
    egress.trust.check()?;
    let engine = Settings {
        backlog: arguments.backlog,
        memory: arguments.memory_limit,
        calls_per_destination: arguments.calls_per_destination,
        quota: arguments.ledger_quota_mib << 20,
        egress: egress.clone(),
        key,
        collector: arguments.otlp.clone(),
    };
    let api_url = format!("http://{API_SERVICE}.{namespace}");
    let mut broker = arguments.broker.clone();
    if let Some((url, secret)) = broker.nats.as_mut().zip(arguments.trial_nats_secret.as_ref()) {
        *url = trial_broker::with_token(url, &kube::Api::namespaced(client.clone(), namespace), secret).await?;
    }
    let settings = sagamesh_server::Settings {
        engine,
        broker: Nats::connect(broker).await?,
        is_lasting: true,
        topology: watched.topology.clone(),
        authority: authority.clone(),
        api_url,
    };
    let server = Server::launch(store, cluster.clone(), settings).await?;

    let drain = Drain::default();
    let injector = inject::Injector { sidecar: sidecar.clone(), operator: operator.clone() };
    let webhooks = webhooks::Webhooks {
        injector,
        authority: authority.clone(),
        egress,
        cluster: cluster.clone(),
        topology: watched.topology.clone(),
        namespace: namespace.clone(),
    };
    let door = sign_in::Door::new(client.clone(), server.clone());
    supervise("deleting old sign-ins", door.clone().sweep());
    webhooks.serve(Listener::bind_everywhere(WEBHOOK_PORT)?, door.router(), server.credentials.clone(), &drain);
    server.accept_sidecars(Listener::bind_everywhere(SIDECARS_PORT)?, cluster.clone());
    server.serve_pods(Listener::bind_everywhere(MESH_PORT)?, Listener::bind_everywhere(API_PORT)?);
    server.serve_admin(Listener::bind((Ipv4Addr::LOCALHOST, PEOPLES_PORT).into())?);
    api::serve_health(|| Listener::bind_everywhere(ADMIN_PORT))?;
    supervise(
        "writing status counters",
        status::counters::publish_all(client.clone(), server.clone(), watched.reports),
    );
    supervise(
        "reconciling ApiGateways",
        gateways::Reconciler { cluster, server: server.clone(), authority, pods: arguments.gateway, operator }.run(),
    );
    supervise(
        "reconciling SagaRuns",
        saga_runs::reconcile_all(client, server.runs.clone(), server.store.clone(), watched.topology),
    );
    supervise("noting how far the store has come", witness.clone().follow(server.store.clone()));
    Ok((server, drain, witness))
}
