//! The engine, the sidecars and the saboteurs of a drill, all in this process and on a store of its own.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, bail};
use sagamesh_crds::{
    Json,
    manifest::{Content, Resource},
    saga::Plan,
};
use sagamesh_engine::{Settings, StartOptions, egress::Egress};
use sagamesh_ledger::OperatorKey;
use sagamesh_saga::{Command, RunView};
use sagamesh_server::{Server, authority::Authority};
use sagamesh_store::{Error, Location, RunName, Store};
use tokio::{runtime::Runtime, sync::watch, time::Instant};

use super::{
    case::Fault,
    saboteur::{REFUSER, Saboteur, Stage},
};
use crate::dev::{Local, LocalService, Process, Services, Sidecars};

const POLL: Duration = Duration::from_millis(10);

/// On a runtime of its own, so that it can be ended between any two of its steps, as by SIGKILL.
struct Operator {
    server: Arc<Server>,
    runtime: Option<Runtime>,
}

impl Drop for Operator {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

/// What outlives an operator.
struct Premises {
    local: Arc<Local>,
    authority: Arc<Authority>,
    directory: tempfile::TempDir,
}

pub struct Rehearsal {
    saga: RunName,
    operator: Option<Operator>,
    sidecars: Sidecars,
    saboteur: Arc<Saboteur>,
    premises: Premises,
}

impl Premises {
    async fn launch(&self) -> anyhow::Result<Operator> {
        let store = loop {
            match Store::open(Location::Sqlite(self.directory.path().join("drill.db")), Default::default()).await {
                Err(Error::InUse(_)) => tokio::time::sleep(POLL).await,
                opened => break opened?,
            }
        };

        let settings = sagamesh_server::Settings {
            engine: Settings::new(OperatorKey::new(b"drill")),
            broker: None,
            is_lasting: false,
            topology: self.local.topology.subscribe(),
            authority: watch::channel(self.authority.clone()).1,
            api_url: String::new(),
        };
        let runtime = sagamesh_server::runtime()?;
        match runtime.spawn(Server::launch(store, self.local.clone(), settings)).await? {
            Ok(server) => Ok(Operator { server, runtime: Some(runtime) }),
            Err(error) => {
                runtime.shutdown_background();
                Err(error.into())
            }
        }
    }
}

impl Rehearsal {
    pub async fn start(saga: RunName, mut resources: Vec<Resource>, services: &Services) -> anyhow::Result<Self> {
        let (saboteur, mut services) = (Arc::new(Saboteur::default()), services.clone());
        for address in services.service.iter_mut().chain(&mut services.plain).flat_map(|service| &mut service.addresses)
        {
            *address = saboteur.stand_before(Some(*address))?;
        }
        let addresses = vec![saboteur.stand_before(None)?];
        services.plain.push(LocalService { name: REFUSER.into(), namespace: None, addresses });
        let (processes, listeners) = Process::all(&services)?;
        let local = Arc::new(Local::new(processes, Egress::default()));
        // With no broker they would only complain.
        resources.retain(|resource| !matches!(resource.content, Content::Outbox(_) | Content::Subscription(_)));
        local.load(resources);
        let premises = Premises { local, authority: Authority::ephemeral()?.into(), directory: tempfile::tempdir()? };
        let operator = premises.launch().await?;
        let sidecars = Sidecars::start(&operator.server, &premises.local, listeners).await?;
        Ok(Self { saga, operator: Some(operator), sidecars, saboteur, premises })
    }

    fn server(&self) -> anyhow::Result<Arc<Server>> {
        Ok(self.operator.as_ref().context("the engine did not start again")?.server.clone())
    }

    async fn restart(&mut self) -> anyhow::Result<()> {
        self.sidecars.operator.send_replace(None);
        self.operator = None;
        self.operator = Some(self.premises.launch().await?);
        self.sidecars.operator.send_replace(Some(self.server()?));
        Ok(())
    }

    /// Returns the run once nothing more will come of it, and whether the fault was done.
    pub async fn play(
        &mut self,
        id: &str,
        plan: Arc<Plan>,
        input: Json,
        signals: &[(String, Json)],
        fault: Fault,
        timeout: Duration,
    ) -> anyhow::Result<(RunView, bool)> {
        let (name, deadline) = (RunName { name: id.into(), ..self.saga.clone() }, Instant::now() + timeout * 60);
        self.saboteur.arm(fault, timeout);
        let (runs, named) = (self.server()?.runs.clone(), name.clone());
        // The run's driver is spawned by the task that starts it, and has to die with the operator.
        let starting =
            async move { runs.start(&named, Some(&plan), input, StartOptions::default(), Duration::ZERO).await };
        self.operator
            .as_ref()
            .and_then(|operator| operator.runtime.as_ref())
            .context("no engine")?
            .spawn(starting)
            .await??;
        loop {
            if *self.saboteur.stage.borrow() == Stage::AwaitsRestart {
                self.restart().await?;
                self.saboteur.stage.send_replace(Stage::Struck);
            }
            if let Some(address) = *self.saboteur.unreachable.lock() {
                bail!("nothing listens at {address}");
            }
            let runs = self.server()?.runs.clone();
            let run = runs.get(&name, Duration::ZERO).await?;
            let awaited = run.remedies.as_ref().map(|remedies| remedies.signals.clone()).unwrap_or_default();
            if let Some((signal, body)) = signals.iter().find(|(signal, _)| awaited.contains(signal)).cloned() {
                runs.command(&name, Command::Signal { name: signal, body }).await?;
            } else if run.is_at_rest() || Instant::now() > deadline {
                break;
            }
            tokio::time::sleep(POLL).await;
        }
        let (struck, runs) = (self.saboteur.disarm().await, self.server()?.runs.clone());
        let run = runs.get(&name, Duration::ZERO).await?;
        if !run.phase.is_end() || run.stuck.is_some() {
            // Or it would keep its locks from the next run.
            runs.command(&name, Command::Abandon { note: String::new() }).await?;
        }
        Ok((run, struck))
    }

    pub async fn stop(self) {
        self.sidecars.drain.finish(Duration::from_secs(1)).await;
    }
}
