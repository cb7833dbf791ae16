//! `sagamesh drill`: runs a Saga against local services once for each step and fault, and lets the user's own command
//! judge what each run left behind.

mod case;
mod check;
mod rehearsal;
mod saboteur;

use std::{path::PathBuf, time::Instant};

use anyhow::{Context, bail};
use case::{Case, Fault};
use rehearsal::Rehearsal;
use sagamesh_crds::{Duration, Json, saga::Plan};
use sagamesh_saga::{Phase, RunView};

use crate::{
    commands::{Report, json_argument},
    dev::Services,
    files::{self, Files},
    show,
};

#[derive(clap::Args)]
pub struct Options {
    /// May be left out where the files have one Saga.
    saga: Option<String>,
    /// A file or a directory of manifests. May be repeated.
    #[arg(short = 'f', long = "filename", required = true)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    services: Services,
    /// An input with which the saga completes: JSON, or @FILE. `{id}` in it stands for each run's id.
    #[arg(long, default_value = "{}")]
    input: String,
    /// A shell command that exits 0 if the services are as they should be after a run. It gets SAGAMESH_RUN_ID,
    /// SAGAMESH_PHASE, SAGAMESH_STEP and SAGAMESH_FAULT, and the run as JSON on standard input.
    #[arg(long, value_name = "COMMAND")]
    check: String,
    /// A shell command to run before each run, with SAGAMESH_RUN_ID.
    #[arg(long, value_name = "COMMAND")]
    setup: Option<String>,
    /// A signal that each run is given. May be repeated.
    #[arg(long, value_name = "NAME[=JSON]", value_parser = signal)]
    signal: Vec<(String, Json)>,
    /// Only these steps.
    #[arg(long, value_delimiter = ',')]
    step: Vec<String>,
    /// Only these faults.
    #[arg(long, value_delimiter = ',')]
    fault: Vec<Fault>,
    /// Stands in for a step's timeout when it is made slow. Your services must answer well within it.
    #[arg(long, default_value = "1s")]
    timeout: Duration,
    /// Let a run that gets stuck pass. It is safe, and needs a person.
    #[arg(long)]
    allow_stuck: bool,
}

fn signal(text: &str) -> Result<(String, Json), String> {
    let (name, body) = text.split_once('=').unwrap_or((text, "{}"));
    Ok((name.into(), json_argument(body).map_err(|error| error.to_string())?))
}

