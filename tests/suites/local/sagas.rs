//! Sagas, run by `sagamesh dev` against scripted services.

mod api;
mod flow;
mod locks;
mod recovery;
mod repair;
mod requests;
mod settling;
mod travel;
mod worked_examples;

use sagamesh_tests::{
    dev::{Dev, Setup, dev, phase, saga, states, tells},
    mock::{Gate, Mock, hang_up, reply, silence},
    until,
};
use serde_json::json;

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
