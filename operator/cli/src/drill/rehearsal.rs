//! The engine, the sidecars and the saboteurs of a drill, all in this process and on a store of its own.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, bail};
use sagamesh_crds::{
    Json,
    manifest::{Content, Resource},
    saga::{Plan, Step},
};
use sagamesh_engine::{Settings, StartOptions, egress::Egress};
use sagamesh_ledger::OperatorKey;
use sagamesh_saga::{Command, RunView, StepView};
use sagamesh_server::{Server, authority::Authority};
use sagamesh_store::{Error, Location, RunName, Store};
use tokio::{runtime::Runtime, sync::watch, time::Instant};

use super::{
    barriers,
    broker::Topics,
    case::{Case, Fault},
    cues::Cues,
    saboteur::{REFUSER, Saboteur, Sighting, Stage},
    stubs::Stubs,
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
    topics: Arc<Topics>,
    directory: tempfile::TempDir,
}

pub struct Rehearsal {
    saga: RunName,
    operator: Option<Operator>,
    sidecars: Sidecars,
    saboteur: Arc<Saboteur>,
    premises: Premises,
}

pub struct Played {
    pub run: RunView,
    /// Whether the fault was done.
    pub struck: bool,
    /// What the run waits for, and was not given.
    pub missing: Option<String>,
    pub sighting: Sighting,
}

fn is_over(run: &RunView) -> bool {
    let is_announcing =
        |step: &StepView| step.name == Step::ON_END && matches!(step.state.as_str(), "Running" | "Settling");
    run.stuck.is_some() || (run.phase.is_end() && !run.steps.iter().any(is_announcing))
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
            engine: Settings { egress: self.local.egress.clone(), ..Settings::new(OperatorKey::new(b"drill")) },
            broker: Some(self.topics.clone()),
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
    pub async fn start(
        saga: RunName,
        mut resources: Vec<Resource>,
        services: &Services,
        stubs: &Arc<Stubs>,
    ) -> anyhow::Result<Self> {
        let (saboteur, mut services) = (Arc::new(Saboteur::default()), services.clone());
        for address in services.service.iter_mut().chain(&mut services.plain).flat_map(|service| &mut service.addresses)
        {
            *address = saboteur.stand_before(Some(*address))?;
        }
        let addresses = vec![saboteur.stand_before(None)?];
        services.plain.push(LocalService::plain(REFUSER, addresses));
        let (processes, listeners) = Process::all(&services)?;
        // A barrier's database is on loopback. A Saga that calls loopback itself has been refused.
        let egress = Egress { loopback: true, stand_ins: services.stand_ins(), ..Egress::default() };
        let local = Arc::new(Local::new(processes, egress));
        // Only the saga is drilled.
        resources.retain(|resource| !matches!(resource.content, Content::Outbox(_) | Content::Subscription(_)));
        local.load(resources);
        let topics = Topics::new(saboteur.clone(), stubs.clone()).into();
        let premises =
            Premises { local, topics, authority: Authority::ephemeral()?.into(), directory: tempfile::tempdir()? };
        let operator = premises.launch().await?;
        let sidecars = Sidecars::start(&operator.server, &premises.local, listeners, None).await?;
        barriers::breach(&operator.server).await?;
        Ok(Self { saga, operator: Some(operator), sidecars, saboteur, premises })
    }

    fn server(&self) -> anyhow::Result<Arc<Server>> {
        Ok(self.operator.as_ref().context("the engine did not start again")?.server.clone())
    }

    pub async fn breach(&self) -> anyhow::Result<Option<String>> {
        barriers::breach(&*self.server()?).await
    }

    async fn restart(&mut self) -> anyhow::Result<()> {
        self.sidecars.operator.send_replace(None);
        self.operator = None;
        self.operator = Some(self.premises.launch().await?);
        self.sidecars.operator.send_replace(Some(self.server()?));
        Ok(())
    }

    /// Returns once nothing more will come of the run.
    pub async fn play(
        &mut self,
        id: &str,
        plan: Arc<Plan>,
        input: Json,
        mut cues: Cues,
        case: &Case,
        timeout: Duration,
    ) -> anyhow::Result<Played> {
        let (name, deadline) = (RunName { name: id.into(), ..self.saga.clone() }, Instant::now() + timeout * 60);
        self.saboteur.arm(case.fault, timeout);
        *self.premises.topics.marked_type.lock() = case.marked_type(&plan);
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
        let missing = loop {
            if *self.saboteur.stage.borrow() == Stage::AwaitsRestart {
                self.restart().await?;
                self.saboteur.stage.send_replace(Stage::Struck);
            }
            if let Some(address) = *self.saboteur.unreachable.lock() {
                bail!("nothing listens at {address}");
            }
            let runs = self.server()?.runs.clone();
            let run = runs.get(&name, Duration::ZERO).await?;
            let is_to_be_cancelled = |step: &StepView| {
                let is_waiting = matches!(step.state.as_str(), "Awaiting" | "Polling" | "Sleeping");
                case.fault == Fault::Cancelled && case.step.as_ref() == Some(&step.name) && is_waiting
            };
            if run.steps.iter().any(is_to_be_cancelled) {
                self.saboteur.strike();
                runs.command(&name, Command::Cancel { note: String::new() }).await?;
            } else if is_over(&run) || Instant::now() > deadline {
                break None;
            } else if let Some(missing) = cues.give(&runs, &self.premises.topics, &name, &run).await? {
                break Some(missing);
            }
            tokio::time::sleep(POLL).await;
        };
        let (struck, runs) = (self.saboteur.disarm().await, self.server()?.runs.clone());
        let run = runs.get(&name, Duration::ZERO).await?;
        if !run.phase.is_end() || run.stuck.is_some() {
            // Or it would keep its locks from the next run.
            runs.command(&name, Command::Abandon { note: String::new() }).await?;
        }
        Ok(Played { run, struck, missing, sighting: *self.saboteur.sighting.lock() })
    }

    pub async fn stop(self) {
        self.sidecars.drain.finish(Duration::from_secs(1)).await;
    }
}
