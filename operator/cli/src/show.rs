//! Runs as text for a terminal.

use jiff::Timestamp;
use sagamesh_engine::run::RunView;

const LONGEST_BODY: usize = 80;

/// An id or an answer must not be able to move the cursor.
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
    let flags = [(run.stuck.is_some(), " (stuck)"), (run.unconfirmed, " (unconfirmed)")];
    flags.iter().filter(|(is_set, _)| *is_set).fold(run.phase.to_string(), |text, (_, flag)| text + flag)
}

pub fn reason(run: &RunView) -> &str {
    run.stuck.as_ref().map(|stuck| &stuck.reason).or(run.reason.as_ref()).map_or("", String::as_str)
}

pub fn age(since: Timestamp) -> String {
    match Timestamp::now().duration_since(since).as_secs().max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

pub fn headline(run: &RunView) -> String {
    let detail =
        [reason(run), run.output.as_ref().map_or("", |output| output.text())].into_iter().find(|it| !it.is_empty());
    printable(&format!(
        "{} {}: {}{}",
        run.saga,
        run.id,
        phase(run),
        detail.map(|it| format!(": {it}")).unwrap_or_default()
    )) + "\n"
}

pub fn history(indent: &str, run: &RunView) -> String {
    let rows = run.history.iter().map(|item| {
        let body = item.body.as_ref().map_or("", |body| body.text());
        let body = if body.chars().count() > LONGEST_BODY { format!("{body:.LONGEST_BODY$}...") } else { body.into() };
        let after = format!("+{:.3}s", item.at.duration_since(run.started_at).as_secs_f64());
        [after, item.step.clone().unwrap_or_default(), format!("{} {body}", item.message)]
    });
    table(indent, &rows.collect::<Vec<_>>())
}

pub fn description(run: &RunView) -> String {
    let json = |value: &Option<sagamesh_crds::Json>| {
        value.as_ref().map(|it| it.text().replace(['\r', '\n', '\t'], "")).unwrap_or_default()
    };
    let facts = [
        ("Saga:", run.saga.clone()),
        ("Id:", run.id.clone()),
        ("Phase:", phase(run)),
        ("Reason:", run.reason.clone().unwrap_or_default()),
        (
            "Stuck:",
            run.stuck.as_ref().map(|stuck| format!("for {}: {}", age(stuck.since), stuck.reason)).unwrap_or_default(),
        ),
        ("Started:", format!("{:.0}", run.started_at)),
        ("Input:", json(&run.input)),
        ("Output:", json(&run.output)),
    ];
    let facts: Vec<_> =
        facts.into_iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| [name.into(), value]).collect();
    let steps = run.steps.iter().map(|step| [step.name.clone(), step.state.clone(), step.attempts.to_string()]);
    let steps: Vec<_> = [["STEP", "STATE", "ATTEMPTS"].map(String::from)].into_iter().chain(steps).collect();
    format!("{}\n{}\n{}", table("", &facts), table("", &steps), history("", run))
}
