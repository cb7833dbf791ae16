//! The runs of one world: the first, and the children below it.

use std::sync::Arc;

use sagamesh_crds::{Json, saga::Step};
use sagamesh_saga::{CallId, Command, HistoryItem, Record, Run};
use sagamesh_store::RunName;

use crate::{
    sagas::{Habits, Saga},
    world::World,
};

/// The place of the first run among the members.
pub const ROOT: usize = 0;

/// A run that has been started, or that its parent is about to start.
#[derive(Clone)]
pub struct Member {
    pub name: RunName,
    pub saga: Arc<Saga>,
    pub parent: Option<Call>,
    pub has_completed: bool,
}

/// A call of one of the members.
#[derive(Clone, Copy)]
pub struct Call {
    pub run: usize,
    pub id: CallId,
}

impl World {
    pub fn member(&self, run: usize) -> Member {
        self.state().members[run].clone()
    }

    pub fn place_of(&self, name: &RunName) -> Option<usize> {
        self.state().members.iter().position(|member| member.name == *name)
    }

    pub fn saga_of(&self, run: usize) -> Arc<Saga> {
        self.state().members[run].saga.clone()
    }

    pub fn habits(&self, call: Call) -> Habits {
        self.saga_of(call.run).habits(call.id.step, call.id.item)
    }

    pub fn add_member(&self, saga: &str, id: &str, parent: Option<Call>) -> Option<usize> {
        let name = RunName { namespace: "shop".into(), saga: saga.into(), name: id.into() };
        if self.place_of(&name).is_some() {
            return None;
        }
        let saga = self.sagas.iter().find(|known| known.name == saga).unwrap().clone();
        let mut state = self.state();
        let run = state.members.len();
        for (index, step) in saga.plan.steps.iter().enumerate() {
            if step.is_compensate_only() && !saga.habits(index, 0).is_skipped {
                state.truths.entry((run, index, 0)).or_default().stands = true;
            }
        }
        state.members.push(Member { name, saga, parent, has_completed: false });
        Some(run)
    }

    /// A reviewer's signal says nothing of the action.
    pub fn schedule_reviews(self: &Arc<Self>, run: usize) {
        let saga = self.saga_of(run);
        for (index, step) in saga.plan.steps.iter().enumerate() {
            if let Some(awaits) =
                step.awaits().filter(|awaits| awaits.is_for_signal() && !saga.habits(index, 0).works_later)
            {
                let (name, body) = (awaits.signal.clone(), Json::object([("ok", Json::of(&!self.one_in(4)))]));
                self.sometime(0.9, async move |world| world.command(run, Command::Signal { name, body }).await);
            }
        }
    }

    /// A child that completes is its parent's effect, or the undoing of that.
    pub fn note_completed_children(&self) {
        let members = self.state().members.clone();
        for (run, member) in members.iter().enumerate().filter(|(_, member)| !member.has_completed) {
            let is_completed =
                self.state().database.row_of(&member.name).is_some_and(|row| row.summary.phase == "Completed");
            if let Some(call) = member.parent.filter(|_| is_completed) {
                self.state().members[run].has_completed = true;
                self.truth(call).take_effect(call.id.undo);
            }
        }
    }

    /// The calls that started this run and each of its parents, the nearest first.
    pub fn calls_above(&self, run: usize) -> Vec<Call> {
        std::iter::successors(self.member(run).parent, |call| self.member(call.run).parent).collect()
    }

    /// The actions that the services have a record for.
    pub fn calls_with_truths(&self) -> Vec<Call> {
        let action = |&(run, step, item): &_| Call { run, id: CallId { step, item, undo: false } };
        self.state().truths.keys().map(action).collect()
    }

    pub fn records(&self, run: usize) -> Vec<Record> {
        let (name, state) = (self.member(run).name, self.state());
        let texts = state.database.row_of(&name).into_iter().flat_map(|row| &row.history);
        texts.flat_map(|text| crate::store::read_records(text)).collect()
    }

    /// `None` for a child that was never started.
    pub fn stored_run(&self, run: usize) -> Option<Run> {
        let records = self.records(run);
        (!records.is_empty()).then(|| Run::restore(self.saga_of(run).plan.clone(), &records).unwrap())
    }

    pub fn story(&self) -> String {
        let line = |item: HistoryItem| {
            format!("{:>8} {:6} {}\n", item.at.as_millisecond(), item.step.unwrap_or_default(), item.message)
        };
        let members = self.state().members.clone();
        let stories = members.iter().enumerate().filter_map(|(run, member)| {
            let timeline: String = self.stored_run(run)?.narrate(&self.records(run)).into_iter().map(line).collect();
            Some(format!("{run}: {} {}\n{timeline}", member.name.name, member.saga.plan.source))
        });
        format!("{}{:?}", String::from_iter(stories), self.state().truths)
    }
}

/// How many items or alternatives it has.
pub fn units(step: &Step) -> usize {
    if step.for_each.is_some() { crate::sagas::ITEMS } else { step.variants().count() }
}
