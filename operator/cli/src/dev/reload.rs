//! Following the manifests as they are edited.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use sagamesh_crds::saga_run::SagaRunSpec;
use sagamesh_server::Server;
use sagamesh_store::RunName;

use super::local::Local;
use crate::files::Files;

const POLL: Duration = Duration::from_millis(100);

pub async fn start_runs(server: &Server, local: &Local, runs: Vec<(RunName, SagaRunSpec)>) -> HashSet<RunName> {
    let mut started = HashSet::new();
    for (name, spec) in runs {
        let plan = local.topology.borrow().catalog.saga(&name.namespace, &name.saga);
        match server.runs.start_declared(&server.store, &name, plan.as_ref(), spec.input()).await {
            Ok(_) | Err(sagamesh_engine::Error::Expired(_)) => drop(started.insert(name)),
            Err(_) if plan.is_none() => {
                tracing::error!("the SagaRun {} names the Saga {}, which is not here", name.name, name.saga)
            }
            Err(error) => tracing::error!("cannot start the SagaRun {}: {error}", name.name),
        }
    }
    started
}

/// What cannot be read or is not valid changes nothing.
pub async fn follow(
    paths: Vec<PathBuf>,
    mut loaded: Files,
    mut started: HashSet<RunName>,
    local: Arc<Local>,
    server: Arc<Server>,
) {
    if paths.iter().any(|path| path == Path::new("-")) {
        // Standard input cannot be read again.
        return std::future::pending().await;
    }
    let mut seen = None;
    loop {
        tokio::time::sleep(POLL).await;
        let current = Files::read(&paths).ok().filter(|files| *files != loaded);
        // A file that is being saved is empty or half written for a moment, so a change must be seen twice.
        let Some(files) = std::mem::replace(&mut seen, current).filter(|earlier| Some(earlier) == seen.as_ref()) else {
            continue;
        };
        match files.resources() {
            Ok(resources) => {
                let mut runs = local.load(resources);
                runs.retain(|(name, _)| !started.contains(name));
                started.extend(start_runs(&server, &local, runs).await);
                tracing::info!("reloaded the manifests");
            }
            Err(error) => tracing::error!("keeping the last good manifests, since {error}"),
        }
        loaded = files;
    }
}
