//! Starting a run, once.

use std::{collections::HashMap, sync::Arc, time::Duration};

use sagamesh_crds::{
    Json,
    saga::{Lock, Locks, Plan, Sensitive},
};
use sagamesh_saga::{EnqueuedRequest, Parent, Phase, Run, RunView, Start, Starter};
use sagamesh_store::{self as store, Declared, RunName, Store};
use tokio::time::Instant;

use super::Runs;
use crate::{Error, active::ActiveRun, drivers::Begun, histories::show_pause};

/// In characters.
pub const MAX_ID: usize = 255;
/// Of an input or a signal.
pub const MAX_PAYLOAD: usize = 1 << 20;

/// What a run may start with, beside its input.
#[derive(Default)]
pub struct StartOptions {
    pub parent: Option<Parent>,
    pub starter: Option<Starter>,
    pub enqueued: Option<EnqueuedRequest>,
    pub lock: Option<Lock>,
    /// The parts of the input that are sensitive to its parent.
    pub sensitive: Sensitive,
}

pub fn check_id(id: &str) -> Result<(), Error> {
    if !(1..=MAX_ID).contains(&id.chars().count()) || id.contains('\0') {
        return Err(Error::Invalid(format!("a run's id is from 1 to {MAX_ID} characters, none of them NUL")));
    }
    Ok(())
}

/// A child would wait for its own parent if it took a key that is held for it. It takes the key within that one, so that
/// it still waits for the other children.
fn within_those_held(locks: Vec<Lock>, held: &[Lock]) -> Result<Vec<Lock>, Error> {
    let is_shared = HashMap::<_, _>::from_iter(held.iter().map(|lock| (&lock.key, lock.shared)));
    let mut own = Vec::new();
    for mut lock in locks {
        while is_shared.get(&lock.key) == Some(&false) {
            lock.key.push(Lock::WITHIN);
        }
        if !is_shared.contains_key(&lock.key) {
            own.push(lock);
        } else if !lock.shared {
            let key = Lock::shown(&lock.key);
            let remedy = "list it in the parent's locks.keys";
            return Err(Error::Invalid(format!(
                "it needs the lock {key} to itself, and its parent only shares that; {remedy}"
            )));
        }
    }
    Ok(own)
}

impl Runs {
    /// On disk before it returns. The same id and input find the same run, even once its Saga is gone.
    pub async fn start(
        &self,
        name: &RunName,
        plan: Option<&Arc<Plan>>,
        input: Json,
        options: StartOptions,
        wait: Duration,
    ) -> Result<Arc<RunView>, Error> {
        let deadline = Instant::now() + wait;
        let (view, active) = match plan {
            Some(plan) if plan.is_tracked() => {
                return Err(Error::Conflict(
                    "this Saga tracks a choreography, so only its events start its runs".into(),
                ));
            }
            Some(plan) => self.find_or_begin(name, plan, input, options).await?,
            None => (self.existing(name, &input, self.blinded(options.starter)).await?.ok_or(Error::NotFound)?, None),
        };
        let mut view = self.watch(name, view, active, deadline).await?;
        let pauses = self.histories.pauses.borrow().clone();
        if pauses.of_run(&name.namespace, &name.saga, i64::MAX).now.is_some() {
            show_pause(Arc::make_mut(&mut view), &pauses, &name.namespace, i64::MAX);
        }
        Ok(view)
    }

    /// For the runs that events and enqueued requests start, which nobody waits for.
    pub async fn begin(
        &self,
        name: &RunName,
        plan: &Arc<Plan>,
        input: Json,
        options: StartOptions,
    ) -> Result<(), Error> {
        self.find_or_begin(name, plan, input, options).await.map(drop)
    }

    /// Starts a SagaRun's run, unless `names` has one of that name. Without a plan, it only finds the run.
    pub async fn start_declared(
        &self,
        names: &Store,
        name: &RunName,
        plan: Option<&Arc<Plan>>,
        input: Json,
    ) -> Result<Arc<RunView>, Error> {
        let declared = names.declared(name.clone()).await?;
        let options = StartOptions { starter: Some(Starter::SagaRun), ..StartOptions::default() };
        match (self.start(name, plan.filter(|_| declared.is_none()), input, options, Duration::ZERO).await, declared) {
            (Err(Error::NotFound), Some(Declared { phase })) => {
                Err(Error::Expired(phase.as_deref().and_then(Phase::named)))
            }
            // The run may have been started over the API.
            (Ok(view), None) => Ok(names.declare(name.clone(), None).await.map(|()| view)?),
            (result, _) => result,
        }
    }

