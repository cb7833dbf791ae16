//! Passing a request on to one of its route's backends.

use std::sync::Arc;

use http::{Request, Response, Version, header, request::Parts};
use sagamesh_crds::{gateway::RouteSpec, template::Template};
use sagamesh_net::{body::Body, http::key};
use sagamesh_sidecar::link::WatchedTarget;
use sagamesh_wire::{Digest, path};

use crate::{
    Mesh,
    exchange::{Exchange, RouteResult},
    headers,
};

#[derive(Clone)]
pub struct Backend {
    pub service: Arc<WatchedTarget>,
    replace_prefix: Option<String>,
}

#[derive(Default)]
pub struct Backends {
    weighted: Vec<(u32, Backend)>,
    pub mirror: Option<Backend>,
}

impl Backends {
    pub async fn new(route: &RouteSpec, namespace: &str, mesh: &Mesh) -> Self {
        let mut all = Self::default();
        for it in route.backends.iter().flatten() {
            let service = mesh.watch(namespace, &it.name, it.port.unwrap_or(80)).await;
            all.weighted
                .push((it.weight.unwrap_or(1).into(), Backend { service, replace_prefix: it.replace_prefix.clone() }));
        }
        if let Some(it) = &route.mirror {
            let service = mesh.watch(namespace, &it.name, it.port.unwrap_or(80)).await;
            all.mirror = Some(Backend { service, replace_prefix: it.replace_prefix.clone() });
        }
        all
    }

    /// Each key has its own point on a line that the backends share out, the same on every replica. As a weight rises,
    /// keys only ever move towards that backend.
    fn choose(&self, key: Option<String>) -> &Backend {
        let of_key = |key| {
            Digest::of([key])
                .0
                .bytes()
                .fold(0u32, |point, byte| point.wrapping_mul(0x9e37_79b1).wrapping_add(byte.into()))
        };
        let total: u64 = self.weighted.iter().map(|(weight, _)| u64::from(*weight)).sum();
        let mut point = ((u64::from(key.map_or_else(|| fastrand::u32(..), of_key)) * total) >> 32) as u32;
        let chosen =
            self.weighted.iter().find(|(weight, _)| point.checked_sub(*weight).map(|rest| point = rest).is_none());
        &chosen.expect("the weights add up to more than 0").1
    }
}

impl Backend {
    /// `matched` is how many segments the route's prefix has.
    pub fn rewrite(&self, head: &mut Parts, matched: usize) {
        let Some(prefix) = &self.replace_prefix else { return };
        let Some(uri) = headers::with_path(&head.uri, &path::replace_prefix(head.uri.path(), matched, prefix)) else {
            return;
        };
        let (replaced, _) = path::split_prefix(head.uri.path(), matched);
        if let Some(Ok(replaced)) = (matched > 0).then(|| replaced.try_into()) {
            head.headers.insert(headers::PREFIX, replaced);
        }
        head.uri = uri;
    }

    pub async fn send(&self, mesh: &Mesh, mut head: Parts, body: Body, matched: usize) -> Response<Body> {
        self.rewrite(&mut head, matched);
        if head.version == Version::HTTP_2 {
            // It is in the URL, and some servers refuse to be told twice.
            head.headers.remove(header::HOST);
        }
        mesh.outbound.send(&self.service, Request::from_parts(head, body)).await
    }
}

impl Exchange<'_> {
    pub async fn forward(mut self, sticky_by: Option<&Template>, body: Body) -> RouteResult {
        let backends = &self.site.backends[self.index];
        let backend = backends.choose(self.key(sticky_by));
        let key = self.scope_key()?.filter(|_| key::applies_to(&self.head.method));
        let (body, comparison) = match &backends.mirror {
            Some(mirror) if !Arc::ptr_eq(&mirror.service, &backend.service) => {
                Box::pin(self.mirror(mirror, body)).await?
            }
            _ => (body, None),
        };
        let response = match key {
            Some(key) => Box::pin(self.deliver_once(key, backend, body)).await?,
            None => {
                backend.send(self.mesh, self.head, body, self.site.plan.routes[self.index].pattern.parts.len()).await
            }
        };
        Ok(if let Some(comparison) = comparison { comparison.observe(response) } else { response })
    }
}
