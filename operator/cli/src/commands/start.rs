//! `sagamesh start`

use http::Method;
use sagamesh_net::backoff::BackoffExt;
use sagamesh_saga::{Phase, RunView};
use sagamesh_wire::Backoff;

use super::{Output, Report, json_argument};
use crate::{
    client::{Client, Error},
    show,
};

const POLL: Backoff = Backoff::from_millis(50, 1000);

#[derive(clap::Args)]
pub struct Options {
    saga: String,
    /// The same id and input find the same run. By default, an id is generated.
    #[arg(long)]
    id: Option<String>,
    /// JSON, or @FILE.
    #[arg(long, default_value = "{}")]
    input: String,
    /// Show its progress until the run ends or is stuck, and exit 0 only if it is Completed.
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
    if options.wait {
        let lost = |error| Error::Unreachable(format!("run {} has started, and cannot be followed: {error}", run.id));
        run = follow(client, &client.run(&options.saga, &run.id)).await.map_err(lost)?;
    }
    Ok(Report {
        succeeded: !options.wait || run.phase == Phase::Completed,
        text: options.output.render(&run, show::headline),
    })
}

/// Shows the run's timeline on standard error as it grows, until the run has ended or is stuck.
async fn follow(client: &Client, path: &str) -> Result<RunView, Error> {
    let (mut shown, mut quiet, mut waiting) = (0, 0, None);
    loop {
        let run: RunView = client.call(Method::GET, path, String::new(), 0).await?;
        let lines = show::timeline("  ", &run);
        quiet = if lines.len() > shown { 0 } else { quiet + 1 };
        lines.iter().skip(shown).for_each(|line| eprint!("{line}"));
        shown = lines.len();
        if run.phase.is_end() || run.stuck.is_some() {
            return Ok(run);
        }
        let signal = run
            .remedies
            .as_ref()
            .and_then(|remedies| Some(format!("it awaits the signal {}", remedies.signals.first()?)));
        let status = signal.or(run.reason.filter(|_| run.phase == Phase::Pending));
        if let Some(why) = status.as_ref().filter(|_| status != waiting) {
            eprintln!("  waiting: {}", show::printable(why));
        }
        waiting = status;
        POLL.sleep(quiet).await;
    }
}
