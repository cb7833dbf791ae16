//! Tables. On a narrow screen each row becomes a block, so every cell carries its column's name.

use maud::{Markup, html};
use sagamesh_saga::RunView;

use super::words::{ago, badges, labels, named, run_link};

/// A column's name, and the class of its cells.
pub type Column = (&'static str, &'static str);

pub fn table<const N: usize>(columns: [Column; N], rows: impl IntoIterator<Item = [Markup; N]>) -> Markup {
    html! {
        div.scrolls { table {
            thead { tr { @for (name, class) in columns { th scope="col" class=(class) { (name) } } } }
            tbody { @for row in rows {
                tr { @for ((name, class), cell) in columns.iter().zip(row) {
                    td class=(class) data-name=(name) { @if !cell.0.is_empty() { div { (cell) } } }
                } }
            } }
        } }
    }
}

/// Each run comes with its namespace.
pub fn runs(runs: &[(String, RunView)]) -> Markup {
    let row = |(namespace, run): &(String, RunView)| {
        [
            html! { a href=(run_link(namespace, &run.saga, &run.id)) { (run.id) } (labels(namespace, run)) },
            html! { (named(namespace, &run.saga)) @if let (true, Some(revision)) = (run.outdated, run.revision) { div.quiet { "revision " (revision) } } },
            badges(run),
            html! { (Vec::from_iter(run.current_steps()).join(", ")) },
            ago(run.started_at),
            html! { (run.why().or(run.retrying.as_deref()).unwrap_or_default()) },
        ]
    };
    let columns =
        [("Run", "id"), ("Saga", "tight"), ("Phase", "tight"), ("Step", ""), ("Started", "tight"), ("Reason", "")];
    table(columns, runs.iter().map(row))
}
