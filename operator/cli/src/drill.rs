//! `sagamesh drill`: runs a Saga against local services once for each step and fault, and lets the user's own command
//! judge what each run left behind.

mod barriers;
mod broker;
mod case;
mod check;
mod cues;
mod rehearsal;
mod rewrite;
mod saboteur;
mod stubs;

use std::{collections::BTreeSet, path::PathBuf, sync::Arc, time::Instant};

use anyhow::{Context, bail};
use case::{Case, Fault};
use cues::Cues;
use rehearsal::{Played, Rehearsal};
use sagamesh_crds::{
    Duration, Json,
    manifest::{Content, Resource},
    saga::{Plan, Step},
};
use sagamesh_saga::{Phase, REMINDER_FAILED, RunView};
use sagamesh_store::RunName;
use stubs::{Log, Stubs};

use crate::{
    commands::{Report, json_argument},
    dev::{LocalService, Services},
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
    /// A file of stubs, which answer for the hosts that no --service or --plain names.
    #[arg(long, value_name = "FILE")]
    stubs: Option<PathBuf>,
    /// An input with which the saga completes: JSON, or @FILE. `{id}` in it stands for each run's id.
    #[arg(long, default_value = "{}")]
    input: String,
    /// A shell command that exits 0 if the services are as they should be after a run. It gets SAGAMESH_RUN_ID,
    /// SAGAMESH_PHASE, SAGAMESH_STEP and SAGAMESH_FAULT, and the run as JSON on standard input.
    #[arg(long, value_name = "COMMAND", required_unless_present = "stubs")]
    check: Option<String>,
    /// A shell command to run before each run, with SAGAMESH_RUN_ID.
    #[arg(long, value_name = "COMMAND")]
    setup: Option<String>,
    /// A signal that each run is given. May be repeated.
    #[arg(long, value_name = "NAME[=JSON]", value_parser = signal)]
    signal: Vec<(String, Json)>,
    /// An event that is published when a step awaits its type. `{id}` in its data stands for the run's id. May be repeated.
    #[arg(long, value_name = "TYPE[=JSON]", value_parser = signal)]
    event: Vec<(String, Json)>,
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
    let mut resources = Files::read(&options.files)?.resources()?;
    let (saga, plan) = files::find_saga(&resources, namespace, options.saga.as_deref())?;
    let input = json_argument(&options.input)?;
    refuse_what_cannot_run(&options, &plan)?;
    let mut stubs = options.stubs.as_deref().map(Stubs::read).transpose()?.unwrap_or_default();
    stubs.leave_out(|host| options.services.has(host));
    let stubs = Arc::new(stubs);
    let family = prepare_family(&saga, &mut resources, &stubs, options.timeout)?;
    let services = with_stubs(&options.services, &family, &stubs)?;
    let mut cases = Case::all(&plan, &barriers::keep_real(&mut resources, &options.services));
    cases.retain(|case| {
        let is_chosen = options.step.is_empty()
            || case.step.as_ref().is_some_and(|step| options.step.iter().any(|name| is_named(step, name)));
        match case.fault {
            Fault::None => is_chosen || case.step.is_none(),
            fault => is_chosen && (options.fault.is_empty() || options.fault.contains(&fault)),
        }
    });

    let mut rehearsal = Rehearsal::start(saga, resources, &services, &stubs).await?;
    let (began, series) = (Instant::now(), fastrand::u32(0x10_0000..0x100_0000));
    let (mut rows, mut stories, mut counts) =
        (vec![["STEP", "FAULT", "RUN", "RESULT"].map(String::from)], String::new(), [0; 3]);
    for (number, case) in (1..).zip(&cases) {
        let id = format!("drill-{series:x}-{number}");
        eprint!("[{number}/{}] {case}: ", cases.len());
        let (run, outcome) =
            try_case(&options, &mut rehearsal, &stubs, &plan, case, &id, &input).await.context(case.to_string())?;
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
            // Where the saga does not work without a fault, or a barrier is distrusted, no other result would mean anything.
            if (case.fault == Fault::None && case.step.is_none()) || rehearsal.breach().await?.is_some() {
                break;
            }
        }
    }
    rehearsal.stop().await;
    let [passed, untried, failed] = counts;
    let summary = format!("{passed} passed, {failed} failed, {untried} not tried, in {:.0?}", began.elapsed());
    Ok(Report { text: format!("\n{}{stories}\n{summary}\n", show::table("", &rows)), succeeded: failed == 0 })
}

/// A step's name also stands for each of its alternatives.
fn is_named(step: &str, name: &str) -> bool {
    step == name || step.split('[').next() == Some(name)
}

fn refuse_what_cannot_run(options: &Options, plan: &Plan) -> anyhow::Result<()> {
    let is_known = |name: &String| plan.steps.iter().flat_map(Step::variants).any(|step| is_named(&step.name, name));
    if let Some(unknown) = options.step.iter().find(|name| !is_known(name)) {
        bail!("the Saga has no step {unknown:?}");
    }
    if plan.is_tracked() {
        bail!("the Saga only tracks a choreography, so it sends nothing that a drill could put a fault into");
    }
    Ok(())
}

