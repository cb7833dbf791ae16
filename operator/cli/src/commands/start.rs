//! `sagamesh start`

use http::Method;
use sagamesh_engine::run::{Phase, RunView};

use super::{Output, Report, json_argument};
use crate::{
    client::{Client, Error},
    show,
};

#[derive(clap::Args)]
pub struct Options {
    saga: String,
    /// The same id and input find the same run. By default, an id is generated.
    #[arg(long)]
    id: Option<String>,
    /// JSON, or @FILE.
    #[arg(long, default_value = "{}")]
    input: String,
    /// Wait until the run ends or is stuck, and exit 0 only if it is Completed.
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    output: Output,
}

pub async fn run(client: &Client, options: Options) -> Result<Report, Error> {
    let input = json_argument(&options.input)?.text().to_owned();
    let mut run: RunView = match options.id.as_deref() {
        Some("") => return Err(Error::Usage("--id is empty".into())),
        Some(id) => client.call(Method::PUT, &client.run(&options.saga, id), input, 0).await?,
        None => client.call(Method::POST, &format!("{}/runs", client.saga(&options.saga)), input, 0).await?,
    };
    let told = std::sync::Once::new();
    while options.wait && !run.phase.is_end() && run.stuck.is_none() {
        if run.is_at_rest() {
            told.call_once(|| eprintln!("run {} awaits a signal; still waiting", show::printable(&run.id)));
            tokio::time::sleep(std::time::Duration::from_millis(500)).await;
        }
        let lost = |error| Error::Unreachable(format!("run {} has started, and cannot be followed: {error}", run.id));
        run = client.call(Method::GET, &client.run(&options.saga, &run.id), String::new(), 30).await.map_err(lost)?;
    }
    Ok(Report {
        succeeded: !options.wait || run.phase == Phase::Completed,
        text: options.output.render(&run, show::headline),
    })
}
