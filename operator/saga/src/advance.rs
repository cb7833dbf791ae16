//! Deciding what follows from a run's state.

use std::{
    collections::BTreeSet,
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use sagamesh_crds::{
    Duration, Json,
    saga::{Kind, MAX_ITEMS, Rendered, Step, StepSet},
};
use sagamesh_wire::{
    ServiceName,
    time::{Millis, millis},
};

use super::{
    CallId, ChildReport, Event, Relative, Run, Stop, Ticket,
    call::{Move, Terms},
    event::{Doubt, Outcome, Uncertainty, Verdict},
    step::Progress,
};

/// Each is answered by one [`Input`](super::Input) with the same ticket.
#[derive(Clone, Debug)]
pub enum Effect {
    /// Choose an endpoint, and send nothing yet. This alone may be done before the run is saved.
    SelectEndpoint {
        request: Rendered,
        needs_sidecar: bool,
    },
    /// `is_overdue` tells that the step's `settleTimeout` has run out.
    Investigate {
        ledger: Option<ServiceName>,
        pods: Vec<Option<String>>,
        is_overdue: bool,
    },
    /// `quiet` tells that every delivery had ended before the probe was sent.
    Probe {
        request: Rendered,
        quiet: bool,
    },
    /// `is_last` tells that the wait has run out.
    Poll {
        request: Rendered,
        is_last: bool,
    },
    /// To be sent only after [`Run::record_reminder`].
    Remind {
        request: Rendered,
    },
    StopChild {
        child: Relative,
        stop: Stop,
    },
    /// To the run's parent.
    Report(ChildReport),
}

#[derive(Default)]
pub struct Next {
    pub effects: Vec<(Ticket, Effect)>,
    /// When to advance again, if nothing happens before.
    pub wake_at: Option<Millis>,
}

/// One look over the whole run.
pub(super) struct Pass<'a> {
    pub now: Millis,
    busy: &'a BTreeSet<CallId>,
    next: Next,
    /// A call that is being worked on.
    pub working: Option<CallId>,
}

impl Pass<'_> {
    /// Whether the time has come. If not, the run is woken when it does.
    pub fn reached(&mut self, time: Millis) -> bool {
        if self.now < time {
            self.next.wake_at = Some(self.next.wake_at.map_or(time, |earlier| earlier.min(time)));
        }
        self.now >= time
    }

    /// A call has one effect at a time.
    pub fn is_busy(&self, id: CallId) -> bool {
        self.busy.contains(&id) || self.next.effects.iter().any(|(ticket, _)| ticket.call == id)
    }

    pub fn add(&mut self, ticket: Ticket, effect: Effect) {
        self.next.effects.push((ticket, effect));
    }
}

