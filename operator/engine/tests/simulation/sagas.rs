//! Generated sagas.

use fastrand::Rng;
use sagamesh_crds::saga::Plan;
use serde_json::{Value, json};

pub const ITEMS: usize = 3;

pub fn generate(seed: u64) -> Plan {
    let mut rng = Rng::with_seed(seed);
    let (compensable, pivots, retriable) = (rng.usize(1..5), usize::from(rng.u8(..4) > 0), rng.usize(..3));
    let names: Vec<_> = (0..compensable + pivots + retriable).map(|number| format!("s{number}")).collect();
    let steps = names.iter().enumerate().map(|(index, name)| {
        let mut step = json!({"name": name, "settleTimeout": "20s", "action": action(&mut rng)});
        let is_pivot = (compensable..compensable + pivots).contains(&index);
        if rng.u8(..3) == 0 {
            step["probe"] = json!({"url": "http://service/", "timeout": "2s"});
        }
        match rng.u8(..12) {
            0 if !is_pivot => step["optional"] = json!(true),
            1 | 2 if !is_pivot => {
                step["forEach"] = json!({"items": vec![0; ITEMS], "maxConcurrent": rng.usize(1..=ITEMS)})
            }
            3 => step["when"] = json!(rng.bool().to_string()),
            4 => step["await"] = json!({"signal": "go", "timeout": "15s"}),
            _ => {}
        }
        if index < compensable {
            step["after"] = names[..index].iter().filter(|_| rng.u8(..3) > 0).cloned().collect();
            let needs_answer = step["forEach"].is_null() && rng.u8(..4) == 0;
            let url = if needs_answer {
                format!("http://service/${{steps.{name}.status}}")
            } else {
                "http://service/".into()
            };
            step["compensate"] = json!({"url": url, "idempotent": rng.u8(..4) > 0, "timeout": "2s"});
        } else {
            step["kind"] = json!(if is_pivot { "pivot" } else { "retriable" });
            step["after"] = json!(names[..index.min(compensable + pivots)]);
        }
        step
    });
    let mut spec = json!({"stuckAfter": "5m", "steps": steps.collect::<Vec<_>>()});
    if rng.u8(..4) == 0 {
        spec["timeout"] = json!("15s");
    }
    Plan::read(&spec).unwrap_or_else(|flaws| panic!("{spec}\n{flaws}"))
}

/// A POST that is not idempotent, one that says it is, or a PUT.
fn action(rng: &mut Rng) -> Value {
    let mut action = json!({"url": "http://service/", "timeout": "2s", "retry": {"attempts": rng.u8(1..5)}});
    match rng.u8(..5) {
        0 => action["idempotent"] = json!(true),
        1 => action["method"] = json!("PUT"),
        _ => action["idempotent"] = json!(false),
    }
    action
}
