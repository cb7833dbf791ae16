//! `sagamesh graph`: a Saga as Markdown, with a Mermaid diagram and a table of its calls.

use std::path::PathBuf;

use sagamesh_crds::saga::{AlternativeSpec, Awaited, CallPlan, CallSpec, Kind, Plan, Step, StepSpec};

use super::Report;
use crate::{
    files::{self, Error, Files},
    show::printable,
};

#[derive(clap::Args)]
pub struct Options {
    /// A file, a directory, or - for standard input. May be repeated.
    #[arg(short = 'f', long = "filename", required = true)]
    files: Vec<PathBuf>,
    /// May be left out where the files have one Saga.
    saga: Option<String>,
}

pub fn run(options: &Options, namespace: Option<&str>) -> Result<Report, Error> {
    let resources = Files::read(&options.files)?.resources()?;
    let (_, plan) = files::find_saga(&resources, namespace, options.saga.as_deref())?;
    Ok(format!("```mermaid\n{}```\n\n{}", diagram(&plan), table(&plan)).into())
}

/// Nodes are numbered, since a step's name could be one of Mermaid's own words.
fn diagram(plan: &Plan) -> String {
    let mut lines = vec!["flowchart TD".to_owned()];
    for (index, step) in plan.steps.iter().enumerate() {
        let label = traits(step).fold(step.name.clone(), |label, word| label + "<br>" + word);
        lines.push(match step.kind {
            Kind::Compensable => format!("s{index}[\"{label}\"]"),
            Kind::Pivot => format!("s{index}{{{{\"{label}\"}}}}"),
            Kind::Retriable => format!("s{index}([\"{label}\"])"),
        });
        lines.extend(plan.nearest(index).map(|earlier| format!("s{earlier} --> s{index}")));
        lines.extend(
            step.variants()
                .find_map(|variant| variant.compensate.as_ref())
                .map(|_| format!("s{index} -.-> u{index}[/\"undo {}\"/]", step.name)),
        );
    }
    lines.join("\n    ") + "\n"
}

fn traits(step: &Step) -> impl Iterator<Item = &'static str> {
    let awaited = step.awaits().map(|awaits| &awaits.awaited);
    let all = [
        ("pivot", step.kind == Kind::Pivot),
        ("retriable", step.kind == Kind::Retriable),
        ("conditional", step.when.is_some()),
        ("for each item", step.for_each.is_some()),
        ("optional", step.optional),
        ("first of several", !step.alternatives().is_empty()),
        ("child saga", step.action().is_some_and(|action| action.child().is_some())),
        ("awaits", matches!(awaited, Some(Awaited::Signal | Awaited::Event(_)))),
        ("polls", matches!(awaited, Some(Awaited::Poll(_)))),
        ("sleeps", matches!(awaited, Some(Awaited::Sleep(_)))),
    ];
    all.into_iter().filter(|(_, holds)| *holds).map(|(word, _)| word)
}

/// Text that Markdown shows as it is, also in a table.
fn code(text: &str) -> String {
    let fence = "`".repeat(1 + text.split(|c| c != '`').map(str::len).max().unwrap_or(0));
    let pad = if fence.len() > 1 { " " } else { "" };
    format!("{fence}{pad}{}{pad}{fence}", printable(text).replace('|', "\\|"))
}

fn call(spec: Option<&CallSpec>, call: Option<&CallPlan>) -> Option<String> {
    if let Some(publish) = &spec?.publish {
        return Some(format!("publish {} to {}", code(&publish.kind), code(&publish.topic)));
    }
    if let Some(saga) = &spec?.saga {
        return Some(format!("run {}", code(saga)));
    }
    let url = spec?.url.as_ref()?;
    let request = if call?.is_grpc() { code(url) } else { code(&format!("{} {url}", call?.method)) };
    Some(if call?.idempotent { request + ", idempotent" } else { request })
}

fn row(spec: &StepSpec, step: &Step) -> String {
    let action = [
        spec.when.as_ref().map(|when| format!("when {}", code(when))),
        call(spec.action.as_ref(), step.action()),
        spec.probe.as_ref().map(|probe| format!("probe {}", code(&probe.url))),
        spec.awaits.as_ref().map(|awaits| {
            let names = awaits.signal.iter().chain(awaits.event.iter().flat_map(|event| &event.types));
            format!("await {}", Vec::from_iter(names.map(|name| code(name))).join(" or "))
        }),
        spec.awaits
            .as_ref()
            .and_then(|awaits| awaits.remind.as_ref())
            .map(|remind| format!("remind {} every {}", code(&remind.url), remind.every)),
        spec.poll.as_ref().map(|poll| format!("poll {} until {}", code(&poll.url), code(&poll.succeed_when))),
        spec.sleep.as_ref().and_then(|sleep| sleep.period.as_ref()).map(|period| format!("sleep for {}", code(period))),
        spec.sleep.as_ref().and_then(|sleep| sleep.until.as_ref()).map(|time| format!("sleep until {}", code(time))),
        spec.events.as_ref().map(|events| code(&events.succeeded)),
    ];
    let tracked = || spec.events.as_ref()?.compensated.as_deref().map(code);
    let excuse = || spec.compensate.as_ref()?.none.as_ref().map(|why| format!("none: {}", code(why)));
    let undo =
        call(spec.compensate.as_ref(), step.compensate.as_ref()).or_else(excuse).or_else(tracked).unwrap_or_default();
    let (kind, action) = (format!("{:?}", step.kind).to_lowercase(), Vec::from_iter(action.into_iter().flatten()));
    format!("| {} | {kind} | {} | {undo} |\n", step.name, action.join("; "))
}

fn table(plan: &Plan) -> String {
    let (saga, mut rows) = (plan.spec(), String::new());
    let on_end = saga.on_end.map(|call| StepSpec { action: Some(call), ..StepSpec::default() });
    for (spec, step) in saga.steps.into_iter().chain(on_end).zip(&plan.steps) {
        let Some(alternatives) = spec.first_of else {
            rows += &row(&spec, step);
            continue;
        };
        for (AlternativeSpec { action, probe, compensate, .. }, variant) in
            alternatives.into_iter().zip(step.variants())
        {
            rows += &row(
                &StepSpec { when: spec.when.clone(), action: Some(action), probe, compensate, ..StepSpec::default() },
                variant,
            );
        }
    }
    format!("| Step | Kind | Action | Compensation |\n|---|---|---|---|\n{rows}")
}
