//! The gateway's settings of one moment, with all that can be worked out before a request comes.

use std::{collections::HashMap, sync::Arc};

use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use sagamesh_crds::{
    gateway::{self, Action, SUFFIX},
    template::Origin,
};
use sagamesh_net::tls;
use sagamesh_sidecar::link::WatchedTarget;
use sagamesh_wire::{GatewaySettings, KeyedChain, ServiceName, Target};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use crate::{Mesh, forward::Backends, jwt::Verifier, metrics::RouteMetrics, signature};

pub struct Site {
    pub plan: gateway::Gateway,
    /// Of its own Service and ServiceAccount.
    pub name: ServiceName,
    pub acceptor: Option<TlsAcceptor>,
    pub verifier: Option<Verifier>,
    /// One for each route.
    pub backends: Vec<Backends>,
    /// For each route, those that its webhooks may be signed with.
    pub signing_keys: Vec<Vec<ring::hmac::Key>>,
    /// One for each route, and a last for requests that have none.
    pub metrics: Vec<RouteMetrics>,
    /// Those that aggregates call.
    pub services: HashMap<Origin, Arc<WatchedTarget>>,
}

pub fn acceptor(KeyedChain(chain, key): &KeyedChain) -> Result<TlsAcceptor, tls::Error> {
    let chain = CertificateDer::pem_slice_iter(chain.as_bytes()).collect::<Result<_, _>>()?;
    let builder = ServerConfig::builder_with_provider(tls::server_provider()).with_safe_default_protocol_versions()?;
    let mut config =
        builder.with_no_client_auth().with_single_cert(chain, PrivateKeyDer::from_pem_slice(key.as_bytes())?)?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

impl Mesh {
    pub async fn watch(&self, namespace: &str, name: &str, port: u16) -> Arc<WatchedTarget> {
        self.link.watch(&Target::new(&ServiceName::new(namespace, name).host(), port)).await
    }

    /// `None` for a host that does not have the form of a Service's.
    pub async fn service(&self, own_namespace: &str, origin: &Origin) -> Option<Arc<WatchedTarget>> {
        let (name, namespace) = origin.service()?;
        Some(self.watch(namespace.unwrap_or(own_namespace), name, origin.port).await)
    }
}

impl Site {
    /// Waits for settings that can be served.
    pub async fn next(
        settings: &mut watch::Receiver<Option<Arc<GatewaySettings>>>,
        mesh: &Arc<Mesh>,
        before: Option<Arc<Self>>,
    ) -> Arc<Self> {
        loop {
            settings.changed().await.expect("the mesh holds the link");
            let Some(latest) = settings.borrow_and_update().clone() else { continue };
            let spec = serde_json::from_str(&latest.spec).unwrap_or_default();
            match tokio::task::spawn_blocking(move || gateway::Gateway::read(&spec)).await {
                Ok(Ok(plan)) => return Self::new(plan, &latest, mesh, before.as_deref()).await.into(),
                Ok(Err(errors)) => tracing::error!("this version cannot serve the new settings: {errors}"),
                Err(error) => tracing::error!(%error, "cannot read the new settings"),
            }
        }
    }

    async fn new(plan: gateway::Gateway, settings: &GatewaySettings, mesh: &Arc<Mesh>, before: Option<&Self>) -> Self {
        let ServiceName { namespace, name } = &settings.name;
        let renewed = settings.certificate.as_ref().and_then(|pems| {
            acceptor(pems).inspect_err(|error| tracing::error!(%error, "the TLS Secret cannot be used")).ok()
        });
        let acceptor = renewed.or_else(|| before?.acceptor.clone()).filter(|_| plan.spec.tls.is_some());
        let verifier = Verifier::new(&plan, namespace, mesh, before.and_then(|old| old.verifier.as_ref())).await;

        let (mut backends, mut services) = (Vec::new(), HashMap::new());
        for (route, spec) in plan.routes.iter().zip(&plan.spec.routes) {
            backends.push(Backends::new(spec, namespace, mesh).await);
            let Action::Aggregate(aggregate) = &route.action else { continue };
            for call in &aggregate.calls {
                services.extend(
                    mesh.service(namespace, &call.url.origin).await.map(|watched| (call.url.origin.clone(), watched)),
                );
            }
        }
        let keys = |(index, route): (usize, &gateway::RouteSpec)| {
            let (verify, secret) = route.verify.as_ref().zip(settings.signing_secrets.get(index))?;
            Some(signature::keys(verify.scheme, secret))
        };
        let signing_keys = plan.spec.routes.iter().enumerate().map(|route| keys(route).unwrap_or_default()).collect();
        let names = plan.routes.iter().map(|route| route.name.as_str()).chain(["none"]);
        let metrics = names.map(|route| RouteMetrics::new(&settings.name.to_string(), route)).collect();
        Self {
            plan,
            name: ServiceName::new(namespace, format!("{name}{SUFFIX}")),
            acceptor,
            verifier,
            backends,
            signing_keys,
            metrics,
            services,
        }
    }

    pub fn is_complete(&self) -> bool {
        self.acceptor.is_some() == self.plan.spec.tls.is_some() && self.verifier.as_ref().is_none_or(Verifier::has_keys)
    }
}
