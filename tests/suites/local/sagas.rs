//! Sagas, run by `sagamesh dev` against scripted services.

mod alternatives;
mod api;
mod bodies;
mod children;
mod corrections;
mod egress;
mod endings;
mod flow;
mod grpc;
mod labels;
mod late_children;
mod late_effects;
mod load;
mod locks;
mod misleading;
mod new_keys;
mod oauth2;
mod pausing;
mod privacy;
mod probes;
mod recovery;
mod repair;
mod requests;
mod revisions;
mod settling;
mod slips;
mod travel;
mod turns;
mod undoing;
mod undone_children;
mod values;
mod waits;
mod worked_examples;

use sagamesh_tests::{
    dev::{Dev, Setup, dev, phase, saga, states, tells},
    eventually,
    mock::{Gate, Mock, Reply, hang_up, reply, silence},
    until,
};
use serde_json::json;

const PROBE: &str = "probe: {url: 'http://svc/probe'}";
const PROBE_BY_RUN: &str = "probe: {url: 'http://svc/probe/${run.id}'}";
/// A compensation that needs its action's response.
const REFUND_BY_ID: &str = "compensate: {url: 'http://svc/refund/${steps.charge.body.id}', idempotent: true}";
/// A compensation that needs nothing.
const REFUND_BY_ORDER: &str = "compensate: {url: 'http://svc/refund', idempotent: true}";

/// A compensable step: `POST /name`, undone by `DELETE /name`. `action` and `rest` are further fields.
fn step(name: &str, action: &str, rest: &str) -> String {
    let undo = format!("compensate: {{method: DELETE, url: 'http://svc/{name}'}}");
    let undo = if rest.contains("kind:") || rest.contains("compensate:") { "" } else { &undo };
    let fields = [&format!("name: {name}"), &format!("action: {{url: 'http://svc/{name}', {action}}}"), undo, rest];
    format!("{{{}}}", fields.into_iter().filter(|field| !field.is_empty()).collect::<Vec<_>>().join(", "))
}

fn simple(name: &str) -> String {
    step(name, "", "")
}

fn pivot(name: &str) -> String {
    step(name, "", "kind: pivot")
}

/// The Saga `s`, with these fields beside its steps.
fn manifest(fields: &str, steps: &[String]) -> String {
    saga("s", &format!("{{steps: [{}], {fields}}}", steps.join(", ")))
}

async fn setup(manifests: String, sidecar: bool) -> (Setup, Mock) {
    let mock = Mock::start().await;
    (if sidecar { dev(manifests).service("svc", &mock) } else { dev(manifests).plain("svc", &mock) }, mock)
}

async fn meshed(fields: &str, steps: &[String]) -> (Dev, Mock) {
    let (setup, mock) = setup(manifest(fields, steps), true).await;
    (setup.start().await, mock)
}

async fn plain(fields: &str, steps: &[String]) -> (Dev, Mock) {
    let (setup, mock) = setup(manifest(fields, steps), false).await;
    (setup.start().await, mock)
}

/// Starts `s/1`, and returns once the service is holding back this response to `line`, whose step has a short timeout.
/// Where the machine was so slow that the timeout came before the call had arrived, it starts afresh.
async fn held_up(fields: &str, steps: &[String], line: &str, response: Reply) -> (Dev, Mock, Gate) {
    eventually("the call arrives before its timeout", async || {
        let ((dev, svc), gate) = (meshed(fields, steps).await, Gate::default());
        svc.on(line, [response.clone().after(&gate), reply(200)]);
        dev.begin("s/1", "{}").await;
        dev.when("s/1", |run| svc.count(line) > 0 || !run["endedAt"].is_null() || !run["stuck"].is_null()).await;
        (svc.count(line) > 0).then_some((dev, svc, gate))
    })
    .await
}

async fn stuck_on(dev: &Dev, words: &str) -> serde_json::Value {
    dev.when("s/1", |run| run["stuck"]["reason"].to_string().contains(words)).await
}

/// With a sidecar in front of the service, and without.
async fn both(fields: &str, steps: &[String]) -> [(Dev, Mock); 2] {
    tokio::join!(meshed(fields, steps), plain(fields, steps)).into()
}

/// A Secret that steps may read, from the YAML of its keys.
fn readable_secret(name: &str, data: &str) -> String {
    let metadata = format!("{{name: {name}, labels: {{sagamesh.io/readable: 'true'}}}}");
    format!("---\n{{apiVersion: v1, kind: Secret, metadata: {metadata}, stringData: {{{data}}}}}\n")
}

/// Until the steps are in these states.
async fn reaches(dev: &Dev, run: &str, expected: &[&str]) -> serde_json::Value {
    dev.when(run, |run| run["steps"].is_array() && states(run) == expected).await
}

/// What `sagamesh check` makes of these manifests.
async fn check(manifests: &str) -> Result<String, String> {
    let mut check = sagamesh_tests::process::command(sagamesh_tests::binary("sagamesh"));
    sagamesh_tests::process::attempt(check.args(["check", "-f", "-"]), manifests).await
}
