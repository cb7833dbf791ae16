//! `sagamesh runs`

use http::Method;
use sagamesh_engine::Page;
use sagamesh_server::{api::escape, pages::age};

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
    #[arg(long, default_value_t = 50)]
    limit: usize,
    /// Go on from an earlier page.
    #[arg(long = "continue")]
    after: Option<String>,
    #[command(flatten)]
    output: Output,
}

pub async fn run(client: &Client, options: Options) -> Result<Report, Error> {
    let base =
        options.saga.map_or_else(|| format!("/v1/namespaces/{}", escape(&client.namespace)), |saga| client.saga(&saga));
    let query = options.selection.query(options.step.as_deref(), options.after.as_deref());
    let page: Page =
        client.call(Method::GET, &format!("{base}/runs?limit={}&{query}", options.limit), String::new(), 0).await?;
    Ok(options.output.render(&page, |page| text(page, &client.namespace)).into())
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
            run.why().unwrap_or_default().into(),
        ]
    });
    let rows: Vec<_> =
        [["SAGA", "ID", "PHASE", "STEP", "AGE", "REASON"].map(String::from)].into_iter().chain(rows).collect();
    show::table("", &rows)
        + &page.next.as_ref().map(|next| format!("There are more: --continue {next}\n")).unwrap_or_default()
}
