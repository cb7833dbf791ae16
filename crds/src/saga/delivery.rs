//! The plan by which a Subscription delivers one event.

use std::{sync::Arc, time};

use super::{
    CallPlan, CallSpec, Kind, Mode, Plan, RetrySpec, Sensitive, Step, StepSet, Work, call::Recipient, payload::Payload,
    references::Visible,
};
use crate::{
    ValidationErrors, defaults,
    events::{OnFailure, SubscriptionSpec},
};

/// An event's repeat is known by its delivery's run, which must outlast the week for which a topic keeps the event.
const RETENTION: time::Duration = time::Duration::from_hours(8 * 24);

impl Plan {
    /// Of a delivery that starts a run: the parts of its event that become sensitive parts of that run's input.
    pub fn sensitive_in_event(&self, find_saga: impl FnOnce(&str) -> Option<Arc<Self>>) -> Sensitive {
        let mut parts = Sensitive::default();
        let start = self.steps.first().and_then(Step::action);
        if let Some(CallPlan { recipient: Recipient::Saga { name, .. }, payload, .. }) = start
            && let Some(saga) = find_saga(name)
        {
            let in_input = saga.sensitive.within(&["input"]);
            match payload {
                Payload::Json(document) => parts = in_input.sources_in(document).within(&["event"]),
                _ => parts.add(&["data"], in_input),
            }
        }
        parts
    }

    pub(crate) fn of_delivery(spec: &SubscriptionSpec, source: String, errors: &mut ValidationErrors) -> Self {
        let sees = Visible::event();
        errors.require(spec.deliver.is_some() != spec.start.is_some(), "spec", "needs either deliver or start");
        errors.require(spec.probe.is_none() || spec.start.is_none(), "spec.probe", "goes only with deliver");
        let call = spec.deliver.as_ref().and_then(|call| {
            errors.require(call.publish.is_none(), "spec.deliver.publish", "belongs in a Saga; use start");
            errors.require(call.saga.is_none(), "spec.deliver.saga", "belongs in a Saga; use start");
            let retry = call.retry.unwrap_or_default();
            let retry = Some(RetrySpec { attempts: retry.attempts.or(Some(defaults::DELIVERY_ATTEMPTS)), ..retry });
            let mut call = CallPlan::compile(&CallSpec { retry, ..call.clone() }, &sees, "spec.deliver", errors)?;
            if matches!(call.payload, Payload::None) && call.method != http::Method::GET && !call.is_grpc() {
                call.payload = Payload::Event;
            }
            Some(call)
        });
        let start = spec.start.as_ref().and_then(|start| {
            let id = sees.template(start.id.as_deref().unwrap_or("${event.id}@${event.source}"));
            let id = errors.note("spec.start.id", id);
            let payload = match &start.input {
                Some(input) => Payload::Json(errors.note("spec.start.input", sees.document(input))?),
                None => Payload::EventData,
            };
            let name = start.saga.clone();
            Some(CallPlan {
                attempts: defaults::DELIVERY_ATTEMPTS,
                ..CallPlan::internal(Recipient::Saga { name, id: id? }, payload)
            })
        });
        let probe = spec.probe.as_ref().and_then(|probe| CallPlan::compile(&probe.into(), &sees, "spec.probe", errors));
        let step = Step {
            name: if spec.start.is_some() { "start" } else { "deliver" }.into(),
            kind: Kind::Pivot,
            after: StepSet::default(),
            when: None,
            for_each: None,
            optional: false,
            // Without a call there are validation errors, and the plan is not used.
            work: call.or(start).map_or(Work::CompensateOnly, |action| Work::Call {
                action: action.into(),
                probe: probe.map(Box::new),
                awaits: None,
            }),
            settle_timeout: spec.settle_timeout.unwrap_or(defaults::SETTLE_TIMEOUT).0,
            probe_source: serde_json::json!((&spec.probe, &spec.deliver)).to_string(),
            compensate: None,
        };
        Self {
            source,
            mode: Mode::Delivery(spec.on_failure.unwrap_or(OnFailure::Hold)),
            input_schema: None,
            timeout: None,
            stuck_after: defaults::STUCK_AFTER.0,
            retention: RETENTION,
            allow: Vec::new(),
            labels: Vec::new(),
            sensitive: Sensitive::default(),
            locks: None,
            steps: vec![step],
            output: None,
            output_on_failure: None,
            on_end: None,
            reads_keys: false,
            max_concurrent_runs: None,
        }
    }
}
