//! `sagamesh events` and `sagamesh replay`

use http::Method;
use sagamesh_crds::{
    Json,
    events::{deliveries_of, subscription_of},
};
use sagamesh_saga::{RunView, Stuck};
use sagamesh_server::{api::escape, flows::FlowView, pages::age};

use super::{Output, Report};
use crate::{
    client::{Client, Error},
    show,
};

#[derive(clap::Args)]
pub struct Options {
    /// List the events that this Subscription could not deliver.
    subscription: Option<String>,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Args)]
pub struct Replay {
    subscription: String,
    /// As `sagamesh events SUBSCRIPTION` lists it, or the event's own id.
    #[arg(required_unless_present = "all")]
    id: Option<String>,
    /// Every event that it could not deliver.
    #[arg(long, conflicts_with = "id")]
    all: bool,
    /// With --all: only those that failed for this cause, as `runs --by-cause` words it.
    #[arg(long, requires = "all", conflicts_with = "id")]
    cause: Option<String>,
    /// Also an event whose outcome is unknown, and which the consumer may therefore act on twice.
    #[arg(long)]
    force: bool,
    /// Why. It is kept in the delivery's history.
    #[arg(long, default_value = "")]
    note: String,
}

pub async fn list(client: &Client, Options { subscription, output }: Options) -> Result<Report, Error> {
    if let Some(subscription) = subscription {
        return Ok(output
            .render(&failed(client, &deliveries(client, &subscription).await?).await?, |runs| failures(runs))
            .into());
    }
    Ok(output.render(&all_flows(client).await?, |all| flows(all, &client.namespace)).into())
}

async fn all_flows(client: &Client) -> Result<Vec<FlowView>, Error> {
    client.call(Method::GET, &format!("/v1/namespaces/{}/flows", escape(&client.namespace)), String::new(), 0).await
}

/// The saga of a Subscription's deliveries. A misspelt name must not pass for one that has no failures.
async fn deliveries(client: &Client, subscription: &str) -> Result<String, Error> {
    let name = subscription_of(subscription).unwrap_or(subscription);
    match all_flows(client).await?.iter().any(|flow| flow.failed.is_some() && flow.status.name == name) {
        true => Ok(deliveries_of(name)),
        false => Err(Error::Usage(format!("there is no Subscription {name} in the namespace {}", client.namespace))),
    }
}

fn flows(all: &[FlowView], namespace: &str) -> String {
    if all.is_empty() {
        return format!("Nothing relays or reads events in the namespace {namespace}.\n");
    }
    let number = |number: Option<i64>| number.map(|count| count.to_string()).unwrap_or_default();
    let rows = all.iter().map(|FlowView { status, failed, failing }| {
        let state = match &status.error {
            Some(error) => format!("{}: {error}", error.reason),
            None if let Some(why) = failing => format!("Retrying: {why}"),
            None if failed.is_some_and(|failed| failed > 0) => "Needs a person".into(),
            None if !status.missing_indexes.is_empty() => {
                format!("Ready, but slow until: {}", status.missing_indexes.join("; "))
            }
            None => if status.backlog.is_some() { "Ready" } else { "Starting" }.into(),
        };
        [
            status.kind.name().into(),
            status.name.clone(),
            status.topic.clone(),
            number(status.backlog),
            number(*failed),
            state,
        ]
    });
    let heading = ["KIND", "NAME", "TOPIC", "BACKLOG", "FAILED", "STATE"].map(String::from);
    show::table("", &Vec::from_iter([heading].into_iter().chain(rows)))
}

fn failures(runs: &[RunView]) -> String {
    if runs.is_empty() {
        return "No event has failed.\n".into();
    }
    let rows = runs.iter().map(|run| {
        let [kind, key] = ["type", "key"].map(|name| run.labels.get(name).cloned().unwrap_or_default());
        [run.id.clone(), kind, key, age(run.started_at), run.why().unwrap_or_default().into()]
    });
    show::table("", &Vec::from_iter([["ID", "TYPE", "KEY", "AGE", "REASON"].map(String::from)].into_iter().chain(rows)))
}

/// Oldest first.
async fn failed(client: &Client, saga: &str) -> Result<Vec<RunView>, Error> {
    Ok(client.all_runs(saga, "stuck=true").await?.into_iter().rev().collect())
}

pub async fn replay(client: &Client, options: Replay) -> Result<Report, Error> {
    let saga = deliveries(client, &options.subscription).await?;
    let (mut runs, path) = (failed(client, &saga).await?, |id: &str| client.run(&saga, id));
    runs.retain(|run| options.cause.is_none() || options.cause == run.stuck.as_ref().map(Stuck::cause));
    if options.cause.is_some() && runs.is_empty() {
        return Err(Error::Usage(
            "no event has failed for this cause; `sagamesh runs --by-cause` lists the causes".into(),
        ));
    }
    if let Some(id) = &options.id {
        runs.retain(|run| run.id == *id || run.id.rsplit_once('@').is_some_and(|(own, _)| own == id));
        if runs.len() != 1 {
            return Err(Error::Usage(format!(
                "{} failed events have this id; give one as `sagamesh events {}` lists it",
                runs.len(),
                options.subscription
            )));
        }
    }
    let (note, mut rows, mut succeeded) = (Json::object([("note", Json::of(&options.note))]), Vec::new(), true);
    for run in runs {
        let result = if run.steps.iter().any(|step| step.state == "Unknown") && !options.force {
            Err(Error::Usage(
                "its outcome is unknown, so the consumer may act twice; pass --force to accept that".into(),
            ))
        } else {
            client.call::<RunView>(Method::POST, &format!("{}/retry", path(&run.id)), note.text().into(), 0).await
        };
        succeeded &= result.is_ok();
        rows.push([
            run.id,
            result.map_or_else(|error| format!("not replayed: {error}"), |_| "is being delivered again".into()),
        ]);
    }
    Ok(Report { text: if rows.is_empty() { failures(&[]) } else { show::table("", &rows) }, succeeded })
}
