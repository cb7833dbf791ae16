//! Generated sagas, and the habits of the services that they call.

use std::sync::Arc;

use fastrand::Rng;
use sagamesh_crds::saga::Plan;
use serde_json::{Value, json};

pub const ITEMS: usize = 3;

/// A child may sleep for this long, which only a cancel cuts short.
pub const LONG_SLEEP: &str = "6m";

pub struct Saga {
    pub name: String,
    pub plan: Arc<Plan>,
    /// For each step, and each of its alternatives.
    habits: Vec<Vec<Habits>>,
}

impl Saga {
    pub fn habits(&self, step: usize, item: usize) -> Habits {
        self.habits.get(step).map_or_else(Habits::default, |habits| habits[item.min(habits.len() - 1)])
    }
}

struct Generator {
    rng: Rng,
    /// Whether it uses more of the language than calls and awaits.
    is_rich: bool,
    sagas: Vec<Arc<Saga>>,
}

/// What is true of one step's service. The engine is told none of it.
#[derive(Clone, Copy, Default)]
pub struct Habits {
    /// It knows a repeat by its key, and answers 409 while it works on the first. A PUT is simply done again.
    pub deduplicates: bool,
    /// Its compensation is idempotent only by its key.
    pub undoes_once_a_key: bool,
    /// It says no with a 200, and keeps a record of that for its probe.
    pub declines_with_200: bool,
    /// Its probe shows work that is still going on, which the action's condition rejects for not being approved.
    pub shows_pending: bool,
    /// It answers 202, and sends the step's signal once the work has ended.
    pub works_later: bool,
    /// As an alternative does whose turn often ends.
    pub often_refuses: bool,
    /// The compensation's URL has a route that the service does not.
    pub lacks_undo_route: bool,
    pub lacks_probe_route: bool,
    /// Its `when` is false.
    pub is_skipped: bool,
}

/// A saga named `s`, after all that run below it.
pub fn generate(seed: u64) -> Vec<Arc<Saga>> {
    let mut generator = Generator { rng: Rng::with_seed(seed), is_rich: seed % 3 == 1, sagas: Vec::new() };
    generator.saga("s".into(), 0);
    generator.sagas
}

impl Generator {
    fn sometimes(&mut self, one_in: u8) -> bool {
        self.is_rich && self.rng.u8(..one_in) == 0
    }

    fn saga(&mut self, saga: String, depth: usize) -> Value {
        let rng = &mut self.rng;
        let (compensable, pivots, retriable) = match depth {
            0 => (rng.usize(1..5), usize::from(rng.u8(..4) > 0), rng.usize(..3)),
            _ => (rng.usize(1..3), rng.usize(..2), usize::from(rng.u8(..4) == 0)),
        };
        let names: Vec<_> = (0..compensable + pivots + retriable).map(|number| format!("s{number}")).collect();
        let (mut steps, mut habits, mut output) = (Vec::new(), Vec::new(), json!({}));
        for (index, name) in names.iter().enumerate() {
            let mut step = json!({"name": name, "settleTimeout": "20s"});
            if index < compensable {
                step["after"] = names[..index].iter().filter(|_| self.rng.u8(..3) > 0).cloned().collect();
            } else {
                step["kind"] = json!(if index < compensable + pivots { "pivot" } else { "retriable" });
                step["after"] = json!(names[..index.min(compensable + pivots)]);
            }
            let mut own = self.add_work(&mut step, &format!("{saga}-{name}"), depth);
            if self.rng.u8(..10) == 0 {
                let is_skipped = self.rng.bool();
                own.iter_mut().for_each(|habit| habit.is_skipped = is_skipped);
                step["when"] = json!((!is_skipped).to_string());
            }
            if step["optional"] == true {
                let items = if step["forEach"].is_null() {
                    "[true]".into()
                } else {
                    format!("steps.{name}.map(it, it != null)")
                };
                output[name] = json!(format!("${{has(steps.{name}) ? {items} : []}}"));
            }
            steps.push(step);
            habits.push(own);
        }
        // The short one brings a person to calls that are still being tried.
        let stuck_after = if names.len() % 2 == 0 { "3s" } else { "5m" };
        let mut spec = json!({"stuckAfter": stuck_after, "steps": steps, "output": output});
        if self.rng.u8(..4) == 0 && depth == 0 {
            spec["timeout"] = json!("15s");
        }
        if self.rng.u8(..3) == 0 && depth == 0 {
            spec["locks"] = json!({"keys": ["k"], "timeout": "10s"});
        }
        if self.sometimes(4) && depth == 0 {
            spec["maxConcurrentRuns"] = json!(1);
        }
        if self.sometimes(3) {
            spec["onEnd"] = json!({"method": "PUT", "url": "http://service/${run.phase}", "timeout": "2s"});
            spec["outputOnFailure"] = json!({"why": "${run.error.body.status}"});
        }
        // By the number of steps, which draws nothing, so that each seed keeps its world.
        if self.is_rich && names.len() == 3 {
            spec["labels"] = json!({"run": "${run.id}"});
            // The output, by which a run is judged, reads every step and would be masked for a path in one.
            spec["sensitive"] = json!(["input.card"]);
        }
        let plan = Plan::read(&spec).unwrap_or_else(|errors| panic!("{spec}\n{errors}")).into();
        self.sagas.push(Saga { name: saga.clone(), plan, habits }.into());
        json!({"saga": saga})
    }

