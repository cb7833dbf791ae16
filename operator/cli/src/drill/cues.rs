//! Giving a run and its children the signals and events that they wait for.

use std::{collections::BTreeSet, time::Duration};

use sagamesh_crds::{Json, events::CloudEvent, saga::Step};
use sagamesh_engine::Runs;
use sagamesh_saga::{Command, REMINDS, RunView};
use sagamesh_store::RunName;

use super::broker::Topics;

/// By the signal's name, or the event's type.
pub struct Cues {
    signals: Vec<(String, Json)>,
    events: Vec<(String, Json)>,
    /// The runs and steps whose events have been published.
    published: BTreeSet<(String, String)>,
}

/// `{id}` in it stands for the run's id.
pub fn for_run(json: &Json, id: &str) -> anyhow::Result<Json> {
    Json::parse(json.text().replace("{id}", id).as_bytes()).map_err(anyhow::Error::msg)
}

impl Cues {
    pub fn new(signals: &[(String, Json)], events: &[(String, Json)]) -> Self {
        Self { signals: signals.into(), events: events.into(), published: BTreeSet::new() }
    }

    /// Returns the option that is missing for a step that waits, if one is.
    pub async fn give(
        &mut self,
        runs: &Runs,
        topics: &Topics,
        name: &RunName,
        run: &RunView,
    ) -> anyhow::Result<Option<String>> {
        let Some(plan) = runs.plan_of(name).await? else { return Ok(None) };
        for (step, _) in plan.steps.iter().zip(&run.steps).filter(|(_, view)| view.state == "Awaiting") {
            if let Some(missing) = self.give_to_step(runs, topics, name, run, step).await? {
                return Ok(Some(missing));
            }
        }
        for child in run.children.iter().filter(|_| !run.phase.is_end()) {
            let name = RunName { namespace: name.namespace.clone(), saga: child.saga.clone(), name: child.id.clone() };
            if let Ok(child) = runs.get(&name, Duration::ZERO).await
                && let Some(missing) = Box::pin(self.give(runs, topics, &name, &child)).await?
            {
                return Ok(Some(missing));
            }
        }
        Ok(None)
    }

    async fn give_to_step(
        &mut self,
        runs: &Runs,
        topics: &Topics,
        name: &RunName,
        run: &RunView,
        step: &Step,
    ) -> anyhow::Result<Option<String>> {
        let is_reminder =
            |item: &sagamesh_saga::HistoryItem| item.message == REMINDS && item.step.as_ref() == Some(&step.name);
        let Some(awaits) =
            step.awaits().filter(|awaits| awaits.remind.is_none() || run.history.iter().any(is_reminder))
        else {
            return Ok(None);
        };
        let Some(listen) = awaits.event() else {
            let Some((signal, body)) = self.signals.iter().find(|(signal, _)| *signal == awaits.signal) else {
                return Ok(Some(format!("it awaits a signal; pass --signal {}=JSON", awaits.signal)));
            };
            runs.command(name, Command::Signal { name: signal.clone(), body: for_run(body, &name.name)? }).await?;
            return Ok(None);
        };
        for (kind, data) in &self.events {
            let id = format!("{}.{}", name.name, step.name);
            let event = CloudEvent::new(["drill", &id, kind], None, Some(for_run(data, &name.name)?), [])
                .map_err(anyhow::Error::msg)?;
            match listen.run_of(&event) {
                None => continue,
                Some(Ok(id)) if id == name.name => {}
                Some(_) => {
                    return Ok(Some(format!(
                        "the runId of step {} does not find the run in --event {kind}; put {{id}} there",
                        step.name
                    )));
                }
            }
            if self.published.insert((name.name.clone(), step.name.clone())) {
                topics.add(&listen.topic.seen_from(&name.namespace), &event);
            }
            return Ok(None);
        }
        Ok(Some(format!("step {} awaits an event; pass --event TYPE=JSON", step.name)))
    }
}
