//! The operator's Secret, with the mesh's roots and its own key, and the webhooks' `caBundle`.

use std::{sync::Arc, time::Duration};

use k8s_openapi::{
    ByteString,
    api::{
        admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
        core::v1::Secret,
    },
};
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, ObjectMeta, Patch, PatchParams, PostParams},
};
use sagamesh_net::task::supervise;
use sagamesh_server::authority::{self, Authority, Roots};
use serde_json::json;
use tokio::sync::watch;

use crate::NAME;

#[derive(Clone, Copy)]
pub struct Lifetimes {
    pub root: Duration,
    pub leaf: Duration,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the Kubernetes API failed: {0}")]
    Api(#[from] kube::Error),
    #[error("cannot make a root: {0}")]
    Authority(#[from] authority::Error),
    #[error("the roots in the Secret {NAME} cannot be read")]
    Garbled,
}

struct Keeper {
    client: Client,
    namespace: String,
    lifetimes: Lifetimes,
    /// What was last seen. A Secret that was deleted is made again from this, so that no pod loses its trust.
    roots: Roots,
    key: Vec<u8>,
}

/// Returns once the API server trusts the webhooks, with the authority and the operator's key.
pub async fn keep(
    client: Client,
    namespace: &str,
    lifetimes: Lifetimes,
) -> Result<(watch::Receiver<Arc<Authority>>, Vec<u8>), Error> {
    let key = sagamesh_ledger::OperatorKey::generate().into();
    let mut keeper = Keeper { client, namespace: namespace.into(), lifetimes, roots: Roots::default(), key };
    let first = loop {
        match keeper.reconcile().await {
            // Another replica may be doing the same, and Helm creates the webhooks last.
            Err(Error::Api(error)) => tracing::warn!(%error, "waiting to set up the certificates"),
            result => break result?,
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    };
    let ((sender, receiver), key) = (watch::channel(Arc::new(first)), keeper.key.clone());
    supervise("renewing the roots", async move {
        loop {
            tokio::time::sleep((lifetimes.root / 20).min(Duration::from_secs(10))).await;
            match keeper.reconcile().await {
                Ok(authority) if authority != **sender.borrow() => drop(sender.send_replace(authority.into())),
                Ok(_) => {}
                Err(error) => tracing::warn!(%error, "cannot reconcile the certificates"),
            }
        }
    });
    Ok((receiver, key))
}

impl Keeper {
    async fn reconcile(&mut self) -> Result<Authority, Error> {
        self.reconcile_secret().await?;
        for kind in [
            ApiResource::erase::<MutatingWebhookConfiguration>(&()),
            ApiResource::erase::<ValidatingWebhookConfiguration>(&()),
        ] {
            self.reconcile_bundle(&Api::all_with(self.client.clone(), &kind)).await?;
        }
        let operator_names = vec![format!("{NAME}.{}.svc", self.namespace)];
        Ok(Authority { roots: self.roots.clone(), leaf_lifetime: self.lifetimes.leaf, operator_names })
    }

    async fn reconcile_secret(&mut self) -> Result<(), Error> {
        let secrets = Api::<Secret>::namespaced(self.client.clone(), &self.namespace);
        let stored = secrets.get_opt(NAME).await?;
        let field = |name: &str| Some(stored.as_ref()?.data.as_ref()?.get(name)?.0.clone());
        let stored_roots: Option<Roots> =
            field("roots").map(|json| serde_json::from_slice(&json)).transpose().map_err(|_| Error::Garbled)?;
        let roots = stored_roots.as_ref().unwrap_or(&self.roots).rotated(self.lifetimes.root, authority::now())?;
        let key = field("key").unwrap_or_else(|| self.key.clone());
        if stored_roots.as_ref() != Some(&roots) || field("key").is_none() {
            let data = [
                ("roots".into(), ByteString(json!(roots).to_string().into())),
                ("key".into(), ByteString(key.clone())),
            ];
            // Both calls fail if another replica got there first.
            match stored {
                Some(stored) => {
                    secrets.replace(NAME, &PostParams::default(), &Secret { data: Some(data.into()), ..stored }).await?
                }
                None => {
                    let metadata = ObjectMeta { name: Some(NAME.into()), ..ObjectMeta::default() };
                    secrets
                        .create(
                            &PostParams::default(),
                            &Secret { metadata, data: Some(data.into()), ..Secret::default() },
                        )
                        .await?
                }
            };
            tracing::info!("the mesh's roots changed");
        }
        (self.roots, self.key) = (roots, key);
        Ok(())
    }

    async fn reconcile_bundle(&self, configurations: &Api<DynamicObject>) -> Result<(), kube::Error> {
        let bundle = json!(ByteString(self.roots.bundle().into()));
        let current = configurations.get(NAME).await?.data;
        let stale = current["webhooks"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|hook| hook["clientConfig"]["caBundle"] != bundle);
        let patches: Vec<_> =
            stale.map(|hook| json!({"name": hook["name"], "clientConfig": {"caBundle": bundle}})).collect();
        if !patches.is_empty() {
            configurations
                .patch(NAME, &PatchParams::default(), &Patch::Strategic(json!({"webhooks": patches})))
                .await?;
        }
        Ok(())
    }
}
