//! `sagamesh cancel`, `retry`, `resolve`, `abandon` and `erase`: of one run, or of all that match.

use http::Method;
use sagamesh_crds::Json;
use sagamesh_saga::{Resolution, RunView, WhichCall};
use sagamesh_server::api::Repaired;

use super::{Output, Report, Selection, json_argument};
use crate::{
    client::{Client, Error},
    show,
};

#[derive(clap::Args)]
struct Runs {
    saga: String,
    /// Without one, all runs that match the filters.
    #[arg(conflicts_with_all = ["stuck", "unconfirmed", "phase", "label", "revision", "cause"])]
    id: Option<String>,
    #[command(flatten)]
    selection: Selection,
    /// Why. It is kept in the run's history.
    #[arg(long, default_value = "")]
    note: String,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    runs: Runs,
    /// Only runs that are at this step.
    #[arg(long, conflicts_with = "id")]
    step: Option<String>,
    /// Do not ask before cancelling, abandoning or erasing all runs that match.
    #[arg(short, long)]
    yes: bool,
}

#[derive(clap::Args)]
pub struct Retry {
    #[command(flatten)]
    options: Options,
    /// First move the run to its Saga as that is now. Where that is not safe, the change that forbids it is named.
    #[arg(long)]
    use_current_definition: bool,
}

#[derive(clap::Args)]
pub struct Resolve {
    #[command(flatten)]
    runs: Runs,
    /// The step that the run is stuck at.
    #[arg(long)]
    step: String,
    /// One item of a forEach. It is needed where several are in doubt.
    #[arg(long)]
    item: Option<usize>,
    /// Which of the step's calls is meant. Needed where it could be either.
    #[arg(long, value_name = "action|compensation")]
    call: Option<WhichCall>,
    #[arg(long = "as", value_parser = ["succeeded", "rejected"])]
    outcome: String,
    /// The action's response or the awaited signal, for other calls to read: JSON, or @FILE.
    #[arg(long, requires = "id")]
    body: Option<String>,
}

pub async fn retry(client: &Client, Retry { options, use_current_definition }: Retry) -> Result<Report, Error> {
    let body = Json::object([
        ("note", Json::of(&options.runs.note)),
        ("useCurrentDefinition", Json::of(&use_current_definition)),
    ]);
    send(client, "retry", &options.runs, options.step.as_deref(), body).await
}

pub async fn run(client: &Client, verb: &str, Options { runs, step, yes }: Options) -> Result<Report, Error> {
    let body = Json::object([("note", Json::of(&runs.note))]);
    let query = runs.selection.query(step.as_deref(), None);
    if runs.id.is_some() || yes || query.is_empty() {
        return send(client, verb, &runs, step.as_deref(), body).await;
    }
    // Only the runs that were counted are touched, whatever has started since.
    let ids = Vec::from_iter(client.all_runs(&runs.saga, &query).await?.into_iter().map(|run| run.id));
    if !ids.is_empty() && !agrees(&format!("{verb} {} runs of {}", ids.len(), runs.saga)) {
        return Err(Error::Usage("nothing was changed; answer y, or pass --yes".into()));
    }
    let mut all = Repaired::default();
    for id in ids {
        let path = format!("{}/{verb}", client.run(&runs.saga, &id));
        match client.call::<RunView>(Method::POST, &path, body.text().into(), 0).await {
            Ok(_) => all.done.push(id),
            Err(refusal) => drop(all.refused.insert(id, refusal.to_string())),
        }
    }
    Ok(report(&runs, &all))
}

fn agrees(action: &str) -> bool {
    eprint!("This will {}. Go on? [y/N] ", show::printable(action));
    let mut response = String::new();
    std::io::stdin().read_line(&mut response).is_ok() && ["y", "yes"].contains(&response.trim().to_lowercase().as_str())
}

fn report(runs: &Runs, all: &Repaired) -> Report {
    Report { text: runs.output.render(all, table), succeeded: all.refused.is_empty() }
}

pub async fn resolve(
    client: &Client,
    Resolve { runs, step, item, call, outcome, body }: Resolve,
) -> Result<Report, Error> {
    if runs.id.is_none() && !runs.selection.is_of_stuck_runs() && !runs.selection.unconfirmed {
        return Err(Error::Usage("give a run's id, or --stuck for all that are stuck at this step".into()));
    }
    let body = body.as_deref().map(json_argument).transpose()?;
    let resolution = Resolution { step: step.clone(), item, call, outcome, body, note: runs.note.clone() };
    // A listing knows the step that a run is stuck at, and not the one that is unconfirmed.
    send(
        client,
        "resolve",
        &runs,
        Some(step.as_str()).filter(|_| runs.selection.is_of_stuck_runs()),
        Json::of(&resolution),
    )
    .await
}

async fn send(client: &Client, verb: &str, runs: &Runs, step: Option<&str>, body: Json) -> Result<Report, Error> {
    if let Some(id) = &runs.id {
        let path = client.run(&runs.saga, id);
        let repaired: RunView = client.call(Method::POST, &format!("{path}/{verb}"), body.text().into(), 0).await?;
        // A moment later it shows whether that helped.
        let later = client.call(Method::GET, &path, String::new(), 3).await;
        return Ok(runs.output.render(&later.unwrap_or(repaired), show::headline).into());
    }
    let mut all = Repaired::default();
    loop {
        // What is said of an unconfirmed step must not be taken for a word on a call that its run is stuck on.
        let only = if verb == "resolve" && !runs.selection.is_of_stuck_runs() { "&stuck=false" } else { "" };
        let query = runs.selection.query(step, all.next.as_deref());
        let path = format!("{}/{verb}?{query}{only}", client.saga(&runs.saga));
        all.add(client.call(Method::POST, &path, body.text().into(), 0).await?);
        if all.next.is_none() {
            return Ok(report(runs, &all));
        }
    }
}

fn table(Repaired { done, refused, .. }: &Repaired) -> String {
    let done = done.iter().map(|id| [id.clone(), "done".into()]);
    match Vec::from_iter(done.chain(refused.clone().into_iter().map(<[String; 2]>::from))) {
        none if none.is_empty() => "No run matches.\n".into(),
        rows => show::table("", &rows),
    }
}