/// Shortens the waits of the Saga and of all that it may run as children, and returns those.
fn prepare_family(
    saga: &RunName,
    resources: &mut [Resource],
    stubs: &Stubs,
    timeout: Duration,
) -> anyhow::Result<Vec<Arc<Plan>>> {
    let (mut family, mut seen, mut pending) = (Vec::new(), BTreeSet::new(), vec![saga.saga.clone()]);
    while let Some(name) = pending.pop() {
        if !seen.insert(name.clone()) {
            continue;
        }
        let mut named =
            resources.iter_mut().filter(|resource| resource.namespace == saga.namespace && resource.name == name);
        let found =
            named.find_map(|resource| if let Content::Saga(plan) = &mut resource.content { Some(plan) } else { None });
        let plan = found.with_context(|| format!("a step runs the Saga {name}, which is not in these files"))?;
        *plan = Case { step: None, fault: Fault::None }.rewrite(plan, stubs, timeout)?.into();
        pending.extend(plan.children().map(String::from));
        family.push(plan.clone());
    }
    Ok(family)
}

/// A stubbed Service gets a sidecar, as it would have in a cluster.
fn with_stubs(given: &Services, family: &[Arc<Plan>], stubs: &Arc<Stubs>) -> anyhow::Result<Services> {
    let (mut services, addresses) = (given.clone(), vec![stubs.listen()?]);
    for (_, step, origin) in family.iter().flat_map(|plan| plan.origins()) {
        let (host, step) = (&origin.host, &step.name);
        match origin.service() {
            Some((name, _)) if services.has(name) => {}
            None if services.stand_ins().contains_key(host) => {}
            Some((name, _)) if stubs.has(origin) => services.service.push(LocalService::plain(name, addresses.clone())),
            None if stubs.has(origin) => services.plain.push(LocalService::plain(host, addresses.clone())),
            Some((name, _)) => bail!(
                "step {step} calls {host}; give it a stub, or say where it listens with --service {name}=127.0.0.1:PORT"
            ),
            None => bail!(
                "step {step} calls {host}, and a drill calls no outside host; give it a stub, or a stand-in with --plain {host}=127.0.0.1:PORT"
            ),
        }
    }
    Ok(services)
}

async fn try_case(
    options: &Options,
    rehearsal: &mut Rehearsal,
    stubs: &Stubs,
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
    let (input, cues) = (cues::for_run(input, id)?, Cues::new(&options.signal, &options.event));
    let plan = case.rewrite(plan, stubs, options.timeout)?;
    stubs.begin_run(id);
    let Played { run, struck, missing, sighting } =
        rehearsal.play(id, plan.into(), input, cues, case, options.timeout.0).await?;
    let log = stubs.end_run();
    let reminder =
        run.history.iter().find(|item| item.message.starts_with(REMINDER_FAILED)).filter(|_| case.fault == Fault::None);
    let outcome = match (&run.stuck, missing) {
        _ if let Some(failure) = &log.failure => CaseResult::Failed(failure.clone()),
        _ if let Some(breach) = rehearsal.breach().await? => CaseResult::Failed(breach),
        _ if let Some(status) = sighting.passed_tombstone => CaseResult::Failed(format!(
            "the service responded {status} to a delivery that its barrier had ruled out; a conflict on the token must fail its transaction"
        )),
        _ if sighting.had_token && matches!(case.fault, Fault::ProbeBefore | Fault::ProbeAfter) => {
            CaseResult::Untried("the barrier settles the call before its probe is asked")
        }
        _ if struck && !sighting.had_token && matches!(case.fault, Fault::Fenced | Fault::UndoFenced) => {
            CaseResult::Untried("its route has no barrier")
        }
        _ if let Some(reminder) = reminder => CaseResult::Failed(reminder.message.clone()),
        _ if struck && let Some(failure) = case.probe_failure(&run) => CaseResult::Failed(failure.into()),
        (Some(stuck), _) if options.allow_stuck && case.fault != Fault::None => {
            CaseResult::Tolerated(stuck.reason.clone())
        }
        (Some(stuck), _) => CaseResult::Failed(format!("it needs a person: {}", stuck.reason)),
        (None, Some(missing)) => CaseResult::Failed(missing),
        _ if !run.phase.is_end() => CaseResult::Failed("it does not end".into()),
        _ if case.must_complete() && run.phase != Phase::Completed => {
            CaseResult::Failed(format!("it should complete, but {}", run.why().unwrap_or_default()))
        }
        _ => match judge(options, case, &run, &log).await {
            Err(why) => CaseResult::Failed(why),
            Ok(()) if case.step.is_some() && !struck => CaseResult::Untried("the run did not make that call"),
            Ok(()) if run.unconfirmed => CaseResult::Tolerated("a person would have to confirm that".into()),
            Ok(()) => CaseResult::Passed,
        },
    };
    Ok((run, outcome))
}

async fn judge(options: &Options, case: &Case, run: &RunView, log: &Log) -> Result<(), String> {
    if run.phase == Phase::Compensated && !run.unconfirmed && !log.records.is_empty() {
        return Err(format!(
            "it was undone, and the stubs still hold {}",
            Vec::from_iter(log.records.iter().cloned()).join(", ")
        ));
    }
    let Some(script) = &options.check else { return Ok(()) };
    let checked = check::run(script, case, &run.id, Some(check::Evidence { run, requests: &log.requests })).await;
    checked.map_err(|why| format!("the check says: {why}"))
}
