//! Who calls whom, and the Services that the mesh has a hand in, with their pods and breakers.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use axum::extract::State;
use maud::{Markup, html};
use sagamesh_engine::traffic::Pair;
use sagamesh_wire::{Calls, Destination, Identity, Rules};

use super::{
    Page, Viewer, frame,
    table::{Column, table},
    words::{ago_millis, named},
};
use crate::{Server, Topology, breakers::Reported, notices::Notice};

/// The most pairs of caller and callee.
const PAIRS_SHOWN: usize = 500;

pub async fn show(State(server): State<Arc<Server>>, Viewer(viewer): Viewer) -> Page {
    let (topology, Notice { breakers, traffic, .. }) = (server.topology(), server.notices().await?);
    let is_ours = |destination: &&Destination| {
        let mut sidecars = destination.endpoints.iter().filter_map(|endpoint| endpoint.sidecar.as_ref());
        destination.policy.is_some() || sidecars.any(|sidecar| sidecar.identity != Identity::Operator)
    };
    let destinations = Vec::from_iter(
        topology.services.values().flat_map(|service| &service.ports).map(AsRef::as_ref).filter(is_ours),
    );
    let parties = traffic.iter().flat_map(|(pair, _)| [&pair.caller.namespace, &pair.callee.namespace]);
    let seen = viewer
        .sees(destinations.iter().map(|destination| &destination.port.service.namespace).chain(parties).collect())
        .await?;

    let visible = destinations.into_iter().filter(|destination| seen.contains(&destination.port.service.namespace));
    let mut rows = Vec::from_iter(
        visible
            .map(|destination| (destination, Vec::from_iter(breakers.iter().filter(|open| open.is_of(destination))))),
    );
    rows.sort_by_key(|(destination, open)| (open.is_empty(), destination.policy.is_none(), &destination.port));
    let mut by_pair = BTreeMap::<&Pair, Calls>::new();
    for (pair, calls) in traffic
        .iter()
        .filter(|(pair, _)| seen.contains(&pair.caller.namespace) || seen.contains(&pair.callee.namespace))
    {
        by_pair.entry(pair).or_default().add(calls);
    }
    let mut pairs = Vec::from_iter(by_pair);
    pairs.sort_by_key(|(_, calls)| calls.failures == 0);

    let content = html! {
        h1 { "Services" }
        div #traffic data-live {
            section.card {
                h2 { "Calls in the last minute" }
                @if pairs.is_empty() {
                    p.quiet { "No sidecar, gateway or run has made one." }
                } @else {
                    (table(TRAFFIC, pairs.iter().take(PAIRS_SHOWN).map(|(pair, calls)| traffic_row(pair, calls))))
                }
            }
        }
        div #services data-live {
            @if rows.is_empty() {
                p.empty { "No Service has a CircuitPolicy or a pod with a sidecar yet." }
            } @else {
                @let columns = [("Service", "id"), ("Ready pods", "tight"), ("Policy", ""), ("Breakers", "")];
                section.card {
                    h2 { "Pods and breakers" }
                    (table(columns, rows.iter().map(|(destination, open)| row(&topology, destination, open))))
                }
            }
        }
    };
    Ok(frame::page("Services", content))
}

const TRAFFIC: [Column; 8] = [
    ("Service", "id"),
    ("Caller", "tight"),
    ("Calls", "number"),
    ("A second", "number"),
    ("Failed", "number"),
    ("Retries", "number"),
    ("Median", "number"),
    ("99%", "number"),
];

fn traffic_row(Pair { callee, caller }: &Pair, calls: &Calls) -> [Markup; 8] {
    let within = |share| calls.within(share).map_or_else(|| "over 30s".into(), |bound| format!("under {bound:.0?}"));
    let share = 100.0 * calls.failures as f64 / calls.count().max(1) as f64;
    [
        named(&callee.namespace, &callee.name),
        named(&caller.namespace, &caller.name),
        html! { (calls.count()) },
        html! { (format!("{:.2}", calls.count() as f64 / 60.0)) },
        html! { @if calls.failures > 0 { span.badge.bad { (calls.failures) (format!(" · {share:.1}%")) } } @else { "0" } },
        html! { (calls.retries) },
        html! { (within(0.5)) },
        html! { (within(0.99)) },
    ]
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

fn row(topology: &Topology, destination: &Destination, open: &[&Reported]) -> [Markup; 4] {
    let (port, pods) = (&destination.port, destination.endpoints.len());
    let bare = destination.endpoints.iter().filter(|endpoint| endpoint.sidecar.is_none()).count();
    let policy =
        BTreeSet::from_iter(destination.policy.iter().flat_map(|policy| policy.all_rules()).flat_map(sections));
    [
        html! { (named(&port.service.namespace, &port.service.name)) @if port.port != 80 { span.quiet { ":" (port.port) } } },
        html! {
            @if pods == 0 { span.badge.bad { "None" } } @else { (pods) }
            @if bare > 0 { span.quiet { ", " (bare) " without a sidecar" } }
        },
        html! { @for section in &policy { code { (section) } " " } },
        html! {
            @if !open.is_empty() { (open_breakers(topology, pods, open)) }
            @else if policy.contains("breaker") { span.badge.good { "Closed" } }
        },
    ]
}

fn open_breakers(topology: &Topology, pods: usize, open: &[&Reported]) -> Markup {
    let mut by_route = BTreeMap::<_, BTreeMap<_, Vec<&Reported>>>::new();
    for reported in open {
        by_route
            .entry(&reported.breaker.route)
            .or_default()
            .entry(reported.breaker.endpoint)
            .or_default()
            .push(reported);
    }
    html! {
        @for (route, by_pod) in by_route {
            div { span.badge.bad { "Open to " (by_pod.len()) " of " (pods) } @if let Some(route) = route { " only for " code { (route) } } }
            @for (endpoint, reports) in by_pod {
                @let callers = BTreeSet::from_iter(reports.iter().map(|reported| reported.caller.to_string()));
                div.quiet {
                    (topology.pod_names.get(&endpoint.ip()).cloned().unwrap_or_else(|| endpoint.to_string()))
                    @if let Some(since) = reports.iter().filter_map(|reported| reported.breaker.since).min() { ", opened " (ago_millis(since)) }
                    ", from " (Vec::from_iter(callers).join(", "))
                }
            }
        }
    }
}
