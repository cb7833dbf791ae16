//! The `enqueue` fallback: a request that a one-step run delivers later.

use std::sync::Arc;

use sagamesh_crds::{Json, saga::Plan};
use sagamesh_saga::{EnqueuedRequest, Starter, to_text};
use sagamesh_store::RunName;
use sagamesh_wire::{Caller, Digest, Enqueue, EntryId, EntryKey, Identity, time::millis};
use serde_json::json;

use super::{Runs, StartOptions};
use crate::Error;

/// No Saga can have this name.
const SAGA: &str = "_enqueued";

impl Runs {
    /// The run lives in the caller's namespace. A repeat of a keyed request finds the same run.
    pub async fn enqueue(
        &self,
        caller: &Identity,
        Enqueue { port, parcel, idempotent, key, credential, context }: Enqueue,
    ) -> Result<RunName, Error> {
        let Identity::Account { namespace, .. } = caller else {
            return Err(Error::Invalid("only a pod can enqueue".into()));
        };
        let action = json!({"url": format!("http://{}:{}/", port.service.host(), port.port), "idempotent": idempotent});
        let plan = Plan::read(&json!({"steps": [{"name": "deliver", "kind": "retriable", "action": action}]}));
        let plan = plan.map_err(|errors| Error::Invalid(errors.to_string()))?;

        let id = match &key {
            Some((key, _)) => Digest::of([&port.service.to_string(), &caller.uri(), &key.0]).0,
            None => self.clock.new_uid().to_string(),
        };
        let (mut head, ()) = http::Request::new(()).into_parts();
        head.headers = parcel.headers.to_map();
        let (_, without_boundary) = sagamesh_net::http::key::of_request(&head, &parcel.body);
        let request = self.key().blind(&Digest::of([
            parcel.method.as_bytes(),
            parcel.path.as_bytes(),
            without_boundary.as_ref().map_or(&parcel.body[..], |digest| digest.0.as_bytes()),
            credential.0.as_bytes(),
        ]));
        let input =
            Json::of(&json!({"service": port.service.to_string(), "method": parcel.method, "fingerprint": request}));
        let sealed = self.key().seal(to_text(&parcel).into());
        let enqueued = EnqueuedRequest {
            caller: caller.clone(),
            sealed,
            key: key.clone().map(|(key, ttl)| (key, self.clock.now() + millis(ttl))),
        };
        if let Some((key, ttl)) = key {
            let key = EntryKey::Client { caller: Caller::Known(caller.clone()), key };
            self.ledger.prolong(&EntryId { service: port.service, key }, ttl).await?;
        }
        let name = RunName { namespace: namespace.clone(), saga: SAGA.into(), name: id };
        let starter = context.map(Starter::Client);
        self.begin(
            &name,
            &Arc::new(plan),
            input,
            StartOptions { enqueued: Some(enqueued), starter, ..StartOptions::default() },
        )
        .await?;
        Ok(name)
    }
}