    async fn find_or_begin(
        &self,
        name: &RunName,
        plan: &Arc<Plan>,
        input: Json,
        options: StartOptions,
    ) -> Result<(Arc<RunView>, Option<Arc<ActiveRun>>), Error> {
        check_id(&name.name)?;
        let starter = self.blinded(options.starter.clone());
        let refusal =
            match self.begin_new(name, plan, &input, StartOptions { starter: starter.clone(), ..options }).await {
                Ok(Begun::New(view, active)) => return Ok((view, active)),
                Ok(Begun::Blocked(blocker)) => return Err(Error::Locked(blocker)),
                Ok(Begun::Exists) => Error::Conflict("a run with this id has just expired; start it again".into()),
                Err(refusal @ (Error::Invalid(_) | Error::Backlog | Error::Memory)) => refusal,
                Err(error) => return Err(error),
            };
        // What would be refused as a new run is still good as a repeat.
        Ok((self.existing(name, &input, starter).await?.ok_or(refusal)?, None))
    }

    async fn begin_new(
        &self,
        name: &RunName,
        plan: &Arc<Plan>,
        input: &Json,
        options: StartOptions,
    ) -> Result<Begun, Error> {
        let StartOptions { parent, starter, enqueued, lock, mut sensitive } = options;
        sensitive.add(&[], plan.sensitive_in_event(|saga| self.drivers.catalog.borrow().saga(&name.namespace, saga)));
        if input.text().len() > MAX_PAYLOAD {
            return Err(Error::Invalid("the input is over the limit of 1 MiB".into()));
        }
        plan.check_input(input, &sensitive).map_err(Error::Invalid)?;
        let scope =
            || Json::object([("input", input.to_read_once()), ("run", Json::object([("id", Json::of(&name.name))]))]);
        let locks = plan.locks.as_ref().map(|locks| locks.render(&scope())).transpose();
        let locks = locks.map_err(|why| Error::Invalid(format!("locks: {why}")))?;
        let turn = plan.max_concurrent_runs.map(|capacity| Lock::turn(&name.saga, capacity));
        let mut locks = Vec::from_iter(locks.into_iter().flatten().chain(lock).chain(turn));
        if let Some(Starter::Parent(parent)) = &starter {
            locks = within_those_held(locks, &parent.locks)?;
            let mut inherited = Sensitive::default();
            inherited.add(&["input"], sensitive.clone());
            if inherited.is_read_by(plan.locks.iter().flat_map(Locks::expressions)) {
                return Err(Error::Invalid(
                    "its locks read a value that is sensitive to its parent, and are stored in clear".into(),
                ));
            }
        }

        let size = input.text().len() + enqueued.as_ref().map_or(0, |enqueued| enqueued.sealed.len());
        let (name, _memory) = (Arc::new(name.clone()), self.histories.budget.admit(size).ok_or(Error::Memory)?);
        let stopping = || store::Error::Disconnected("the engine is stopping".into());
        if self.drivers.drain.has_begun() {
            return Err(stopping().into());
        }
        let permit = self.drivers.backlog.admit(&name).ok_or(Error::Backlog)?;
        let start = Start {
            id: name.name.clone(),
            uid: self.clock.new_uid().simple().to_string(),
            input: input.clone(),
            locks,
            enqueued,
            parent,
            starter,
            sensitive,
            has_uuid_keys: true,
        };
        let run = Run::new(plan.clone(), start, self.clock.now());
        let begun = self.drivers.begin(name, self.histories.plans.define(plan), run, permit).await;
        Ok(begun.unwrap_or_else(|_| Err(stopping()))?)
    }

    /// A client's credentials are stored only as a keyed hash.
    fn blinded(&self, starter: Option<Starter>) -> Option<Starter> {
        match starter {
            Some(Starter::Client(credentials)) => Some(Starter::Client(self.key().blind(&credentials))),
            other => other,
        }
    }

    async fn existing(
        &self,
        name: &RunName,
        input: &Json,
        starter: Option<Starter>,
    ) -> Result<Option<Arc<RunView>>, Error> {
        let Some(stored) = Box::pin(self.histories.read(name)).await? else { return Ok(None) };
        if let Ok((run, _)) = &stored.decoded {
            if let (Some(Starter::Client(first)), Some(Starter::Client(this))) = (&run.start.starter, &starter)
                && first != this
            {
                return Err(Error::AnotherClient);
            }
            if run.start.input != *input && !run.is_erased() {
                return Err(Error::Conflict("a run with this id was started with another input".into()));
            }
        }
        Ok(Some(stored.view().into()))
    }
}
