//! How a Saga is changed for a drill. Pure.

use sagamesh_crds::{
    Duration, ValidationErrors,
    saga::{Kind, Plan, Step},
    template::Url,
};
use serde_json::{Value, json};

use super::{
    case::{Case, Fault},
    saboteur::{MARK, REFUSER},
    stubs::Stubs,
};

fn remove(object: &mut Value, fields: &[&str]) {
    object.as_object_mut().into_iter().for_each(|object| object.retain(|name, _| !fields.contains(&name.as_str())));
}

fn refused() -> Value {
    json!({"url": format!("http://{REFUSER}")})
}

/// A stub needs no credentials, and takes a gRPC call as a POST of JSON.
fn fit_to_stubs(call: &mut Value, stubs: &Stubs) {
    let Some(text) = call["url"].as_str().map(|text| text.trim().to_owned()) else { return };
    if Url::of_call(&text).is_ok_and(|url| stubs.has(&url.origin)) {
        remove(call, &["oauth2", "secretHeaders", "descriptors"]);
        if let Some(rest) = text.strip_prefix("grpc") {
            call["url"] = json!(format!("http{rest}"));
            call["body"] = call.get("body").cloned().unwrap_or(json!({}));
        }
    }
}

fn hurry_call(call: &mut Value, stubs: &Stubs) {
    fit_to_stubs(call, stubs);
    if call["url"].is_string() {
        call["retry"]["backoff"] = json!({"initial": "50ms", "max": "250ms"});
    }
}

/// Of a step or an alternative.
fn hurry(step: &mut Value, stubs: &Stubs) {
    for (field, value) in step.as_object_mut().into_iter().flatten() {
        match field.as_str() {
            "action" | "compensate" => hurry_call(value, stubs),
            "probe" => fit_to_stubs(value, stubs),
            "sleep" => *value = json!({"for": "1ms"}),
            "firstOf" => value.as_array_mut().into_iter().flatten().for_each(|alternative| hurry(alternative, stubs)),
            _ => {}
        }
    }
    for pointer in ["/poll", "/await/remind"] {
        if let Some(repeated) = step.pointer_mut(pointer) {
            fit_to_stubs(repeated, stubs);
            repeated["every"] = json!("100ms");
        }
    }
}

impl Case {
    /// Marks the call for the saboteur, and shortens the waits. To have a run undone, everything from the point of no
    /// return on is replaced by one step that is refused.
    pub fn rewrite(&self, plan: &Plan, stubs: &Stubs, timeout: Duration) -> Result<Plan, ValidationErrors> {
        let mut spec: Value = serde_json::from_str(&plan.source).unwrap_or_default();
        let mut steps = Vec::new();
        for (index, compiled) in plan.flow().iter().enumerate() {
            let mut step = spec["steps"][index].take();
            step["after"] = plan.nearest(index).map(|earlier| plan.steps[earlier].name.as_str()).collect();
            step["settleTimeout"] = json!(Duration(timeout.0 * 4).to_string());
            hurry(&mut step, stubs);
            match (compiled.variants().position(|variant| self.is_of(variant)), step.get_mut("firstOf")) {
                (Some(place), Some(Value::Array(alternatives))) => {
                    for earlier in &mut alternatives[..place] {
                        earlier["action"] = refused();
                        remove(earlier, &["probe"]);
                    }
                    self.mark(&mut alternatives[place], timeout);
                }
                (Some(_), _) => self.mark(&mut step, timeout),
                (None, _) => {}
            }
            if compiled.kind == Kind::Compensable || !self.fault.needs_undoing() {
                steps.push(step);
            }
        }
        if let Some(call) = spec.get_mut(Step::ON_END) {
            hurry_call(call, stubs);
            if self.step.as_deref() == Some(Step::ON_END) {
                self.mark_call(call, timeout);
            }
        }
        if self.fault.needs_undoing() {
            let after = Vec::from_iter(steps.iter().map(|step| step["name"].clone()));
            steps.push(json!({"name": REFUSER, "kind": "pivot", "after": after, "action": refused()}));
            // The run's end may read the steps that were taken out.
            let unreached = |step: &Step| json!({"name": step.name, "kind": "retriable", "after": [REFUSER], "sleep": {"for": "1ms"}});
            steps.extend(plan.flow().iter().filter(|step| step.kind != Kind::Compensable).map(|step| match &step.for_each {
                Some(_) => json!({"name": step.name, "kind": "retriable", "after": [REFUSER], "forEach": {"items": []}, "action": refused()}),
                None => unreached(step),
            }));
        }
        if self.fault == Fault::Cancelled {
            remove(&mut spec, &["timeout"]);
        }
        spec["steps"] = steps.into();
        spec["stuckAfter"] = json!(Duration(timeout.0 * 15).to_string());
        let mut rewritten = Plan::read(&spec)?;
        // The marks and the shorter waits are no edit, after which a probe would have to be checked anew.
        rewritten.keep_probes_of(plan);
        Ok(rewritten)
    }

    fn mark(&self, step: &mut Value, timeout: Duration) {
        if self.fault == Fault::Cancelled {
            if let Some(sleep) = step.get_mut("sleep") {
                *sleep = json!({"for": "1h"});
            } else if let Some(poll) = step.get_mut("poll") {
                poll["succeedWhen"] = json!("false");
            }
            return;
        }
        let is_of_undo = self.fault.needs_undoing() && self.fault != Fault::LostAndUndone;
        self.mark_call(&mut step[if is_of_undo { "compensate" } else { "action" }], timeout);
        if self.fault == Fault::NeverArrives {
            remove(step, &["probe"]);
        }
    }

    fn mark_call(&self, call: &mut Value, timeout: Duration) {
        match call["url"].is_string() {
            false if self.fault == Fault::Rejected => *call = refused(),
            // The broker knows it by its type.
            false => return,
            true => {}
        }
        call["headers"][MARK] = json!("true");
        if self.fault == Fault::Slow {
            call["timeout"] = json!(timeout.to_string());
        }
        // A resend, or the probe, would settle the doubt before the call under test is made.
        if matches!(self.fault, Fault::NeverArrives | Fault::ProbeBefore | Fault::ProbeAfter) {
            (call["idempotent"], call["retry"]["attempts"]) = (json!(false), json!(1));
        }
    }
}
