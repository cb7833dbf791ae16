//! Reconciles SagaRuns: starts the run of that name, and mirrors it in the status.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject},
    runtime::{
        Controller,
        controller::{Action, Config},
        watcher,
    },
};
use sagamesh_crds::saga_run::{SagaRun, SagaRunSpec};
use sagamesh_engine::{
    Engine, Error,
    run::{Phase, RunView},
};
use sagamesh_server::Topology;
use sagamesh_store::RunName;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::conditions::{Finding, Report};

/// A larger output stays in the run, out of etcd.
const MAX_OUTPUT: usize = 64 << 10;

struct Context {
    client: Client,
    engine: Arc<Engine>,
    topology: watch::Receiver<Arc<Topology>>,
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Api(#[from] kube::Error),
    #[error(transparent)]
    Engine(#[from] Error),
}

pub async fn reconcile_all(client: Client, engine: Arc<Engine>, topology: watch::Receiver<Arc<Topology>>) {
    let kind = ApiResource::erase::<SagaRun>(&());
    let on_failure = |object: Arc<DynamicObject>, error: &Failure, _| {
        tracing::warn!(%error, name = object.name_any(), "cannot reconcile a SagaRun");
        Action::requeue(Duration::from_secs(2))
    };
    Controller::new_with(Api::all_with(client.clone(), &kind), watcher::Config::default(), kind)
        .with_config(Config::default().concurrency(16))
        .run(reconcile, on_failure, Arc::new(Context { client, engine, topology }))
        .for_each(async |_| {})
        .await;
}

async fn reconcile(object: Arc<DynamicObject>, context: Arc<Context>) -> Result<Action, Failure> {
    let status = &object.data["status"];
    let conditions = status["conditions"].as_array().into_iter().flatten();
    let is_over = conditions.into_iter().any(|it| it["type"] == "Complete" || it["type"] == "Failed");
    // An unconfirmed run can still be found to have had a late effect.
    if is_over && status["stuck"] != true && status["unconfirmed"] != true {
        // It may have ended before names were remembered.
        if let (Some(phase), Ok((name, _))) = (status["phase"].as_str(), read(&object)) {
            context.engine.store.declare(name, Some(phase.into())).await.map_err(Error::from)?;
        }
        return Ok(Action::await_change());
    }
    let (findings, fields) = match observe(&object, &context).await {
        Ok(view) => mirror(&view),
        Err(Error::NotFound | Error::Expired(_)) if is_over => return Ok(Action::await_change()),
        Err(error @ Error::Expired(Some(phase))) => {
            mirror(&RunView { phase, reason: Some(error.to_string()), ..RunView::default() })
        }
        Err(Error::NotFound) if status["phase"].is_null() => {
            (vec![Finding::new("Ready", false, "SagaNotFound", "waiting for the Saga")], json!({}))
        }
        Err(Error::NotFound | Error::Expired(None)) => {
            refused("RunNotFound", "the run is no longer in the store, and is not started again".into())
        }
        Err(error @ Error::Invalid(_)) => refused("InvalidInput", error.to_string()),
        Err(error @ Error::Conflict(_)) => refused("InputConflict", error.to_string()),
        Err(error @ Error::Locked(_)) => refused("Locked", error.to_string()),
        Err(error) => return Err(error.into()),
    };
    // A young run is looked at often, and one that has waited for hours twice a minute.
    let age = object
        .creation_timestamp()
        .map_or(Duration::ZERO, |created| created.0.duration_until(jiff::Timestamp::now()).unsigned_abs());
    Report { kind: ApiResource::erase::<SagaRun>(&()), object, findings, fields }.publish(&context.client).await?;
    Ok(Action::requeue((age / 10).clamp(Duration::from_millis(250), Duration::from_secs(30))))
}

fn read(object: &DynamicObject) -> Result<(RunName, SagaRunSpec), Error> {
    let spec = SagaRunSpec::read(&object.data["spec"]).map_err(|flaws| Error::Invalid(flaws.to_string()))?;
    let namespace = object.namespace().unwrap_or_default();
    Ok((RunName { namespace, saga: spec.saga.clone(), name: object.name_any() }, spec))
}

async fn observe(object: &DynamicObject, context: &Context) -> Result<Arc<RunView>, Error> {
    let (name, spec) = read(object)?;
    // The status may know of a start that the store has lost.
    let has_started = !object.data["status"]["phase"].is_null();
    let plan = context.topology.borrow().catalog.saga(&name.namespace, &name.saga);
    context.engine.start_declared(&name, plan.as_ref().filter(|_| !has_started), spec.input()).await
}

fn refused(reason: &str, message: String) -> (Vec<Finding>, Value) {
    let findings =
        vec![Finding::new("Ready", false, "NotRunning", &message), Finding::new("Failed", true, reason, &message)];
    (findings, json!({"reason": message}))
}

fn mirror(view: &RunView) -> (Vec<Finding>, Value) {
    let mut findings = vec![Finding::new("Ready", true, "Started", "the run has started")];
    findings.extend(view.stuck.as_ref().map(|stuck| Finding::new("Stuck", true, "Stuck", &stuck.reason)));
    if view.phase.is_end() {
        let condition = if view.phase == Phase::Completed { "Complete" } else { "Failed" };
        findings.push(Finding::new(
            condition,
            true,
            view.phase.to_string(),
            view.reason.as_deref().unwrap_or("every step is done"),
        ));
    }
    let output = view.output.as_ref().filter(|output| output.text().len() <= MAX_OUTPUT);
    let fields = json!({
        "phase": view.phase,
        "reason": view.why(),
        "stuck": view.stuck.is_some(),
        "unconfirmed": view.unconfirmed,
        "steps": view.steps,
        "output": output.and_then(|output| serde_json::from_str::<Value>(output.text()).ok()),
    });
    (findings, fields)
}
