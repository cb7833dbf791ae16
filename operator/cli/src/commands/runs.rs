//! `sagamesh runs`

use http::Method;
use sagamesh_engine::Page;
use sagamesh_server::{api::escape, pages::age};
use sagamesh_store::StuckGroup;

use super::{Output, Report, Selection};
use crate::{
    client::{Client, Error},
    show,
};

#[derive(clap::Args)]
pub struct Options {
    /// By default, all sagas of the namespace.
    saga: Option<String>,
    #[command(flatten)]
    selection: Selection,
    /// Only runs that are at this step.
    #[arg(long)]
    step: Option<String>,
    /// Count the stuck runs by what they are stuck for.
    #[arg(long, conflicts_with_all = ["unconfirmed", "phase", "label", "revision", "cause", "step"])]
    by_cause: bool,
    #[arg(long, default_value_t = 50)]
    limit: usize,
    /// Go on from an earlier page.
    #[arg(long = "continue")]
    after: Option<String>,
    #[command(flatten)]
    output: Output,
}

pub async fn run(client: &Client, options: Options) -> Result<Report, Error> {
    let base = options.saga.as_ref();
    let base = base.map_or_else(|| format!("/v1/namespaces/{}", escape(&client.namespace)), |saga| client.saga(saga));
    if options.by_cause {
        // Only a listing tells a mistyped Saga from one without stuck runs.
        client.call::<Page>(Method::GET, &format!("{base}/runs?limit=1"), String::new(), 0).await?;
        let path = format!("/v1/namespaces/{}/causes", escape(&client.namespace));
        let mut groups: Vec<StuckGroup> = client.call(Method::GET, &path, String::new(), 0).await?;
        groups.retain(|group| options.saga.as_ref().is_none_or(|saga| *saga == group.saga));
        return Ok(options.output.render(&groups, |groups| causes(groups, &client.namespace)).into());
    }
    let query = options.selection.query(options.step.as_deref(), options.after.as_deref());
    let page: Page =
        client.call(Method::GET, &format!("{base}/runs?limit={}&{query}", options.limit), String::new(), 0).await?;
    Ok(options.output.render(&page, |page| text(page, &client.namespace)).into())
}

fn causes(groups: &[StuckGroup], namespace: &str) -> String {
    let Some(largest) = groups.first() else { return format!("No run is stuck in the namespace {namespace}.\n") };
    let rows = groups.iter().map(|group| [group.saga.clone(), group.count.to_string(), group.cause.clone()]);
    let table = show::table("", &Vec::from_iter([["SAGA", "RUNS", "CAUSE"].map(String::from)].into_iter().chain(rows)));
    let retry = format!("sagamesh -n {namespace} retry {} --cause {}", largest.saga, show::quoted(&largest.cause));
    format!("{table}\nAny repair takes a cause, as in:\n  {}\n", show::printable(&retry))
}

fn text(page: &Page, namespace: &str) -> String {
    if page.items.is_empty() {
        return format!("No such runs in the namespace {namespace}.\n");
    }
    let rows = page.items.iter().map(|run| {
        let steps = run.current_steps().collect::<Vec<_>>().join(",");
        [
            run.saga.clone(),
            run.id.clone(),
            show::phase(run),
            steps,
            age(run.started_at),
            run.revision.map(|revision| revision.to_string()).unwrap_or_default(),
            run.why().unwrap_or_default().into(),
        ]
    });
    let rows: Vec<_> = [["SAGA", "ID", "PHASE", "STEP", "AGE", "REVISION", "REASON"].map(String::from)]
        .into_iter()
        .chain(rows)
        .collect();
    show::table("", &rows)
        + &page.next.as_ref().map(|next| format!("There are more: --continue {next}\n")).unwrap_or_default()
}
