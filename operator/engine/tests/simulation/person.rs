//! Someone on call. They look at the services' own records and tell the truth, but they are hasty: they mistype an id,
//! leave out a body, and try repairs that do not fit.

use sagamesh_crds::{
    Json,
    saga::{CallPlan, Kind},
};
use sagamesh_saga::{CallId, Command, Phase, Resolution, WhichCall};
use serde_json::json;

use crate::{family::Call, promises::chosen, sagas::ITEMS, services::record, world::World};

impl World {
    /// Comes when nothing is on its way any more.
    pub async fn repair(&self, member: usize) {
        let Some(run) = self.stored_run(member) else { return };
        let (view, plan) = (run.view("s"), run.plan.clone());
        let Some(name) = run.remedies().step else { return };
        let index = plan.steps.iter().position(|step| step.name == name).unwrap();
        let item =
            if plan.steps[index].for_each.is_some() { self.rng().usize(..ITEMS) } else { chosen(&plan, &view, index) };
        let step = plan.steps[index].of(item);
        let action = Call { run: member, id: CallId { step: index, item, undo: false } };
        let stands = self.truth(action).stands;
        let reason = view.stuck.as_ref().map_or("", |stuck| &stuck.reason);
        let resolution = |call, succeeded: bool, body, note: &str| {
            let outcome = if succeeded { "succeeded" } else { "rejected" }.into();
            Command::Resolve(Resolution {
                step: name.clone(),
                item: Some(item),
                call,
                outcome,
                body,
                note: note.into(),
            })
        };
        let should_not_stand = matches!(view.phase, Phase::Compensating | Phase::Compensated)
            || view.steps[index].state.starts_with("Compensat") && step.for_each.is_none();
        let choice = self.rng().u8(..5);
        match choice {
            0 if self.nothing_could_happen_twice() => {
                _ = self.command(member, Command::Retry { note: String::new(), in_bulk: false }).await
            }
            0 => _ = self.command(member, Command::Retry { note: String::new(), in_bulk: true }).await,
            1 if should_not_stand && step.compensate.is_some() => {
                if self.command(member, resolution(Some(WhichCall::Compensation), true, None, "undone by hand")).await {
                    self.truth(action).stands = false;
                }
            }
            // To resolve a late effect is to say that it has been dealt with.
            _ if reason == "late-effect" || step.action().is_none() => {}
            2 if stands && reason.contains("cannot be sent") => {
                _ = self.command(member, resolution(None, true, None, "it happened")).await
            }
            _ => {
                let body = if self.one_in(3) { json!({"id": "typo"}) } else { record("approved") };
                let call = Some(WhichCall::Action).filter(|_| !stands || self.one_in(2));
                let is_accepted = self
                    .command(member, resolution(call, stands, stands.then(|| Json::of(&body)), "looked it up"))
                    .await;
                self.truth(action).excused |= is_accepted && step.kind == Kind::Retriable;
                // They have seen what landed late.
                self.truth(action).landed_unlocked &= !is_accepted;
            }
        }
    }

    /// `retry` sends under a new key, and the manual says what that risks.
    fn nothing_could_happen_twice(&self) -> bool {
        let state = self.state();
        state.truths.iter().all(|(&(run, index, item), truth)| {
            let step = state.members[run].saga.plan.steps[index].of(item);
            let may_repeat = |call: Option<&CallPlan>| call.is_none_or(|call| call.idempotent);
            let action_may_go = step.kind == Kind::Compensable || truth.times_done == 0 || may_repeat(step.action());
            action_may_go && (truth.times_undone == 0 || may_repeat(step.compensate.as_ref()))
        })
    }
}
