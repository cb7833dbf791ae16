//! The runs that are stuck for one cause, and one repair for all of them.

use std::sync::Arc;

use axum::{
    Form,
    extract::State,
    response::{IntoResponse, Response},
};
use http::StatusCode;
use maud::{Markup, html};
use sagamesh_crds::events::subscription_of;
use sagamesh_saga::RunView;
use sagamesh_store::{Filter, StuckGroup};

use super::{
    Failure, Page, Viewer,
    forms::{self, Submitted},
    frame,
    list::{self, Selection},
    table,
    words::{count, list_link, named, run_link, sentence},
};
use crate::{
    Server,
    api::escape,
    people::Verb,
    repairs::{Repaired, Selected},
};

const GROUPS_SHOWN: usize = 30;
const RUNS_SHOWN: usize = 8;
const REFUSALS_SHOWN: usize = 200;

fn link(group: &StuckGroup) -> String {
    list_link(&group.namespace, &group.saga, &format!("cause={}", escape(&group.cause)))
}

/// Of the groups with more than one run.
pub fn table(groups: &[StuckGroup]) -> Markup {
    let row = |group: &StuckGroup| {
        let noun = if subscription_of(&group.saga).is_some() { "event" } else { "run" };
        [
            html! { a href=(link(group)) { (count(group.count, noun)) } },
            named(&group.namespace, &group.saga),
            html! { (group.cause) },
        ]
    };
    let rows = Vec::from_iter(groups.iter().filter(|group| group.count > 1).take(GROUPS_SHOWN).map(row));
    html! { @if !rows.is_empty() { div.groups { (table::table([("Group", "id"), ("Saga", "tight"), ("Cause", "")], rows)) } } }
}

/// A few from each of the first groups, each with its namespace.
pub async fn newest_runs(server: &Server, groups: &[StuckGroup]) -> Result<Vec<(String, RunView)>, Failure> {
    let mut runs = Vec::new();
    for StuckGroup { namespace, saga, cause, .. } in groups.iter().take(GROUPS_SHOWN).cloned() {
        let filter = Filter {
            namespace: namespace.clone(),
            saga: Some(saga),
            cause: Some(cause),
            limit: RUNS_SHOWN,
            ..Filter::default()
        };
        runs.extend(server.listings.list(filter).await?.items.into_iter().map(|run| (namespace.clone(), run)));
    }
    runs.sort_by_key(|(_, run)| std::cmp::Reverse(run.started_at));
    runs.truncate(RUNS_SHOWN);
    Ok(runs)
}

/// The one that a list shows the whole of.
pub async fn find(server: &Server, Selection { filter, .. }: &Selection) -> Result<Option<StuckGroup>, Failure> {
    let Some(cause) = filter.cause.as_ref().filter(|_| !Filter { cause: None, ..filter.clone() }.is_narrowed()) else {
        return Ok(None);
    };
    let is_it = |group: &StuckGroup| {
        group.namespace == filter.namespace && Some(&group.saga) == filter.saga.as_ref() && group.cause == *cause
    };
    Ok(server.store.stuck_groups().await?.into_iter().find(is_it))
}

/// Changes when a run joins the group or leaves it.
fn situation(group: &StuckGroup) -> String {
    format!("{}-{}", group.count, group.checksum)
}

/// `sample` is one of its runs.
pub fn repairs(group: &StuckGroup, sample: &RunView, is_outdated: bool, draft: &Submitted) -> Markup {
    let (again, noun) = if subscription_of(&group.saga).is_some() { ("Replay", "event") } else { ("Retry", "run") };
    let (all, situation) = (count(group.count, noun), situation(group));
    let retrying = "Sends their calls again. One that could then take effect twice is left as it is.";
    let resolving =
        "Takes your word that the same became of each one's call. Look at the service's records for all of them.";
    html! {
        div.repairs {
            (forms::form("retry", &format!("{again} {all}"), retrying, &situation, draft, forms::definition(sample, is_outdated, draft)))
            @if let Some(step) = sample.stuck.as_ref().and_then(|stuck| stuck.step.as_ref()) {
                (forms::form("resolve", &format!("Resolve {all}"), resolving, &situation, draft, html! {
                    input type="hidden" name="step" value=(step);
                    (forms::outcome(sample, draft))
                }))
            }
        }
    }
}

pub async fn submit(
    State(server): State<Arc<Server>>,
    Viewer(viewer): Viewer,
    selection: Selection,
    Form(form): Form<Submitted>,
) -> Page {
    viewer.require(Verb::Update, Some(&selection.filter.namespace)).await?;
    // They are listed first, so that one which joins afterwards is either noticed or left alone.
    let members =
        if selection.filter.cause.is_some() { members(&server, &selection.filter).await? } else { Vec::new() };
    let group = find(&server, &selection).await?;
    let change = match (&group, form.verb.as_str()) {
        (None, _) => Err("no run is stuck for this cause any more".into()),
        // A retry takes no risk, but a person's word holds only for the runs that they have looked into.
        (Some(group), "resolve") if situation(group) != form.situation => {
            Err("runs have joined or left the group since it was shown; look at it again".into())
        }
        (_, "retry" | "resolve") if form.body.is_empty() => form.change(true),
        _ => Err("a group is retried, or resolved without a body".into()),
    };
    let change = match change {
        Ok(change) => change,
        Err(why) => {
            let page = list::render(&server, &viewer, &selection, &Submitted { refusal: Some(sentence(&why)), ..form })
                .await?;
            return Ok((StatusCode::CONFLICT, page).into_response());
        }
    };
    Ok(report(&selection, &server.change_all(&members, &change, &viewer.name).await))
}

async fn members(server: &Server, filter: &Filter) -> Result<Vec<Selected>, Failure> {
    let (mut members, mut before) = (Vec::new(), None);
    loop {
        let (page, next) = server.select(Filter { before, limit: 1000, ..filter.clone() }).await?;
        members.extend(page);
        before = next.and_then(|next| next.parse().ok());
        if before.is_none() {
            return Ok(members);
        }
    }
}

fn report(Selection { filter, saga, .. }: &Selection, Repaired { done, refused, .. }: &Repaired) -> Response {
    let refusal = |(id, why): (&String, &String)| {
        [html! { a href=(run_link(&filter.namespace, saga, id)) { (id) } }, html! { (why) }]
    };
    let content = html! {
        p.crumbs { a href=(list_link(&filter.namespace, saga, "")) { (filter.namespace) " / " (saga) } }
        h1 { "The repair was made to " (count(done.len(), "run")) }
        p { "They go on from there. " a href=(list_link(&filter.namespace, saga, "stuck=true")) { "See which runs are stuck now." } }
        @if !refused.is_empty() {
            section #refused.card.alarm {
                h2 { "It was refused for " (count(refused.len(), "run")) }
                (table::table([("Run", "id"), ("Why", "")], refused.iter().take(REFUSALS_SHOWN).map(refusal)))
            }
        }
    };
    frame::page("Repair", content)
}
