//! Which runs a query means.

use std::collections::BTreeSet;

use sagamesh_saga::{MAX_LABEL, Phase};
use sagamesh_store::{Filter, Scope};
use sagamesh_wire::Code;

use super::Problem;
use crate::Server;

const MAX_PAGE: usize = 1000;
const MAX_LABELS: usize = 8;

/// Adds the query's parameters to a filter. An empty value is the same as none.
pub fn select<'a>(
    mut filter: Filter,
    parameters: impl Iterator<Item = &'a (String, String)>,
) -> Result<Filter, String> {
    let (phases, mut given) = (Phase::ALL.map(Phase::name), BTreeSet::new());
    for (name, text) in parameters.filter(|(_, text)| !text.is_empty()) {
        let not = |expected: &str| format!("{text:?} is not {expected}");
        let truth = || text.parse().map(Some).map_err(|_| not("true or false"));
        match name.as_str() {
            _ if text.contains('\0') => return Err(format!("{name} has a NUL character")),
            _ if name != "label" && !given.insert(name) => return Err(format!("{name} may be given only once")),
            "phase" => {
                let phase = phases.iter().find(|phase| phase.eq_ignore_ascii_case(text));
                filter.phase = Some(phase.ok_or_else(|| not(&format!("one of {}", phases.join(", "))))?.to_string());
            }
            "step" if text.contains(' ') => return Err(not("a step's name")),
            "step" => filter.step = Some(text.clone()),
            "stuck" => filter.stuck = truth()?,
            "unconfirmed" => filter.unconfirmed = truth()?,
            "cause" => filter.cause = Some(text.clone()),
            "label" if filter.labels.len() == MAX_LABELS => return Err("a run has 8 labels at most".into()),
            "label" => {
                let (name, value) =
                    text.split_once('=').ok_or_else(|| not("a label, such as customer=a@shop.example"))?;
                if value.chars().count() > MAX_LABEL {
                    return Err(format!("a label's value is cut after {MAX_LABEL} characters, so give only those"));
                }
                filter.labels.push((name.into(), value.into()));
            }
            "revision" if filter.saga.is_none() => return Err("a revision is one Saga's; name the Saga".into()),
            "revision" => filter.revision = Some(text.parse().map_err(|_| not("a revision's number"))?),
            "continue" => filter.before = Some(text.parse().map_err(|_| not("a `continue` of an earlier page"))?),
            "limit" => {
                let limit = text.parse().ok().filter(|limit| (1..=MAX_PAGE).contains(limit));
                filter.limit = limit.ok_or_else(|| not("a limit from 1 to 1000"))?;
            }
            _ => {
                let known = "phase, step, stuck, unconfirmed, cause, label, revision, limit and continue";
                return Err(format!("there is no parameter {name:?}, only {known}"));
            }
        }
    }
    Ok(filter)
}

/// A mistyped name must not pass for a pause, or for a Saga with nothing to repair.
pub async fn require_known(server: &Server, scope: &Scope) -> Result<(), Problem> {
    let Some(namespace) = &scope.namespace else { return Ok(()) };
    let catalog = &server.topology().catalog;
    let is_defined = match &scope.saga {
        Some(saga) => catalog.plan(namespace, saga).is_some(),
        None => catalog.sagas.keys().chain(catalog.subscriptions.keys()).any(|(own, _)| own == namespace),
    };
    let any_run = Filter { namespace: namespace.clone(), saga: scope.saga.clone(), limit: 1, ..Filter::default() };
    if !is_defined && server.listings.list(any_run).await?.items.is_empty() {
        return Err(Problem::new(Code::NotFound, format!("{scope} has no Saga, no Subscription and no run")));
    }
    Ok(())
}

pub fn parameters(query: Option<&str>) -> Vec<(String, String)> {
    form_urlencoded::parse(query.unwrap_or_default().as_bytes()).into_owned().collect()
}
