//! Someone on call. They look at the services' own records and tell the truth, but they are hasty: they mistype an id,
//! leave out a body, try repairs that do not fit, and do not wait for a call that may still land.

use sagamesh_crds::{
    Json,
    saga::{CallPlan, Kind, Step},
};
use sagamesh_saga::{CallId, Command, Event, Instruction, Phase, Resolution, Run, WhichCall};
use sagamesh_wire::time::Clock;
use serde_json::json;

use crate::{
    family::Call,
    promises::chosen,
    services::{Sending, record},
    world::{World, wait},
};

/// One look at one item of a flagged step.
struct Visit<'a> {
    world: &'a World,
    run: &'a Run,
    action: Call,
    step: &'a Step,
    /// As the service's records show it.
    stands: bool,
    should_stand: bool,
}

impl World {
    pub async fn repair_all(&self) {
        let members = self.state().members.len();
        for member in (0..members).rev() {
            self.repair(member).await;
        }
    }

    async fn repair(&self, member: usize) {
        let Some(run) = self.stored_run(member) else { return };
        let Some(name) = run.remedies().step else { return };
        let (view, plan) = (run.view("s"), &run.plan);
        let index = plan.steps.iter().position(|step| step.name == name).unwrap();
        let item = self.rng().usize(..view.steps[index].items.unwrap_or(chosen(plan, &view, index) + 1));
        let action = Call { run: member, id: CallId { step: index, item, undo: false } };
        let is_dropped = plan.steps[index].optional
            && (run[action.id].has_failed()
                || (view.steps[index].items.is_none() && view.steps[index].state != "Succeeded"));
        let is_passed_over = view.steps[index].items.is_none() && item < chosen(plan, &view, index);
        let is_undone = matches!(view.phase, Phase::Compensating | Phase::Compensated) && plan.on_end != Some(index);
        let stands = self.truth(action).stands;
        let should_stand = !(is_undone || is_dropped || is_passed_over);
        Visit { world: self, run: &run, action, step: plan.steps[index].of(item), stands, should_stand }.repair().await;
    }

    /// `retry` sends under a new key, and the manual says what that risks.
    fn nothing_has_happened_that_could_twice(&self) -> bool {
        let state = self.state();
        state.truths.iter().all(|(&(run, index, item), truth)| {
            let step = state.members[run].saga.plan.steps[index].of(item);
            let may_repeat = |call: Option<&CallPlan>| call.is_none_or(CallPlan::is_idempotent_by_method);
            let action_may_go = step.kind == Kind::Compensable || truth.times_done == 0 || may_repeat(step.action());
            action_may_go && (truth.times_undone == 0 || may_repeat(step.compensate.as_ref()))
        })
    }
}

impl Visit<'_> {
    async fn repair(&self) {
        let (world, undo) = (self.world, CallId { undo: true, ..self.action.id });
        let calls = [&self.run[self.action.id], &self.run[undo]];
        let is_flagged_for_its_effect = calls.iter().any(|call| call.late_effect || call.unconfirmed);
        // Its flag may be raised while their word is on its way, and that word would then be about what they have not seen.
        if !is_flagged_for_its_effect && self.step.for_each.is_some() && self.run.view("s").stuck.is_none() {
            return;
        }
        if is_flagged_for_its_effect {
            world.truth(self.action).put_repeats_right();
        }
        if self.stands {
            // Whatever was undone before, it was not this effect.
            world.truth(self.action).times_undone = 0;
        }
        let has_no_child_at_work =
            self.step.action().is_some_and(|call| call.child().is_none()) || calls[0].has_abandoned_child();
        let choice = world.rng().u8(..6);
        match choice {
            0 => self.retry().await,
            1 if !self.should_stand => self.undo_by_hand().await,
            _ if self.step.action().is_none() => {}
            // To resolve such a step is to say that it has been dealt with.
            _ if self.stands && !self.should_stand && (self.step.compensate.is_none() || calls[1].late_effect) => {
                self.undo_by_hand().await
            }
            1 if !self.stands && !is_flagged_for_its_effect && has_no_child_at_work => self.act_by_hand().await,
            2 if self.stands && calls[1].is_unsendable() => _ = self.resolve(None, true, None).await,
            _ => self.tell_what_happened().await,
        }
    }

    async fn retry(&self) {
        let in_bulk = !self.world.nothing_has_happened_that_could_twice() || self.world.has_abandoned_work_in_doubt();
        if self.give(|note| Command::Retry { note, in_bulk }).await && !in_bulk {
            let mut state = self.world.state();
            let own = state.truths.iter_mut().filter(|((run, ..), _)| *run == self.action.run);
            own.for_each(|(_, truth)| truth.is_at_risk = true);
        }
    }

    async fn undo_by_hand(&self) {
        if self.resolve(Some(WhichCall::Compensation), true, None).await && self.stands {
            self.world.truth(self.action).take_effect(true);
        }
    }

    async fn act_by_hand(&self) {
        if self.resolve(Some(WhichCall::Action), true, Some(Json::of(&record("approved")))).await {
            let mut truth = self.world.truth(self.action);
            truth.take_effect(false);
            truth.paths.push(format!("/{}", self.run.view("s").phase));
        }
    }

    async fn tell_what_happened(&self) {
        let (world, stands) = (self.world, self.stands);
        let body = if world.one_in(3) { json!({"id": "typo"}) } else { record("approved") };
        let call = Some(WhichCall::Action).filter(|_| !stands || world.one_in(2));
        if self.resolve(call, stands, stands.then(|| Json::of(&body))).await {
            world.truth(self.action).excused |= self.step.kind == Kind::Retriable;
        }
    }

    async fn resolve(&self, call: Option<WhichCall>, succeeded: bool, body: Option<Json>) -> bool {
        let (id, looked_at) = (self.action.id, self.world.now());
        let (step, item) = (self.run.plan.steps[id.step].name.clone(), Some(id.item));
        let outcome = if succeeded { "succeeded" } else { "rejected" }.into();
        let is_accepted =
            self.give(|note| Command::Resolve(Resolution { step, item, call, outcome, body, note })).await;
        if is_accepted {
            let is_warned = self.run.remedies().advice.is_some_and(|advice| advice.contains("may still be working"));
            let unheeded = [false, true].into_iter().filter_map(|undo| {
                let call = &self.run[CallId { undo, ..id }];
                (is_warned && call.verdict.is_some()).then_some(Sending { undo, generation: call.generation })
            });
            self.world.truth(self.action).take_word(looked_at, unheeded);
        }
        is_accepted
    }

    /// Returns whether the timeline has it, since the reply to one that was accepted may be lost.
    async fn give(&self, command: impl FnOnce(String) -> Command) -> bool {
        let (world, own_note) = (self.world, self.world.new_uid().to_string());
        let situation = Some(self.run.view("s").situation());
        let instruction = Instruction { situation, ..command(own_note.clone()).into() };
        let name = world.member(self.action.run).name;
        let reply = world.request(|replica| async move { replica.runs.command(&name, instruction).await }).await;
        if reply.is_none() {
            wait(100_000).await;
        }
        let is_own = |event: &Event| matches!(event, Event::Repaired { note, .. } if *note == own_note);
        let is_accepted = world.records(self.action.run).iter().any(|record| is_own(&record.event));
        world.state().was_repaired |= is_accepted;
        is_accepted
    }
}
