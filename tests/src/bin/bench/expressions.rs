//! Expressions whose cost must grow no faster than their input.

use std::time::Instant;

use sagamesh_tests::{client::Call, store::TestStore};
use serde_json::{Value, json};

use crate::{
    mesh::{Mesh, Shape},
    stage::Stage,
};

const EXPRESSIONS: &str = "A run, for each element of its input";

pub async fn round(stage: &Stage) {
    let step = |body: &str| json!({"name": "a", "kind": "retriable", "action": {"url": "http://service/step/a", "body": body}});
    let mut each = step("${size(input.items)}");
    each["forEach"] = json!({"items": "${input.items}"});
    let sagas = [("each", each), ("matches", step(r"${input.items.all(item, item.sku.matches('^\\w{3,40}$'))}"))];
    let store = TestStore::of_kind("sqlite").await;
    let mesh = Mesh::start_on(stage, store.location(), Shape::default(), |layout| {
        layout.sagas.extend(sagas.map(|(name, step)| (name.into(), json!({"steps": [step]}))));
    })
    .await;
    for (row, saga) in [("A `forEach` whose call reads the whole list", "each"), ("`all` with `matches`", "matches")] {
        time(&mesh, saga, 10).await;
        for (column, elements) in [("Of 100 (µs)", 100), ("Of 1,000 (µs)", 1000)] {
            stage.report.record(EXPRESSIONS, row, column, time(&mesh, saga, elements).await);
        }
    }
    mesh.stop().await;
}

async fn time(mesh: &Mesh, saga: &str, elements: usize) -> f64 {
    let items: Vec<Value> =
        (0..elements).map(|sku| json!({"sku": format!("sku_{sku}"), "sizes": vec![1; 20]})).collect();
    let start = Call::new(mesh.api(), "localhost", &format!("POST /v1/namespaces/default/sagas/{saga}/runs"));
    let began = Instant::now();
    let run = start.header("prefer", "wait=60").body(json!({"items": items})).send().await;
    assert_eq!(run.header("sagamesh-phase"), "Completed");
    began.elapsed().as_secs_f64() * 1e6 / elements as f64
}
