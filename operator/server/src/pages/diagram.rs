//! A saga's steps from top to bottom, coloured by what became of them in one run.

use maud::{Markup, html};
use sagamesh_crds::saga::{Kind, Plan, Step};
use sagamesh_saga::{RunView, StepView};

use super::words::{colour, count};

const WIDTH: usize = 208;
const HEIGHT: usize = 52;
const GAP: usize = 26;
const MARGIN: usize = 2;

/// The steps of each row. A step is one row below the lowest of those that it follows.
fn rows(plan: &Plan) -> Vec<Vec<usize>> {
    let mut order = Vec::from_iter(0..plan.steps.len());
    order.sort_by_key(|&step| plan.steps[step].after.iter().count());
    let mut rows: Vec<Vec<usize>> = Vec::new();
    for step in order {
        let above = rows.iter().rposition(|row| row.iter().any(|&other| plan.steps[step].after.contains(other)));
        match rows.get_mut(above.map_or(0, |row| row + 1)) {
            Some(row) => row.push(step),
            None => rows.push(vec![step]),
        }
    }
    rows
}

pub fn draw(plan: &Plan, run: &RunView) -> Markup {
    let rows = rows(plan);
    let widest = rows.iter().map(Vec::len).max().unwrap_or(1);
    let mut corners = vec![(0, 0); plan.steps.len()];
    for (depth, row) in rows.iter().enumerate() {
        for (place, &step) in row.iter().enumerate() {
            let x = (2 * place + widest - row.len()) * (WIDTH + GAP) / 2;
            corners[step] = (MARGIN + x, MARGIN + depth * (HEIGHT + GAP));
        }
    }
    let [width, height] = [(widest, WIDTH), (rows.len(), HEIGHT)].map(|(n, size)| n * (size + GAP) - GAP + 2 * MARGIN);
    html! {
        svg.diagram width=(width) height=(height) role="list" aria-label="Steps" {
            @for (step, &(x, y)) in corners.iter().enumerate() {
                @for (from_x, from_y) in plan.nearest(step).map(|earlier| corners[earlier]) {
                    path.edge d=(arrow((from_x + WIDTH / 2, from_y + HEIGHT), (x + WIDTH / 2, y - 1))) {}
                }
            }
            @for ((step, state), corner) in plan.steps.iter().zip(&run.steps).zip(corners) {
                (node(step, state, run, corner))
            }
        }
    }
}

fn arrow((x, y): (usize, usize), (to_x, to_y): (usize, usize)) -> String {
    let middle = y.midpoint(to_y);
    format!("M{x} {y}C{x} {middle} {to_x} {middle} {to_x} {to_y}m-4 -5l4 5l4 -5")
}

fn node(step: &Step, state: &StepView, run: &RunView, (x, y): (usize, usize)) -> Markup {
    let is_stuck = run.stuck.as_ref().is_some_and(|stuck| stuck.step.as_ref() == Some(&step.name));
    let detail = match (&state.alternative, state.items) {
        _ if is_stuck => Some("stuck".into()),
        _ if state.unconfirmed => Some("unconfirmed".into()),
        (Some(alternative), _) => Some(format!("{alternative:.14}")),
        (_, Some(items)) => Some(count(items, "item")),
        _ => (state.attempts > 1).then(|| count(state.attempts, "attempt")),
    };
    let status = Vec::from_iter([state.state.clone()].into_iter().chain(detail)).join(" · ");
    let kind = match step.kind {
        _ if step.name == Step::ON_END => "",
        Kind::Compensable => "",
        Kind::Pivot => "pivot",
        Kind::Retriable => "retriable",
    };
    let name = if step.name.len() > 17 { format!("{:.16}…", step.name) } else { step.name.clone() };
    html! {
        g class=(if is_stuck || state.unconfirmed { "bad stuck" } else { colour(&state.state) }) transform={ "translate(" (x) " " (y) ")" }
            role="listitem" aria-label={ (step.name) ": " (status) } {
            title { (step.name) }
            rect width=(WIDTH) height=(HEIGHT) rx="8" {}
            text.name x="14" y="22" { (name) }
            text.kind x=(WIDTH - 12) y="21" text-anchor="end" { (kind) }
            text.state x="14" y="40" { (status) }
        }
    }
}
