//! Reconciles SagaRuns: starts the run of that name, mirrors it in the status, and deletes the resource in the end.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, Preconditions},
    runtime::{
        Controller,
        controller::{Action, Config},
        watcher,
    },
};
use sagamesh_crds::{
    FreeForm, defaults,
    saga_run::{SagaRun, SagaRunSpec, SagaRunStatus},
};
use sagamesh_engine::{Error, Runs};
use sagamesh_saga::{Phase, RunView};
use sagamesh_server::Topology;
use sagamesh_store::{RunName, Store};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::watch;

use crate::{
    reconcile::observed,
    status::{Condition, Report},
};

/// A larger output stays in the run, out of etcd.
const MAX_OUTPUT: usize = 64 << 10;
/// Whatever its Saga's `retention`, so that it can be waited for, and a GitOps tool is not kept busy making it again.
const LEAST_KEPT: Duration = Duration::from_hours(1);

struct Context {
    client: Client,
    runs: Arc<Runs>,
    store: Arc<Store>,
    topology: watch::Receiver<Arc<Topology>>,
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Api(#[from] kube::Error),
    #[error(transparent)]
    Engine(#[from] Error),
}

pub async fn reconcile_all(
    client: Client,
    runs: Arc<Runs>,
    store: Arc<Store>,
    topology: watch::Receiver<Arc<Topology>>,
) {
    let kind = ApiResource::erase::<SagaRun>(&());
    let reconcile = async |object: Arc<DynamicObject>, context| {
        observed("SagaRun", &object, reconcile(object.clone(), context)).await
    };
    let on_failure = |_, _: &Failure, _| Action::requeue(Duration::from_secs(2));
    Controller::new_with(Api::all_with(client.clone(), &kind), watcher::Config::default(), kind)
        .with_config(Config::default().concurrency(16))
        .run(reconcile, on_failure, Arc::new(Context { client, runs, store, topology }))
        .for_each(async |_| {})
        .await;
}

async fn reconcile(object: Arc<DynamicObject>, context: Arc<Context>) -> Result<Action, Failure> {
    let status = SagaRunStatus::deserialize(&object.data["status"]).unwrap_or_default();
    let end = status.conditions.iter().find(|condition| matches!(condition.type_.as_str(), "Complete" | "Failed"));
    let (is_over, ended_at) = (end.is_some(), end.map(|condition| condition.last_transition_time.0));
    // An unconfirmed run can still be found to have had a late effect.
    if is_over && status.stuck != Some(true) && status.unconfirmed != Some(true) {
        // One that was refused has no phase, and stays: if it were made again, it could start after all.
        let (Some(phase), Some(ended_at), Ok((name, _))) = (status.phase, ended_at, read(&object)) else {
            return Ok(Action::await_change());
        };
        // It may have ended before names were remembered.
        context.store.declare(name.clone(), Some(phase)).await.map_err(Error::from)?;
        return delete_when_old(&object, &name, ended_at, &context).await;
    }
    let (conditions, mirrored) = match observe(&object, status.phase.is_some(), &context).await {
        Ok(view) => mirror(&view),
        Err(Error::NotFound | Error::Expired(_)) if is_over => return Ok(Action::await_change()),
        Err(error @ Error::Expired(Some(phase))) => {
            mirror(&RunView { phase, reason: Some(error.to_string()), ..RunView::default() })
        }
        Err(Error::NotFound) if status.phase.is_none() => {
            (vec![Condition::not_ready("SagaNotFound", "waiting for the Saga")], SagaRunStatus::default())
        }
        // A restore may bring it back. Until then its phase stays, which keeps it from being started again.
        Err(Error::NotFound) => {
            let message = "the store has lost the run; it is not started again";
            let last_known = SagaRunStatus { conditions: Vec::new(), reason: Some(message.into()), ..status };
            (vec![Condition::not_ready("RunNotFound", message)], last_known)
        }
        Err(Error::Expired(None)) => {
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
    Report::new::<SagaRun>(object, conditions, mirrored).publish(&context.client).await?;
    Ok(Action::requeue((age / 10).clamp(Duration::from_millis(250), Duration::from_secs(30))))
}

async fn delete_when_old(
    object: &DynamicObject,
    name: &RunName,
    ended_at: jiff::Timestamp,
    context: &Context,
) -> Result<Action, Failure> {
    let plan = context.topology.borrow().catalog.saga(&name.namespace, &name.saga);
    let kept = plan.map_or(defaults::RETENTION.0, |plan| plan.retention).max(LEAST_KEPT);
    let age = Duration::try_from(ended_at.duration_until(jiff::Timestamp::now())).unwrap_or_default();
    // The run has the retention that it started with, whatever has become of its Saga.
    if age < kept || context.runs.find(name).await?.is_some() {
        return Ok(Action::requeue(LEAST_KEPT));
    }
    let api = Api::<DynamicObject>::namespaced_with(
        context.client.clone(),
        &name.namespace,
        &ApiResource::erase::<SagaRun>(&()),
    );
    let unchanged = Preconditions { uid: object.uid(), resource_version: object.resource_version() };
    match api.delete(&name.name, &DeleteParams::default().preconditions(unchanged)).await {
        Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => {}
        deleted => drop(deleted?),
    }
    Ok(Action::await_change())
}

fn read(object: &DynamicObject) -> Result<(RunName, SagaRunSpec), Error> {
    let spec = SagaRunSpec::read(&object.data["spec"]).map_err(|errors| Error::Invalid(errors.to_string()))?;
    let namespace = object.namespace().unwrap_or_default();
    Ok((RunName { namespace, saga: spec.saga.clone(), name: object.name_any() }, spec))
}

/// The status may know of a start that the store has lost.
async fn observe(object: &DynamicObject, has_started: bool, context: &Context) -> Result<Arc<RunView>, Error> {
    let (name, spec) = read(object)?;
    let plan = context.topology.borrow().catalog.saga(&name.namespace, &name.saga);
    context.runs.start_declared(&context.store, &name, plan.as_ref().filter(|_| !has_started), spec.input()).await
}

fn refused(reason: &str, message: String) -> (Vec<Condition>, SagaRunStatus) {
    let conditions =
        vec![Condition::not_ready("NotRunning", &message), Condition::new("Failed", true, reason, &message)];
    (conditions, SagaRunStatus { reason: Some(message), ..SagaRunStatus::default() })
}

fn mirror(view: &RunView) -> (Vec<Condition>, SagaRunStatus) {
    let mut conditions = vec![Condition::new("Ready", true, "Started", "the run has started")];
    conditions.extend(view.stuck.as_ref().map(|stuck| Condition::new("Stuck", true, "Stuck", &stuck.reason)));
    if view.phase.is_end() {
        let condition = if view.phase == Phase::Completed { "Complete" } else { "Failed" };
        conditions.push(Condition::new(
            condition,
            true,
            view.phase.to_string(),
            view.reason.as_deref().unwrap_or("every step is done"),
        ));
    }
    let output = view.output.as_ref().filter(|output| output.text().len() <= MAX_OUTPUT);
    let status = SagaRunStatus {
        phase: Some(view.phase.to_string()),
        reason: view.why().map(String::from),
        stuck: Some(view.stuck.is_some()),
        unconfirmed: Some(view.unconfirmed),
        steps: Some(FreeForm(json!(view.steps))),
        output: output.and_then(|output| serde_json::from_str(output.text()).ok()).map(FreeForm),
        ..SagaRunStatus::default()
    };
    (conditions, status)
}
