//! The barriers of the Services that a drill calls.

use anyhow::bail;
use sagamesh_crds::{
    circuit_policy::{BarrierHealth, BarrierStatus},
    manifest::{Content, Resource},
};
use sagamesh_server::Server;

use crate::dev::Services;

/// Takes the barriers away from the Services that are stubbed or have no sidecar, and names those that keep one.
pub fn keep_real(resources: &mut [Resource], given: &Services) -> Vec<String> {
    let mut names = Vec::new();
    for resource in resources {
        let Content::CircuitPolicy(policy) = &mut resource.content else { continue };
        if given.service.iter().any(|service| service.name == policy.target_ref.name) {
            names.extend(policy.barriers().next().map(|_| policy.target_ref.name.clone()));
            continue;
        }
        let of_routes = policy.routes.iter_mut().flatten().flat_map(|route| &mut route.idempotency);
        policy.idempotency.iter_mut().chain(of_routes).for_each(|idempotency| idempotency.barrier = None);
    }
    names
}

/// How a service has failed to keep its side, in the calls so far.
pub async fn breach(server: &Server) -> anyhow::Result<Option<String>> {
    let statuses = server.barriers.audited_statuses().await?;
    let Some((name, BarrierStatus { state, message: Some(why), .. })) = statuses.first() else { return Ok(None) };
    let service = &name.service.name;
    if *state == BarrierHealth::Unavailable {
        bail!(
            "cannot use the barrier of {service}: {why}. A drill needs its Secret among the files, with a URL on 127.0.0.1"
        );
    }
    Ok(Some(format!("{service} does not keep its barrier: {why}")))
}
