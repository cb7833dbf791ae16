//! Generated sagas, and the habits of the services that they call.

use std::sync::Arc;

use fastrand::Rng;
use sagamesh_crds::saga::Plan;
use serde_json::{Value, json};

pub const ITEMS: usize = 3;

pub struct Saga {
    pub plan: Arc<Plan>,
    pub habits: Vec<Habits>,
}

/// What is true of one step's service. The engine is told none of it.
#[derive(Clone, Copy, Default)]
pub struct Habits {
    /// It knows a repeat by its key, and answers 409 while it works on the first. A PUT is simply done again.
    pub deduplicates: bool,
    /// It says no with a 200, and keeps a record of that for its probe.
    pub declines_with_200: bool,
    /// Its probe shows work that is still going on, which the action's condition rejects for not being approved.
    pub shows_pending: bool,
    /// It answers 202, and sends the step's signal once the work has ended.
    pub works_later: bool,
    /// The compensation's URL has a route that the service does not.
    pub lacks_undo_route: bool,
    pub lacks_probe_route: bool,
    /// Its `when` is false.
    pub is_skipped: bool,
}

pub fn generate(seed: u64) -> Saga {
    let mut rng = Rng::with_seed(seed);
    let (compensable, pivots, retriable) = (rng.usize(1..5), usize::from(rng.u8(..4) > 0), rng.usize(..3));
    let names: Vec<_> = (0..compensable + pivots + retriable).map(|number| format!("s{number}")).collect();
    let (mut steps, mut habits, mut output) = (Vec::new(), Vec::new(), json!({}));
    for (index, name) in names.iter().enumerate() {
        let is_pivot = (compensable..compensable + pivots).contains(&index);
        let (mut step, mut habit) = (json!({"name": name, "settleTimeout": "20s"}), Habits::default());
        if index >= compensable || rng.u8(..8) > 0 {
            add_action(&mut rng, &mut step, &mut habit, is_pivot);
        }
        if rng.u8(..10) == 0 {
            habit.is_skipped = rng.bool();
            step["when"] = json!((!habit.is_skipped).to_string());
        }
        if index < compensable {
            step["after"] = names[..index].iter().filter(|_| rng.u8(..3) > 0).cloned().collect();
            add_compensation(&mut rng, &mut step, &mut habit);
        } else {
            step["kind"] = json!(if is_pivot { "pivot" } else { "retriable" });
            step["after"] = json!(names[..index.min(compensable + pivots)]);
        }
        if step["optional"] == true {
            let items =
                if step["forEach"].is_null() { "[true]".into() } else { format!("steps.{name}.map(it, it != null)") };
            output[name] = json!(format!("${{has(steps.{name}) ? {items} : []}}"));
        }
        steps.push(step);
        habits.push(habit);
    }
    let mut spec = json!({"stuckAfter": "5m", "steps": steps, "output": output});
    if rng.u8(..4) == 0 {
        spec["timeout"] = json!("15s");
    }
    if rng.u8(..3) == 0 {
        spec["locks"] = json!({"keys": ["k"], "timeout": "10s"});
    }
    Saga { plan: Plan::read(&spec).unwrap_or_else(|errors| panic!("{spec}\n{errors}")).into(), habits }
}

fn add_action(rng: &mut Rng, step: &mut Value, habit: &mut Habits, is_pivot: bool) {
    let mut action = json!({"url": "http://service/", "timeout": "2s", "retry": {"attempts": rng.u8(1..5)}});
    match rng.u8(..5) {
        0 => (action["idempotent"], habit.deduplicates) = (json!(true), true),
        1 => action["method"] = json!("PUT"),
        _ => {}
    }
    match rng.u8(..10) {
        0 | 1 => action["rejectWhen"] = json!("response.body.status != 'approved'"),
        2 => action["rejectWhen"] = json!("response.status == 402 || response.body.status != 'approved'"),
        3 => action["succeedWhen"] = json!("response.body.status != 'declined'"),
        4 | 5 => habit.works_later = true,
        _ => {}
    }
    habit.declines_with_200 = !(action["rejectWhen"].is_null() && action["succeedWhen"].is_null());
    habit.shows_pending = !action["rejectWhen"].is_null();
    if !habit.declines_with_200 && rng.u8(..8) == 0 {
        action["rejectWhen"] = json!("response.status >= 300");
    }
    step["action"] = action;
    if rng.u8(..3) == 0 {
        step["probe"] = json!({"url": "http://service/", "timeout": "2s"});
        habit.lacks_probe_route = rng.u8(..8) == 0;
    }
    if !is_pivot && rng.u8(..6) == 0 {
        step["optional"] = json!(true);
    }
    if !is_pivot && rng.u8(..6) == 0 {
        step["forEach"] = json!({"items": vec![0; ITEMS], "maxConcurrent": rng.usize(1..=ITEMS)});
    } else if rng.u8(..if habit.works_later { 2 } else { 6 }) == 0 {
        step["await"] = json!({"signal": step["name"], "timeout": "15s", "rejectWhen": "!signal.ok"});
    }
}

fn add_compensation(rng: &mut Rng, step: &mut Value, habit: &mut Habits) {
    let needs_response = !step["action"].is_null() && step["forEach"].is_null() && rng.u8(..3) == 0;
    let id =
        if needs_response { format!("${{steps.{}.body.id}}", step["name"].as_str().unwrap()) } else { "real".into() };
    let mut undo = json!({"url": format!("http://service/{id}"), "timeout": "2s"});
    if rng.u8(..3) == 0 {
        undo["method"] = json!("DELETE");
    } else {
        undo["idempotent"] = json!(rng.u8(..4) > 0);
        habit.lacks_undo_route = rng.u8(..15) == 0;
    }
    step["compensate"] = undo;
}
