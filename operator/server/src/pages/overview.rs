//! Every saga, with its runs at each step, under the runs that need a person.

use std::sync::Arc;

use axum::extract::State;
use maud::{Markup, html};
use sagamesh_crds::{events::subscription_of, saga::Plan};
use sagamesh_engine::SagaCounts;
use sagamesh_saga::Phase;
use sagamesh_store::Cause;

use super::{
    Page, Viewer, frame, group, table,
    words::{colour, list_link, named},
};
use crate::{Server, api::escape};

pub async fn show(State(server): State<Arc<Server>>, Viewer(viewer): Viewer) -> Page {
    let (mut run_counts, topology) = (server.listings.run_counts().await?, server.topology());
    run_counts.extend(Vec::from_iter(
        topology
            .catalog
            .sagas
            .keys()
            .filter(|name| !run_counts.contains_key(name))
            .map(|name| (name.clone(), SagaCounts::default())),
    ));
    let seen = viewer.sees(run_counts.keys().map(|(namespace, _)| namespace).collect()).await?;
    run_counts.retain(|(namespace, _), _| seen.contains(namespace));
    let mut groups = server.store.stuck_groups().await?;
    groups.retain(|group| seen.contains(&group.namespace));
    let alone = Vec::from_iter(groups.iter().filter(|group| group.count == 1).cloned());
    let stuck = group::newest_runs(&server, &alone).await?;
    let total: i64 = run_counts.values().map(|counts| counts.stuck).sum();
    let pauses = server.store.watch_pauses().borrow().in_force();
    let pauses = viewer.pauses_among(pauses).await?;

    let content = html! {
        h1 { "Sagas" }
        div #pauses data-live {
            @for pause in pauses {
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
                    (group::table(&groups))
                    @if !stuck.is_empty() { (table::runs(&stuck)) }
                }
            }
        }
        div #sagas data-live {
            @for (name, counts) in run_counts.iter().filter(|((_, saga), _)| subscription_of(saga).is_none()) {
                (saga(name, topology.catalog.sagas.get(name).map(Arc::as_ref), counts))
            }
            @if run_counts.is_empty() { p.empty { "There is no Saga yet whose runs you may list. Apply one, and it appears here." } }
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
                h2 { a href=(link("")) { (named(namespace, name)) } }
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
