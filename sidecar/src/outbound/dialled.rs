//! One HTTP connection of the application, and the Service that each of its requests is for.
//!
//! With socket load balancing, as Cilium's, the kernel swaps a ClusterIP for a pod's address before the sidecar sees
//! it. Then only the request's Host tells that a Service was called, and that its policy applies.

use std::{net::SocketAddr, sync::Arc};

use http::{HeaderValue, Request, Response, header};
use parking_lot::Mutex;
use sagamesh_net::body::Body;
use sagamesh_wire::{Protocol, Target};

use super::{Outbound, proxy};
use crate::link::WatchedTarget;

/// In the extensions of a request that goes to this pod while the pod will do.
#[derive(Clone)]
pub struct Prefer(pub SocketAddr);

pub struct Dialled {
    outbound: Arc<Outbound>,
    watched: Arc<WatchedTarget>,
    /// Set if one pod was dialled.
    pod: Option<Pod>,
}

struct Pod {
    address: SocketAddr,
    namespace: String,
    /// The Service that was last called through it. The connection may outlast the pod.
    service: Mutex<Option<Arc<WatchedTarget>>>,
}

impl Dialled {
    pub fn new(outbound: Arc<Outbound>, watched: Arc<WatchedTarget>) -> Self {
        let pod = watched.upstream().and_then(|upstream| {
            let destination = &upstream.view().destination;
            let namespace = destination.port.service.namespace.clone();
            Some(Pod { address: destination.pinned?, namespace, service: Mutex::default() })
        });
        Self { outbound, watched, pod }
    }

    pub async fn handle(self: Arc<Self>, mut request: Request<Body>) -> Response<Body> {
        let mut service = None;
        if let Some((pod, host)) = self.pod.as_ref().and_then(|pod| Some((pod, host(&request)?))) {
            service = Box::pin(self.service_behind(pod, host)).await;
            request.extensions_mut().insert(Prefer(pod.address));
        }
        self.outbound.send(service.as_ref().unwrap_or(&self.watched), request).await
    }

    /// The Service that `host` names, if its ClusterIP could have led to this pod.
    async fn service_behind(&self, pod: &Pod, host: Target) -> Option<Arc<WatchedTarget>> {
        if let Some(known) = pod.service.lock().as_ref().filter(|known| known.target == host) {
            return known.is_service().then(|| known.clone());
        }
        let named = self.outbound.link.watch(&host).await;
        let destination = &named.upstream()?.view().destination;
        let has_cluster_ip = destination.pinned.is_none() && destination.plain.is_some();
        // Another namespace can list any address as its own.
        let has_pod = destination.port.service.namespace == pod.namespace
            && destination.endpoints.iter().any(|endpoint| endpoint.address == pod.address);
        (has_cluster_ip && has_pod && destination.protocol == Protocol::Http)
            .then(|| pod.service.lock().insert(named).clone())
    }
}

fn host(request: &Request<Body>) -> Option<Target> {
    match request.uri().authority() {
        Some(authority) => proxy::target(&HeaderValue::from_str(authority.as_str()).ok()?).ok(),
        None => proxy::target(request.headers().get(header::HOST)?).ok(),
    }
}