    /// `child` is the name for a saga that it runs.
    fn add_work(&mut self, step: &mut Value, child: &str, depth: usize) -> Vec<Habits> {
        let (is_compensable, is_pivot) = (step["kind"].is_null(), step["kind"] == "pivot");
        let mut habit = Habits::default();
        if self.sometimes(if depth == 0 { 10 } else { 5 }) {
            step["sleep"] =
                json!({"for": if depth == 1 && is_compensable && self.rng.bool() { LONG_SLEEP } else { "${'3s'}" }});
            return vec![habit];
        }
        if self.sometimes(5) {
            return self.add_alternatives(step, child, depth);
        }
        if !is_compensable || self.rng.u8(..8) > 0 {
            self.add_call(step, &mut habit, child, depth);
            self.add_options(step, &habit, is_pivot);
        }
        if is_compensable {
            self.add_undoing(step, &mut habit, child, depth);
        }
        vec![habit]
    }

    fn add_alternatives(&mut self, step: &mut Value, child: &str, depth: usize) -> Vec<Habits> {
        let (mut alternatives, mut habits) = (Vec::new(), Vec::new());
        for place in 0..self.rng.usize(2..4) {
            let (mut alternative, mut habit) =
                (json!({"name": step["name"]}), Habits { often_refuses: true, ..Habits::default() });
            let child = format!("{child}-{place}");
            self.add_call(&mut alternative, &mut habit, &child, depth);
            if step["kind"].is_null() {
                self.add_undoing(&mut alternative, &mut habit, &child, depth);
            }
            alternative["name"] = json!(format!("a{place}"));
            alternatives.push(alternative);
            habits.push(habit);
        }
        step["firstOf"] = alternatives.into();
        if step["kind"] != "pivot" && self.rng.u8(..5) == 0 {
            step["optional"] = json!(true);
        }
        habits
    }

    fn add_call(&mut self, step: &mut Value, habit: &mut Habits, child: &str, depth: usize) {
        if depth < 2 && self.sometimes(if depth == 0 { 4 } else { 8 }) {
            step["action"] = self.saga(child.into(), depth + 1);
        } else {
            add_action(&mut self.rng, step, habit);
        }
    }

    fn add_undoing(&mut self, step: &mut Value, habit: &mut Habits, child: &str, depth: usize) {
        if depth < 2 && self.sometimes(if depth == 0 { 8 } else { 5 }) {
            step["compensate"] = self.saga(format!("{child}-undo"), 2);
        } else if depth > 0 && !step["action"].is_null() && self.sometimes(6) {
            step["compensate"] = json!({"none": "it stands"});
        } else {
            add_compensation(&mut self.rng, step, habit);
        }
    }

    fn add_options(&mut self, step: &mut Value, habit: &Habits, is_pivot: bool) {
        if !is_pivot && self.rng.u8(..6) == 0 {
            step["optional"] = json!(true);
        }
        if !is_pivot && self.rng.u8(..6) == 0 {
            step["forEach"] = json!({"items": vec![0; ITEMS], "maxConcurrent": self.rng.usize(1..=ITEMS)});
        } else if !step["action"]["saga"].is_null() {
        } else if self.sometimes(if habit.works_later { 2 } else { 8 }) {
            let rejects = if self.rng.u8(..3) == 0 { "!= 'approved'" } else { "== 'declined'" };
            step["poll"] = json!({
                "url": "http://service/", "every": "3s", "timeout": "15s",
                "succeedWhen": "response.body.status == 'approved'", "rejectWhen": format!("response.body.status {rejects}"),
            });
        } else if self.rng.u8(..if habit.works_later { 2 } else { 6 }) == 0 {
            step["await"] = json!({"signal": step["name"], "timeout": "15s", "rejectWhen": "!signal.ok"});
            if self.sometimes(2) {
                step["await"]["remind"] = json!({"every": "4s", "url": "http://service/"});
            }
        }
    }
}

fn add_action(rng: &mut Rng, step: &mut Value, habit: &mut Habits) {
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
}

fn add_compensation(rng: &mut Rng, step: &mut Value, habit: &mut Habits) {
    let needs_response = step["action"]["url"].is_string() && step["forEach"].is_null() && rng.u8(..3) == 0;
    let id =
        if needs_response { format!("${{steps.{}.body.id}}", step["name"].as_str().unwrap()) } else { "real".into() };
    let mut undo = json!({"url": format!("http://service/{id}"), "timeout": "2s"});
    if rng.u8(..3) == 0 {
        undo["method"] = json!("DELETE");
    } else {
        undo["idempotent"] = json!(rng.u8(..4) > 0);
        habit.undoes_once_a_key = undo["idempotent"] == true && rng.bool();
        habit.lacks_undo_route = rng.u8(..15) == 0;
    }
    step["compensate"] = undo;
}
