//! What a run's expressions see, and the keys of its calls.

use sagamesh_crds::{Json, saga::Plan};

use super::{CallId, Run, Start, Ticket};

impl Start {
    /// The `Idempotency-Key` that a service sees for a call with this key.
    pub fn idempotency_key(&self, key: &str) -> String {
        if !self.has_uuid_keys {
            return key.into();
        }
        let digest = ring::digest::digest(&ring::digest::SHA256, key.as_bytes());
        uuid::Builder::from_random_bytes(std::array::from_fn(|at| digest.as_ref()[at])).into_uuid().to_string()
    }
}

impl CallId {
    /// The call and the generation that a key was made for.
    pub fn of_key(plan: &Plan, key: &str) -> Option<(Self, u32)> {
        let [_uid, name, item, direction, generation] = key.split('.').collect::<Vec<_>>()[..] else { return None };
        let step = plan.steps.iter().position(|step| step.name == name).filter(|_| direction != "remind")?;
        Some((Self { step, item: item.parse().ok()?, undo: direction == "undo" }, generation.parse().ok()?))
    }
}

impl Run {
    /// The run's uid, the step, the item, the direction and the generation.
    pub fn key(&self, ticket: Ticket) -> String {
        let CallId { step, item, undo } = ticket.call;
        let direction = match self.announced {
            // In a store that has gone back, a run may come to another end, whose notice is no repeat.
            Some(end) if self.is_notice(ticket.call) => end.name(),
            _ if undo => "undo",
            _ => "do",
        };
        format!("{}.{}.{item}.{direction}.{}", self.start.uid, self.plan.steps[step].name, ticket.generation)
    }

    /// Within a call, if one is given.
    pub(super) fn scope(&self, call: Option<CallId>, extra: Option<(&'static str, Json)>) -> Json {
        let steps = self.plan.steps.iter().zip(&self.steps).enumerate().filter_map(|(index, (step, state))| {
            let awaited =
                step.awaits().and_then(|awaits| Some((awaits.noun(), self.signals.get(&awaits.signal)?.clone())));
            let chosen = step.alternatives().get(state.alternative).map(|chosen| ("chosen", Json::of(&chosen.name)));
            Some((step.name.as_str(), state.result(step, awaited.or(chosen), call.is_some_and(|id| id.step == index))?))
        });
        let item =
            call.and_then(|id| Some([("item", self.steps[id.step].item(id.item)?), ("index", Json::of(&id.item))]));
        let key = call.filter(|_| self.plan.reads_keys).map(|id| {
            let key = self.start.idempotency_key(&self.key(self.ticket(id)));
            ("call", Json::object([("key", Json::of(&key))]))
        });
        let always =
            [("input", self.start.input.clone()), ("run", self.run_variable()), ("steps", Json::object(steps))];
        Json::object(
            always.into_iter().chain(item.into_iter().flatten()).chain(key).chain(self.event_variable()).chain(extra),
        )
    }

    fn run_variable(&self) -> Json {
        let abort_reason = self.abort_reason();
        let failed_step = abort_reason.and_then(|abort| abort.step).map(|step| &self.plan.steps[step].name);
        let always = [
            ("id", Json::of(&self.start.id)),
            ("reason", abort_reason.map_or_else(Json::null, |abort| Json::of(&abort.reason))),
            ("failedStep", failed_step.map_or_else(Json::null, Json::of)),
            ("error", self.error().unwrap_or_else(Json::null)),
        ];
        let end = self.phase.is_end().then(|| {
            [("phase", Json::of(&self.phase.name())), ("output", self.output.clone().unwrap_or_else(Json::null))]
        });
        Json::object(always.into_iter().chain(end.into_iter().flatten()))
    }
}
