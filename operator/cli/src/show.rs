//! Runs as text for a terminal.

use sagamesh_crds::events::subscription_of;
use sagamesh_saga::{HistoryItem, RunView, StepView, Tone};
use sagamesh_server::pages::{age, count};

const LONGEST_BODY: usize = 80;

/// An id or a response must not be able to move the cursor.
pub fn printable(text: &str) -> String {
    text.chars().flat_map(|c| if c.is_control() { c.escape_default().collect() } else { vec![c] }).collect()
}

pub fn table<const N: usize>(indent: &str, rows: &[[String; N]]) -> String {
    let rows: Vec<_> = rows.iter().map(|row| row.each_ref().map(|cell| printable(cell))).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells: Vec<_> =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}", width = width.min(100))).collect();
        format!("{indent}{}\n", cells.join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}

pub fn phase(run: &RunView) -> String {
    let flags = [
        (run.stuck.is_some(), " (stuck)"),
        (run.unconfirmed, " (unconfirmed)"),
        (run.paused.is_some(), " (paused)"),
        (run.erased, " (erased)"),
    ];
    flags.iter().filter(|(is_set, _)| *is_set).fold(run.phase.to_string(), |text, (_, flag)| text + flag)
}

pub fn headline(run: &RunView) -> String {
    let detail = [run.why().unwrap_or_default(), run.output.as_ref().map_or("", |output| output.text())]
        .into_iter()
        .find(|candidate| !candidate.is_empty());
    printable(&format!(
        "{} {}: {}{}",
        run.saga,
        run.id,
        phase(run),
        detail.map(|detail| format!(": {detail}")).unwrap_or_default()
    )) + "\n"
}

/// Its columns are as wide from the first line on as they will ever need to be, so that it can be shown as it grows.
pub fn timeline(indent: &str, run: &RunView) -> Vec<String> {
    let longest = |step: &StepView| step.name.len() + step.alternative.as_ref().map_or(1, String::len) + "[]".len();
    let width = run.steps.iter().map(longest).max().unwrap_or(0);
    let line = |item: &HistoryItem| {
        let body = item.body.as_ref().map_or("", |body| body.text());
        let body = if body.chars().count() > LONGEST_BODY { format!("{body:.LONGEST_BODY$}...") } else { body.into() };
        let after = format!("+{:.3}s", item.at.duration_since(run.started_at).as_secs_f64());
        let mark = match item.tone {
            Tone::Plain => '·',
            Tone::Good => '✓',
            Tone::Doubt => '!',
            Tone::Bad => '✗',
        };
        let (step, by) = (item.step.as_deref().unwrap_or_default(), item.by.as_ref().map(|by| format!(" (by {by})")));
        let text = format!("{after:>8}  {step:width$} {mark} {}{} {body}", item.message, by.unwrap_or_default());
        format!("{indent}{}\n", printable(text.trim_end()))
    };
    run.history.iter().map(line).collect()
}

pub fn history(indent: &str, run: &RunView) -> String {
    timeline(indent, run).concat()
}

/// One word for a shell.
pub fn quoted(text: &str) -> String {
    let is_plain = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:".contains(c));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

/// The advice, and the commands that follow it.
fn remedies(run: &RunView, namespace: &str) -> String {
    let Some(remedies) = &run.remedies else { return String::new() };
    let command = |verb: &str, options: &str, last: &str| {
        // An id that starts like an option must not be taken for one.
        let end = if run.id.starts_with('-') { " --" } else { "" };
        let words = format!("sagamesh -n {namespace} {verb}{options}{end} {} {} {last}", run.saga, quoted(&run.id));
        format!("  {}\n", printable(words.trim_end()))
    };
    let mut text = remedies.advice.as_ref().map(|advice| format!("{advice}\n")).unwrap_or_default();
    text.extend(remedies.signals.iter().map(|signal| {
        let body = if remedies.reject_when.contains_key(signal) { " --body JSON" } else { "" };
        command("signal", body, signal)
    }));
    if run.stuck.is_some() || run.unconfirmed {
        let step = remedies.step.as_deref().unwrap_or("STEP");
        let item = remedies.item.map(|item| format!(" --item {item}")).unwrap_or_default();
        let call = if remedies.has_two_calls { " --call CALL" } else { "" };
        let body = if remedies.needs_body { " --body JSON" } else { "" };
        let resolution = format!(" --step {step}{item}{call}{body} --as OUTCOME --note WHY");
        let is_delivery = subscription_of(&run.saga).is_some();
        text.extend(remedies.verbs.iter().map(|verb| match verb.as_str() {
            "resolve" => command(verb, &resolution, ""),
            "retry" if is_delivery => command("replay", "", ""),
            "retry" if run.outdated => command(verb, "", "") + &command(verb, " --use-current-definition", ""),
            _ => command(verb, "", ""),
        }));
    }
    if text.is_empty() { text } else { format!("\n{text}") }
}

pub fn description(run: &RunView, namespace: &str) -> String {
    let json = |value: &Option<sagamesh_crds::Json>| {
        value.as_ref().map(|json| json.text().replace(['\r', '\n', '\t'], "")).unwrap_or_default()
    };
    let outdated = if run.outdated { "; the Saga has changed since" } else { "" };
    let facts = [
        ("Saga:", run.saga.clone()),
        ("Id:", run.id.clone()),
        ("Labels:", Vec::from_iter(run.labels.iter().map(|(name, value)| format!("{name}={value}"))).join(", ")),
        ("Revision:", run.revision.map(|number| format!("{number}{outdated}")).unwrap_or_default()),
        ("Phase:", phase(run)),
        ("Reason:", run.reason.clone().unwrap_or_default()),
        (
            "Stuck:",
            run.stuck.as_ref().map(|stuck| format!("for {}: {}", age(stuck.since), stuck.reason)).unwrap_or_default(),
        ),
        ("Paused:", run.paused.clone().unwrap_or_default()),
        ("Parent:", run.parent.as_ref().map(|parent| format!("{} {}", parent.saga, parent.id)).unwrap_or_default()),
        ("Started:", format!("{:.0}", run.started_at)),
        ("Trace:", run.trace_id.clone().unwrap_or_default()),
        ("Input:", json(&run.input)),
        ("Output:", json(&run.output)),
        (
            "Error:",
            json(&run.error.clone().filter(|error| error.get("body").is_some_and(|body| body.text() != "null"))),
        ),
    ];
    let facts: Vec<_> =
        facts.into_iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| [name.into(), value]).collect();
    let steps = run.steps.iter().map(|step| {
        let items = step.items.map(|items| format!(", for {}", count(items, "item"))).unwrap_or_default();
        [step.name.clone(), step.status(), format!("{}{items}", step.attempts)]
    });
    let steps: Vec<_> = [["STEP", "STATE", "ATTEMPTS"].map(String::from)].into_iter().chain(steps).collect();
    format!("{}\n{}\n{}{}", table("", &facts), table("", &steps), history("", run), remedies(run, namespace))
}