enum CaseResult {
    Passed,
    /// The fault could not be tried, and why.
    Untried(&'static str),
    Tolerated(String),
    Failed(String),
}

pub async fn run(options: Options, namespace: Option<&str>) -> anyhow::Result<Report> {
    let resources = Files::read(&options.files)?.resources()?;
    let (saga, plan) = files::find_saga(&resources, namespace, options.saga.as_deref())?;
    let input = json_argument(&options.input)?;
    refuse_what_cannot_run(&options, &plan)?;
    let mut cases = Case::all(&plan);
    cases.retain(|case| {
        let is_chosen = options.step.is_empty() || case.step.as_ref().is_some_and(|step| options.step.contains(step));
        case.fault == Fault::None || (is_chosen && (options.fault.is_empty() || options.fault.contains(&case.fault)))
    });

    let mut rehearsal = Rehearsal::start(saga, resources, &options.services).await?;
    let (began, series) = (Instant::now(), fastrand::u32(0x10_0000..0x100_0000));
    let (mut rows, mut stories, mut counts) =
        (vec![["STEP", "FAULT", "RUN", "RESULT"].map(String::from)], String::new(), [0; 3]);
    for (number, case) in (1..).zip(&cases) {
        let id = format!("drill-{series:x}-{number}");
        eprint!("[{number}/{}] {case}: ", cases.len());
        let (run, outcome) =
            try_case(&options, &mut rehearsal, &plan, case, &id, &input).await.context(case.to_string())?;
        let (count, result) = match &outcome {
            CaseResult::Passed => (0, "ok".into()),
            CaseResult::Tolerated(why) => (0, format!("ok, but {why}")),
            CaseResult::Untried(why) => (1, format!("not tried: {why}")),
            CaseResult::Failed(why) => (2, format!("FAILED: {}", why.lines().next().unwrap_or_default())),
        };
        eprintln!("{}", show::printable(&result));
        counts[count] += 1;
        rows.push([case.step.clone().unwrap_or("-".into()), case.fault.to_string(), show::phase(&run), result]);
        if let CaseResult::Failed(why) = outcome {
            let why = Vec::from_iter(why.lines().map(show::printable)).join("\n  ");
            stories += &format!("\n{case}, in run {id}: {why}\n{}", show::history("  ", &run));
            // Where the saga does not work without a fault, no other result would mean anything.
            if case.fault == Fault::None {
                break;
            }
        }
    }
    rehearsal.stop().await;
    let [passed, untried, failed] = counts;
    let summary = format!("{passed} passed, {failed} failed, {untried} not tried, in {:.0?}", began.elapsed());
    Ok(Report { text: format!("\n{}{stories}\n{summary}\n", show::table("", &rows)), succeeded: failed == 0 })
}

fn refuse_what_cannot_run(options: &Options, plan: &Plan) -> anyhow::Result<()> {
    if let Some(unknown) = options.step.iter().find(|name| plan.steps.iter().all(|step| step.name != **name)) {
        bail!("the Saga has no step {unknown:?}");
    }
    if let Some((topic, _)) = plan.topics().next() {
        bail!("the Saga uses the topic {topic}, and a drill can put faults only into requests");
    }
    for (_, step, origin) in plan.origins() {
        let host = &origin.host;
        let Some((service, _)) = origin.service() else {
            bail!(
                "step {} calls {host}, and a drill calls no outside host; drill a copy that calls a stand-in",
                step.name
            )
        };
        if !options.services.has(service) {
            bail!("step {} calls {host}; say where that listens with --service {service}=127.0.0.1:PORT", step.name);
        }
    }
    Ok(())
}

async fn try_case(
    options: &Options,
    rehearsal: &mut Rehearsal,
    plan: &Plan,
    case: &Case,
    id: &str,
    input: &Json,
) -> anyhow::Result<(RunView, CaseResult)> {
    if let Some(setup) = &options.setup
        && let Err(why) = check::run(setup, case, id, None).await
    {
        bail!("--setup failed: {why}");
    }
    let input = Json::parse(input.text().replace("{id}", id).as_bytes()).map_err(anyhow::Error::msg)?;
    let plan = case.rewrite(plan, options.timeout)?;
    let (run, struck) = rehearsal.play(id, plan.into(), input, &options.signal, case.fault, options.timeout.0).await?;
    let awaited = run.remedies.as_ref().and_then(|remedies| remedies.signals.first());
    let outcome = match (&run.stuck, awaited) {
        _ if struck && let Some(failure) = case.probe_failure(&run) => CaseResult::Failed(failure.into()),
        (Some(stuck), _) if options.allow_stuck && case.fault != Fault::None => {
            CaseResult::Tolerated(stuck.reason.clone())
        }
        (Some(stuck), _) => CaseResult::Failed(format!("it needs a person: {}", stuck.reason)),
        (None, Some(signal)) => CaseResult::Failed(format!("it awaits a signal; pass --signal {signal}=JSON")),
        _ if !run.phase.is_end() => CaseResult::Failed("it does not end".into()),
        _ if case.must_complete() && run.phase != Phase::Completed => {
            CaseResult::Failed(format!("it should complete, but {}", run.why().unwrap_or_default()))
        }
        _ => match check::run(&options.check, case, id, Some(&run)).await {
            Err(why) => CaseResult::Failed(format!("the check says: {why}")),
            Ok(()) if case.step.is_some() && !struck => CaseResult::Untried("the run did not make that call"),
            Ok(()) if run.unconfirmed => CaseResult::Tolerated("a person would have to confirm that".into()),
            Ok(()) => CaseResult::Passed,
        },
    };
    Ok((run, outcome))
}
