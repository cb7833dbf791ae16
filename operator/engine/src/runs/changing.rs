//! What reaches a run from outside: commands, events, and late records. Each is on disk before its method returns, and
//! whichever replica owns the run takes it from there.

use std::time::Duration;

use sagamesh_crds::events::CloudEvent;
use sagamesh_ledger::entry::Reach;
use sagamesh_saga::{CallId, Command, Event, Instruction, LateRecord, Phase, Record, Relative, Run, RunView};
use sagamesh_store::{Found, RunName};
use sagamesh_wire::{ClaimId, Ending, EntryId, EntryKey, Reading};

use super::Runs;
use crate::{
    Error,
    histories::{OTHER_KEY, unreadable_view},
};

impl Runs {
    pub async fn command(&self, name: &RunName, instruction: impl Into<Instruction>) -> Result<RunView, Error> {
        let instruction = instruction.into();
        let Instruction { command, by, .. } = &instruction;
        let found = self.find(name).await?.ok_or(Error::NotFound)?;
        let is_set_aside = found.is_set_aside();
        match self.histories.amend(&found, |run| run.obey(instruction.clone(), self.clock.now())).await? {
            Ok(view) => Ok(view),
            Err(unreadable) if matches!(command, Command::Abandon { .. }) => {
                tracing::info!(saga = name.saga, run = name.name, by, "a run that cannot be read was abandoned");
                self.histories.abandon_unreadable(&found, &unreadable, by.as_deref()).await
            }
            Err(unreadable) if unreadable_view(&found, &unreadable).phase == Phase::Abandoned => {
                Err(Error::Conflict("the run is Abandoned".into()))
            }
            Err(unreadable) if is_set_aside && instruction.definition.is_some() => {
                Err(Error::Conflict(format!("{unreadable}; it can be moved only once a plain retry has taken it up")))
            }
            Err(unreadable) if is_set_aside && let Command::Retry { note, .. } = command => {
                let repaired = Event::Repaired { how: "retry".into(), note: note.clone() };
                let events = by.iter().cloned().map(Event::Author).chain([repaired]);
                let records = Vec::from_iter(events.map(|event| Record { at: self.clock.now(), event }));
                tracing::info!(saga = name.saga, run = name.name, by, "a run that was set aside was retried");
                self.histories.take_up(&found, &unreadable, &records).await
            }
            Err(unreadable) if is_set_aside || unreadable.0 == OTHER_KEY => {
                Err(Error::Conflict(unreadable.to_string()))
            }
            Err(unreadable) => Err(Error::Conflict(format!("{unreadable}; it can only be abandoned"))),
        }
    }

    /// Takes the data out of an ended run, and then out of its children. To repeat it after a failure does the rest.
    pub async fn erase(&self, name: &RunName, by: &str, note: &str) -> Result<RunView, Error> {
        let stored = self.histories.read(name).await?.ok_or(Error::NotFound)?;
        let children = stored.decoded.as_ref().map(|(run, history)| run.all_children(history)).unwrap_or_default();
        let found = { stored }.found;
        let view = match self.histories.erase(&found, by, note, self.clock.now()).await? {
            Ok(view) => view,
            Err(unreadable) => match unreadable_view(&found, &unreadable) {
                view if view.phase == Phase::Abandoned => self.histories.erase_unreadable(&found, view, by).await?,
                _ => return Err(Error::Conflict(format!("{unreadable}; abandon it first"))),
            },
        };
        for Relative { saga, id } in children {
            let child = RunName { namespace: name.namespace.clone(), saga, name: id };
            match Box::pin(self.erase(&child, by, note)).await {
                Ok(_) | Err(Error::NotFound) => {}
                Err(Error::Conflict(why)) => {
                    let which = format!("run {} of {}", child.name, child.saga);
                    return Err(Error::Conflict(format!("the run is erased, but not its child, {which}: {why}")));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(view)
    }

    /// Gives a run an event that names it. `listen` is the identity of what found the run.
    pub async fn correlate(
        &self,
        found: &Found,
        listen: &str,
        event: &CloudEvent,
        was_kept: bool,
    ) -> Result<(), Error> {
        let amended =
            self.histories.amend(found, |run| run.correlate(listen, event, was_kept, self.clock.now())).await?;
        amended.map(drop).map_err(|unreadable| Error::Invalid(format!("run {}: {unreadable}", found.name.name)))
    }

    /// A sidecar's record of a claim. Returns whether repeats get its response.
    ///
    /// The sidecar sends it until this succeeds, so a run learns of a late one at least once.
    pub async fn record(&self, entry: &EntryId, claim: ClaimId, ending: Ending, ttl: Duration) -> Result<bool, Error> {
        let is_success = matches!(ending, Ending::Responded { status: ..400, .. });
        let mut recorded = self.ledger.record(entry, claim, ending, ttl).await?;
        let record = match (is_success, recorded.was_fenced) {
            (false, _) => LateRecord::NoSuccess,
            (true, false) => LateRecord::Success,
            (true, true) => LateRecord::SuccessPastBarrier,
        };
        // A resend may have fenced it, and then its run has gone on without closing the key.
        if let (LateRecord::SuccessPastBarrier, None, EntryKey::Saga(key)) = (record, &recorded.late, &entry.key)
            && let Some((uid, _)) = key.split_once('.')
            && let Some(run) = self.histories.store.name_of(uid.into()).await?
        {
            let reading = Box::pin(self.ledger.close(entry, &run, Reach::InDoubt)).await?;
            recorded.late = Some((run, reading));
        }
        if let (EntryKey::Saga(key), Some((run, reading))) = (entry.key.clone(), recorded.late)
            && let Some(found) = self.histories.store.find(run).await?
        {
            let reading = Box::pin(self.decode(&found, &key, reading)).await?;
            let report = |run: &mut Run| {
                run.report(&key, &reading, record, self.clock.now());
                Ok(())
            };
            if let Err(unreadable) = Box::pin(self.histories.amend(&found, report)).await?
                && (found.is_set_aside() || unreadable.0 == OTHER_KEY)
                && unreadable_view(&found, &unreadable).phase != Phase::Abandoned
            {
                return Err(Error::Conflict(unreadable.to_string()));
            }
        }
        Ok(recorded.replays)
    }

    async fn decode(&self, found: &Found, key: &str, reading: Reading) -> Result<Reading, Error> {
        let plan = self.stored_plan(&found.definition).await?;
        let Some(call) = plan.as_ref().and_then(|plan| CallId::of_key(plan, key)?.0.spec(plan)) else {
            return Ok(reading);
        };
        let decoded = self.drivers.transport.decode(&found.name, call, reading).await;
        decoded.ok_or_else(|| Error::Conflict("the response cannot be decoded for now".into()))
    }
}
