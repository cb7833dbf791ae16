//! Every saga, with its runs at each step, under the runs that need a person.

use std::{collections::BTreeSet, sync::Arc};

use axum::extract::State;
use maud::{Markup, html};
use sagamesh_crds::{events::subscription_of, saga::Plan};
use sagamesh_engine::SagaCounts;
use sagamesh_saga::Phase;
use sagamesh_store::{Cause, Filter};

use super::{
    Page, frame, list,
    words::{colour, list_link},
};
use crate::{Server, api::escape};

const STUCK_SHOWN: usize = 8;

pub async fn show(State(server): State<Arc<Server>>) -> Page {
    let (mut run_counts, topology) = (server.listings.run_counts().await?, server.topology());
    run_counts.extend(Vec::from_iter(
        topology
            .catalog
            .sagas
            .keys()
            .filter(|name| !run_counts.contains_key(name))
            .map(|name| (name.clone(), SagaCounts::default())),
    ));
    let with_stuck_runs = run_counts.iter().filter(|(_, counts)| counts.stuck > 0);
    let mut stuck = Vec::new();
    for namespace in
        BTreeSet::from_iter(with_stuck_runs.map(|((namespace, _), _)| namespace)).into_iter().take(STUCK_SHOWN)
    {
        let filter =
            Filter { namespace: namespace.clone(), stuck: Some(true), limit: STUCK_SHOWN, ..Filter::default() };
        stuck.extend(server.listings.list(filter).await?.items.into_iter().map(|run| (namespace.clone(), run)));
    }
    stuck.sort_by_key(|(_, run)| std::cmp::Reverse(run.started_at));
    stuck.truncate(STUCK_SHOWN);
    let total: i64 = run_counts.values().map(|counts| counts.stuck).sum();

    let content = html! {
        h1 { "Sagas" }
        div #pauses data-live {
            @for pause in server.store.watch_pauses().borrow().in_force() {
                section.card.alarm {
                    h2 { "Paused" }
                    p { "Since " (pause.since) " there is " (pause) ". " code { "sagamesh resume" } " ends it." }
                    @if pause.cause == Cause::WentBack { p { a href="/help/SagameshStoreWentBack" { "What to check first" } } }
                }
            }
        }
        div #stuck data-live {
            @if total > 0 {
                section.card.alarm {
                    h2 { (total) (if total == 1 { " run needs" } else { " runs need" }) " a person" }
                    (list::table(&stuck))
                }
            }
        }
        div #sagas data-live {
            @for (name, counts) in run_counts.iter().filter(|((_, saga), _)| subscription_of(saga).is_none()) {
                (saga(name, topology.catalog.sagas.get(name).map(Arc::as_ref), counts))
            }
            @if run_counts.is_empty() { p.empty { "There is no Saga yet. Apply one, and it appears here." } }
        }
    };
    Ok(frame::page("Sagas", content))
}

/// A Saga that was deleted or changed may still have runs, at steps that it no longer has.
fn saga((namespace, name): &(String, String), plan: Option<&Plan>, counts: &SagaCounts) -> Markup {
    let link = |filter: &str| list_link(namespace, name, filter);
    let mut steps: Vec<_> = plan.iter().flat_map(|plan| &plan.steps).map(|step| &step.name).collect();
    steps.extend(Vec::from_iter(counts.by_step.keys().filter(|step| !steps.contains(step))));
    let phases = [Phase::Pending, Phase::Running, Phase::Compensating];
    html! {
        section.card {
            div.heading {
                h2 { a href=(link("")) { span.quiet { (namespace) " / " } (name) } }
                @for (phase, runs) in phases.iter().filter_map(|phase| Some((phase.to_string(), counts.by_phase.get(phase)?))) {
                    a class={ "badge " (colour(&phase)) } href=(link(&format!("phase={phase}"))) {
                        (runs) " " (phase.to_lowercase())
                    }
                }
                @for (flag, runs) in [("stuck", counts.stuck), ("unconfirmed", counts.unconfirmed)] {
                    @if runs > 0 { a.badge.bad href=(link(&format!("{flag}=true"))) { (runs) " " (flag) } }
                }
                @if counts.running() == 0 { span.quiet { "No run is under way" } }
            }
            ol.steps {
                @for step in steps {
                    @let (runs, stuck) = counts.by_step.get(step).copied().unwrap_or_default();
                    li {
                        a class=(if stuck > 0 { "bad" } else if runs > 0 { "busy" } else { "idle" })
                            href=(link(&format!("step={}", escape(step)))) {
                            span { (step) }
                            b { (runs) @if stuck > 0 { " " small { "(" (stuck) " stuck)" } } }
                        }
                    }
                }
            }
        }
    }
}
