//! The Services that the mesh has a hand in, with their pods and breakers.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use axum::extract::State;
use maud::{Markup, html};
use sagamesh_wire::{Destination, Identity, Rules};

use super::{Page, frame};
use crate::{Server, breakers::Reported};

pub async fn show(State(server): State<Arc<Server>>) -> Page {
    let (topology, open) = (server.topology(), server.notices().await?.breakers);
    let is_ours = |destination: &&Destination| {
        let mut sidecars = destination.endpoints.iter().filter_map(|endpoint| endpoint.sidecar.as_ref());
        destination.policy.is_some() || sidecars.any(|sidecar| sidecar.identity != Identity::Operator)
    };
    let destinations = topology.services.values().flat_map(|service| &service.ports).filter(is_ours);
    let mut rows: Vec<_> = destinations
        .map(|destination| (destination, Vec::from_iter(open.iter().filter(|open| open.is_of(destination)))))
        .collect();
    rows.sort_by_key(|(destination, open)| (open.is_empty(), destination.policy.is_none(), &destination.port));
    let content = html! {
        h1 { "Services" }
        div #services data-live {
            @if rows.is_empty() {
                p.empty { "No Service has a CircuitPolicy or a pod with a sidecar yet." }
            } @else {
                section.card { div.scrolls { table {
                    thead { tr { @for name in ["Service", "Ready pods", "Policy", "Breakers"] { th scope="col" { (name) } } } }
                    tbody { @for (destination, open) in &rows { (row(destination, open)) } }
                } } }
            }
        }
    };
    Ok(frame::page("Services", content))
}

fn sections(rules: &Rules) -> impl Iterator<Item = &'static str> {
    let all = [
        ("timeout", rules.timeout.is_some()),
        ("retry", rules.retry.is_some()),
        ("breaker", rules.breaker.is_some()),
        ("bulkhead", rules.bulkhead.is_some()),
        ("idempotency", rules.idempotency.is_some()),
        ("fallback", rules.fallback.is_some()),
        ("allow", rules.allow.is_some()),
    ];
    all.into_iter().filter(|(_, is_on)| *is_on).map(|(name, _)| name)
}

fn row(destination: &Destination, open: &[&Reported]) -> Markup {
    let (port, pods) = (&destination.port, destination.endpoints.len());
    let bare = destination.endpoints.iter().filter(|endpoint| endpoint.sidecar.is_none()).count();
    let policy =
        BTreeSet::from_iter(destination.policy.iter().flat_map(|policy| policy.all_rules()).flat_map(sections));
    let mut callers = BTreeMap::<_, BTreeSet<String>>::new();
    for Reported { breaker, caller } in open {
        callers.entry(breaker.endpoint).or_default().insert(caller.to_string());
    }
    html! {
        tr {
            td.tight {
                span.quiet { (port.service.namespace) " / " } b { (port.service.name) }
                @if port.port != 80 { span.quiet { ":" (port.port) } }
            }
            td.tight {
                @if pods == 0 { span.badge.bad { "None" } } @else { (pods) }
                @if bare > 0 { span.quiet { ", " (bare) " without a sidecar" } }
            }
            td { @for section in &policy { code { (section) } " " } }
            td {
                @if !callers.is_empty() {
                    span.badge.bad { "Open to " (callers.len()) " of " (pods) }
                    @for (endpoint, callers) in callers {
                        div.quiet { (endpoint) ", from " (Vec::from_iter(callers).join(", ")) }
                    }
                } @else if policy.contains("breaker") {
                    span.badge.good { "Closed" }
                }
            }
        }
    }
}
