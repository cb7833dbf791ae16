//! Keeps a gateway's settings current. A pod is a gateway's if it has that gateway's ServiceAccount.

use std::{convert::Infallible, io, sync::Arc, time::Duration};

use sagamesh_crds::{
    gateway::{Gateway, RouteSpec, SUFFIX},
    saga::SecretRef,
};
use sagamesh_engine::SecretError;
use sagamesh_wire::{GatewaySettings, Identity, KeyedChain, ServiceName, ToSidecar};
use tokio::time::timeout;

use super::Session;
use crate::{Server, Topology};

/// Between readings of its Secrets.
const REREAD: Duration = Duration::from_secs(5);

impl Server {
    /// The chain and the key of a gateway that has `tls`.
    pub async fn certificate(&self, namespace: &str, gateway: &Gateway) -> Result<Option<KeyedChain>, SecretError> {
        let Some(tls) = &gateway.spec.tls else { return Ok(None) };
        let read = async |key: &str| {
            let secret = SecretRef { name: tls.secret_name.clone(), key: key.into() };
            self.platform.secret(namespace, &secret).await.map(|pem| String::from_utf8_lossy(&pem).into())
        };
        Ok(Some(KeyedChain(read("tls.crt").await?, read("tls.key").await?)))
    }

    /// Empty for a route without `verify`.
    pub async fn signing_secret(&self, namespace: &str, route: &RouteSpec) -> Result<String, SecretError> {
        let Some(verify) = &route.verify else { return Ok(String::new()) };
        Ok(String::from_utf8_lossy(&self.platform.secret(namespace, &verify.secret).await?).into())
    }
}

impl Session {
    pub(super) fn gateway_name(&self) -> Option<ServiceName> {
        let Identity::Account { namespace, name } = &self.workload.identity else { return None };
        Some(ServiceName::new(namespace, name.strip_suffix(SUFFIX)?))
    }

    pub(super) fn gateway(&self, topology: &Topology) -> Option<Arc<Gateway>> {
        let ServiceName { namespace, name } = self.gateway_name()?;
        topology.gateways.get(&(namespace, name)).cloned()
    }

    pub(super) async fn publish_gateway(&self) -> io::Result<Infallible> {
        let Some(name) = self.gateway_name() else { return std::future::pending().await };
        let (mut topology, mut told) = (self.server.topology.clone(), None);
        loop {
            let current = self.gateway(&self.server.topology());
            if let Some(gateway) = &current {
                let certificate = self.server.certificate(&name.namespace, gateway).await.unwrap_or_default();
                let mut signing_secrets = Vec::new();
                for route in &gateway.spec.routes {
                    signing_secrets.push(self.server.signing_secret(&name.namespace, route).await.unwrap_or_default());
                }
                let settings =
                    GatewaySettings { name: name.clone(), spec: gateway.source.clone(), certificate, signing_secrets };
                if told.replace(settings.clone()).as_ref() != Some(&settings) {
                    self.send(ToSidecar::Gateway(settings.into())).await?;
                }
            }
            let has_changed =
                |now: &Arc<Topology>| self.gateway(now).as_ref().map(Arc::as_ptr) != current.as_ref().map(Arc::as_ptr);
            if timeout(REREAD, topology.wait_for(has_changed)).await.is_ok_and(|changed| changed.is_err()) {
                tokio::time::sleep(REREAD).await;
            }
        }
    }
}