type Stage = fn(&mut Run, &mut Pass<'_>);

impl Run {
    /// `busy` are the calls whose last effect has not been answered yet.
    pub fn advance(&mut self, now: Millis, busy: &BTreeSet<CallId>) -> Next {
        const STAGES: [Stage; 12] = [
            Run::recover,
            Run::go_forward,
            Run::give_back,
            Run::keep_time,
            Run::go_back,
            Run::finish,
            Run::close_overtaken_keys,
            Run::linger,
            Run::abandon_children,
            Run::announce,
            Run::flag,
            Run::report_to_parent,
        ];
        self.notice_clock(now);
        self.go_through(if self.plan.is_tracked() { &[Run::track] } else { &STAGES }, now, busy)
    }

    /// A run that is abandoned during a pause stops its children then, or they would go on with the resume.
    pub fn advance_while_held(&mut self, now: Millis, busy: &BTreeSet<CallId>) -> Next {
        self.go_through(&[Run::abandon_children], now, busy)
    }

    fn go_through(&mut self, stages: &[Stage], now: Millis, busy: &BTreeSet<CallId>) -> Next {
        loop {
            let (mut pass, before) = (Pass { now, busy, next: Next::default(), working: None }, self.unsaved.len());
            // A stage runs only on a state in which those before it have nothing more to record.
            if stages.iter().all(|stage| {
                stage(self, &mut pass);
                self.unsaved.len() == before
            }) {
                return pass.next;
            }
        }
    }

    /// An attempt that is on record as sent, and that nobody is waiting for, was cut off by a crash or a takeover.
    fn recover(&mut self, pass: &mut Pass<'_>) {
        let is_cut_off = |run: &Self, id| run[id].in_flight.is_some() && !pass.busy.contains(&id);
        for id in Vec::from_iter(self.call_ids().filter(|&id| is_cut_off(self, id) || self[id].is_unknown())) {
            if is_cut_off(self, id) {
                let outcome = Outcome::unknown("the engine stopped during the call".into(), Doubt::Interrupted);
                self.record_end(id, outcome, pass.now);
            } else {
                self.reconsider(id, pass.now);
            }
        }
    }

    /// Evidence may come after a call was written off as unknown.
    fn reconsider(&mut self, id: CallId, now: Millis) {
        let plan = self.plan.clone();
        let verdict = match self.terms(&plan, id).and_then(|terms| self[id].reconsidered(&terms)) {
            // The run has gone on without an optional step, so its effect is only something to undo.
            Some(Verdict::Succeeded) if !id.undo && plan.steps[id.step].optional => Verdict::Overdue,
            Some(verdict) => verdict,
            None => return,
        };
        self.conclude(id, verdict, now);
        if self[id].response.is_some() && self[id.compensation()].is_unsendable() && !self.phase.is_end() {
            self.record(Event::Renewed { call: id.compensation() }, now);
        }
    }

    fn conclude(&mut self, id: CallId, verdict: Verdict, now: Millis) {
        if verdict == Verdict::Succeeded && self.may_have_missed_its_route(id) && !self[id.action()].unconfirmed {
            self.record(Event::Unconfirmed { call: id.action(), why: Uncertainty::UndoNotFound }, now);
        }
        self.record(Event::Concluded { call: id, verdict }, now);
        self.flag_if_half_undone(id.compensation(), now);
    }

    fn keep_time(&mut self, pass: &mut Pass<'_>) {
        if self.abort_reason.is_some() || self.phase.is_end() || self.is_committed() || self.is_through() {
            return;
        }
        let reason = self.overdue_for_locks(pass).filter(|_| !self.must_stay_in_queue()).or_else(|| {
            let since = self.timed_from()?;
            let limit = self.plan.timeout.filter(|&limit| pass.reached(since + millis(limit)))?;
            Some(format!("the run timed out as a whole, after {}", Duration(limit)))
        });
        if let Some(reason) = reason {
            self.record(Event::Aborted { reason, step: None }, pass.now);
        }
    }

    fn go_forward(&mut self, pass: &mut Pass<'_>) {
        if self.phase.is_end() {
            return;
        }
        let plan = self.plan.clone();
        let passed: StepSet = (0..plan.steps.len()).filter(|&at| self.steps[at].is_passed(&plan.steps[at])).collect();
        for (index, step) in plan.flow().iter().enumerate().filter(|(index, _)| !passed.contains(*index)) {
            let before = self.unsaved.len();
            if let Some(failure) =
                self.steps[index].failure().filter(|_| self.abort_reason.is_none() && self.failure_aborts(index))
            {
                let reason = format!("step {} {failure}", step.of(self.steps[index].alternative).name);
                self.record(Event::Aborted { reason, step: Some(index) }, pass.now);
            } else if self.steps[index].falls_through() && !self.must_be_undone() {
                self.record(Event::FellThrough { step: index }, pass.now);
            } else if self.steps[index].has_begun() {
                self.work_on(index, step, pass);
            } else if self.steps[index].progress == Progress::NotReached
                && step.after.iter().all(|earlier| passed.contains(earlier))
            {
                let may_begin = !(self.awaits_locks() || self.must_be_undone());
                may_begin.then(|| self.record(self.entrance(index, step), pass.now));
            }
            if self.unsaved.len() > before {
                return;
            }
        }
    }

    /// Otherwise the failure is passed over, or the run is stuck on it.
    pub(super) fn failure_aborts(&self, step: usize) -> bool {
        self.can_turn_back() && !self.plan.steps[step].optional && !self.is_committed() && !self.pivot_is_in_doubt()
    }

    /// The pivot has begun, and is not known to have come to nothing.
    pub(super) fn pivot_is_in_doubt(&self) -> bool {
        let mut pivots =
            self.plan.steps.iter().zip(&self.steps).filter(|(step, _)| step.kind == Kind::Pivot && step.acts());
        pivots.any(|(step, state)| {
            state.units.iter().any(|unit| unit.action.is_open() || state.may_have_effect(step, unit))
        })
    }

    pub(super) fn entrance(&self, index: usize, step: &Step) -> Event {
        let decide = || {
            if step.when.as_ref().map(|when| when.holds(&self.scope(None, None))).transpose()? == Some(false) {
                return Ok(Event::Skipped { step: index });
            }
            let items = step.for_each.as_ref().map(|each| each.items.render(&self.scope(None, None))).transpose()?;
            match items.as_ref().map(|items| items.as_list().map(<[Json]>::len)) {
                None | Some(Some(..=MAX_ITEMS)) => Ok(Event::Begun { step: index, items }),
                Some(Some(count)) => Err(format!("forEach has {count} items; the limit is {MAX_ITEMS}")),
                Some(None) => Err("forEach.items is not a list".to_owned()),
            }
        };
        decide().unwrap_or_else(|why| Event::Faulted { step: index, why })
    }

    fn work_on(&mut self, index: usize, step: &Step, pass: &mut Pass<'_>) {
        let withdrawn = self.must_be_undone();
        let units = self.steps[index].units.iter().enumerate().filter(|_| step.acts());
        let unfinished =
            units.filter(|(_, unit)| unit.action.is_open() || (unit.action.verdict.is_none() && !withdrawn));
        let items: Vec<_> = unfinished.map(|(item, _)| item).take(width(step)).collect();
        for item in items {
            self.drive(CallId { step: index, item, undo: false }, pass);
        }
        self.wait(index, pass);
    }

    pub(super) fn terms<'a>(&self, plan: &'a Arc<sagamesh_crds::saga::Plan>, id: CallId) -> Option<Terms<'a>> {
        let (step, spec) = (id.step_in(plan), id.spec(plan)?);
        let mut hasher = DefaultHasher::new();
        (&self.start.uid, id, self[id].counters.serial).hash(&mut hasher);
        // No broker can be asked whether it has an event, so one that it may have is sent until it surely has. The same
        // goes for a child, which can only be cancelled once it exists.
        let publishes = spec.topic().is_some();
        let must_land = (publishes || spec.child().is_some()) && self[id].is_in_doubt();
        // An alternative that keeps declining gives way to the next.
        let has_alternative = self.steps[id.step].untried > 0;
        let may_give_way = step.optional || (has_alternative && !self[id].is_in_doubt());
        Some(Terms {
            spec,
            has_probe: !id.undo && step.probe().is_some(),
            settle_timeout: step.settle_timeout,
            persistent: id.undo || must_land || ((step.kind == Kind::Retriable || publishes) && !may_give_way),
            needs_proof: id.undo || step.kind != Kind::Compensable || has_alternative,
            fails_on_timeout: !id.undo && step.kind == Kind::Compensable && !spec.idempotent && !step.optional,
            withdrawn: !must_land && self.is_withdrawn(id),
            jitter: hasher.finish() as f64 / u64::MAX as f64,
        })
    }

    /// Takes a call that has no verdict one move further.
    pub(super) fn drive(&mut self, id: CallId, pass: &mut Pass<'_>) {
        // A child has its own `stuckAfter`.
        if self[id].child.is_none() {
            pass.working.get_or_insert(id);
        }
        let plan = self.plan.clone();
        let Some(terms) = self.terms(&plan, id).filter(|_| !pass.busy.contains(&id)) else { return };
        match self[id].next(&terms) {
            Move::Conclude(verdict) => self.conclude(id, verdict, pass.now),
            Move::Renew => self.record(Event::Renewed { call: id }, pass.now),
            Move::AwaitChild if terms.withdrawn => self.stop_child(id, Stop::Cancel, pass),
            Move::AwaitChild => {}
            Move::Investigate { at } => self.investigate(id, at, pass),
            Move::Send { at } if self.is_held_back(id) || !pass.reached(at) => {}
            Move::Send { .. } => {
                let render = || self.check_size(id).and_then(|()| terms.spec.render(&self.scope(Some(id), None)));
                match self[id].request.clone().map_or_else(render, Ok) {
                    Ok(mut request) => {
                        if terms.spec.child().is_some() {
                            request.path = self.child_id(id);
                        }
                        let needs_sidecar = self[id].ledger.is_some();
                        pass.add(self.ticket(id), Effect::SelectEndpoint { request, needs_sidecar });
                    }
                    Err(why) => self.record(Event::Concluded { call: id, verdict: Verdict::Unsendable(why) }, pass.now),
                }
            }
            Move::Probe => match id.step_in(&plan).probe().map(|probe| probe.render(&self.scope(Some(id), None))) {
                Some(Ok(request)) => {
                    let quiet = !self[id].might_be_running();
                    pass.add(self.ticket(id), Effect::Probe { request, quiet });
                }
                _ => self.record(Event::Probed { call: id, finding: super::event::Finding::Unclear }, pass.now),
            },
        }
    }

    pub(super) fn investigate(&self, id: CallId, at: Millis, pass: &mut Pass<'_>) {
        if !pass.is_busy(id) && pass.reached(at) {
            let is_overdue = self[id].has_settled_for(id.step_in(&self.plan).settle_timeout, pass.now);
            let effect =
                Effect::Investigate { ledger: self[id].ledger.clone(), pods: self[id].pods.clone(), is_overdue };
            pass.add(self.ticket(id), effect);
        }
    }
}

/// How many of a step's items are worked on at once.
pub(super) fn width(step: &Step) -> usize {
    step.for_each.as_ref().map_or(1, |each| each.max_concurrent)
}

impl std::ops::Index<CallId> for Run {
    type Output = super::call::CallState;

    fn index(&self, id: CallId) -> &Self::Output {
        self.call(id).expect("the id is one of this run's")
    }
}
