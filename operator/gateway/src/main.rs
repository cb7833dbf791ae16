//! `sagamesh-gateway`

use std::{net::IpAddr, sync::Arc, time::Duration};

use anyhow::Context;
use clap::Parser;
use sagamesh_gateway::{Gateway, PORT};
use sagamesh_net::{
    drain::{Drain, termination},
    listener::Listener,
    telemetry::{self, LogFilter, LogFormat},
    tls::Credentials,
};
use sagamesh_sidecar::{
    link::Link,
    pod::{self, ADMIN_PORT},
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Serves one ApiGateway. The operator runs it and gives it its settings.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(flatten)]
    operator: pod::Operator,
    /// The container's, in bytes.
    #[arg(long, env = "SAGAMESH_MEMORY_LIMIT", default_value_t = sagamesh_gateway::MEMORY_LIMIT)]
    memory_limit: usize,
    /// Listen on this one address.
    #[arg(long)]
    bind: Option<IpAddr>,
    /// A level, with further ones for modules, as in info,sagamesh_engine=debug.
    #[arg(long, env = "SAGAMESH_LOG", default_value = "info")]
    log: LogFilter,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let Arguments { operator, memory_limit, bind, log } = Arguments::parse();
    telemetry::log(log, LogFormat::Json);
    rlimit::increase_nofile_limit(1 << 18).context("cannot raise the limit of open files")?;
    let listen = |port| bind.map_or_else(|| Listener::bind_everywhere(port), |ip| Listener::bind((ip, port).into()));
    let (link, drain) = (Link::new(Credentials::generate()?), Drain::default());
    operator.follow(&link);

    let mut terminated = std::pin::pin!(termination());
    let gateway = tokio::select! {
        gateway = Gateway::start(link, memory_limit, drain.clone()) => gateway,
        result = &mut terminated => return Ok(result?),
    };
    Arc::clone(&gateway).listen(listen(PORT)?);
    pod::admin::spawn(listen(ADMIN_PORT)?, move || gateway.is_ready(), Vec::new(), None);
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "serving");
    terminated.await?;
    drain.finish(Duration::from_secs(20)).await;
    Ok(())
}
