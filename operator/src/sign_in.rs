//! Letting people in, as whoever Kubernetes knows them to be.
//!
//! A client certificate cannot be passed on, so the command has the API server vouch for its user: it stores a `SignIn`,
//! into which our webhook writes who did. The operator reads that back from the API server, since anyone could have called
//! the webhook, and gives a ticket for it. No aggregated API is involved, so an absent operator hinders nothing else.

mod rights;

use std::{
    collections::HashSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::{Json, Router, extract::State, http::StatusCode, routing::post};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams},
};
use rights::{Reviews, UserRights};
use sagamesh_crds::sign_in::{SignIn, User};
use sagamesh_ledger::OperatorKey;
use sagamesh_server::{
    Server,
    people::{Envelope, Person, Proof},
};
use sagamesh_wire::{
    Digest, StoredResponse,
    time::{Millis, now},
};
use serde::{Deserialize, Serialize};

use crate::cluster::{ApiError, in_time};

/// After this long a credential that has been revoked no longer works here either.
const TICKET_LIFETIME: Millis = 300_000;
const BETWEEN_SWEEPS: Duration = Duration::from_mins(1);

pub struct Door {
    client: Client,
    server: Arc<Server>,
    key: OperatorKey,
    reviews: Arc<Reviews>,
    /// A `SignIn` that was stored while the webhook was not installed could name anyone, so all are deleted first.
    has_swept: AtomicBool,
}

#[derive(Serialize, Deserialize)]
struct Ticket {
    user: User,
    expires_at: Millis,
}

type Refusal = (StatusCode, String);

impl Door {
    pub fn new(client: Client, server: Arc<Server>) -> Arc<Self> {
        let key = server.runs.key().for_tickets();
        Arc::new(Self { reviews: Reviews::new(client.clone()).into(), client, server, key, has_swept: false.into() })
    }

    pub fn router(self: &Arc<Self>) -> Router {
        Router::new().route("/tickets", post(issue)).route("/requests", post(serve)).with_state(self.clone())
    }

    /// Keeps deleting the sign-ins that nobody has come for.
    pub async fn sweep(self: Arc<Self>) {
        let mut seen_before = None;
        loop {
            match self.delete_old(seen_before.as_ref()).await {
                Ok(seen) => seen_before = Some(seen),
                Err(error) => tracing::warn!(%error, "cannot delete old sign-ins"),
            }
            self.has_swept.store(seen_before.is_some(), Relaxed);
            tokio::time::sleep(if seen_before.is_some() { BETWEEN_SWEEPS } else { Duration::from_secs(1) }).await;
        }
    }

    /// The first time, all of them. Returns the uids of those that it saw.
    async fn delete_old(
        &self,
        seen_before: Option<&HashSet<Option<String>>>,
    ) -> Result<HashSet<Option<String>>, ApiError> {
        let all = in_time(Api::<SignIn>::all(self.client.clone()).list_metadata(&ListParams::default())).await?.items;
        for old in all.iter().filter(|sign_in| seen_before.is_none_or(|seen| seen.contains(&sign_in.uid()))) {
            self.delete(&old.namespace().unwrap_or_default(), &old.name_any()).await?;
        }
        Ok(all.iter().map(ResourceExt::uid).collect())
    }

    async fn delete(&self, namespace: &str, name: &str) -> Result<(), ApiError> {
        let api = Api::<SignIn>::namespaced(self.client.clone(), namespace);
        let delete = async {
            match api.delete(name, &DeleteParams::default()).await {
                Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
                deleted => deleted.map(drop),
            }
        };
        in_time(delete).await
    }
}

fn is_name(text: &str) -> bool {
    (1..=253).contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
}

async fn issue(State(door): State<Arc<Door>>, Json(proof): Json<Proof>) -> Result<Json<String>, Refusal> {
    let failed = |error: ApiError| (StatusCode::SERVICE_UNAVAILABLE, error.to_string());
    let refused = || (StatusCode::UNAUTHORIZED, "there is no such sign-in".to_owned());
    if !door.has_swept.load(Relaxed) || !is_name(&proof.namespace) || !is_name(&proof.name) {
        return Err(refused());
    }
    let api = Api::<SignIn>::namespaced(door.client.clone(), &proof.namespace);
    // A finalizer may have kept one from being swept away.
    let is_valid = |sign_in: &SignIn| {
        sign_in.spec.secret_digest == Digest::of([&proof.secret]).0 && sign_in.metadata.deletion_timestamp.is_none()
    };
    let sign_in = in_time(api.get_opt(&proof.name)).await.map_err(failed)?.filter(is_valid);
    let user = sign_in.and_then(|sign_in| sign_in.spec.user).ok_or_else(refused)?;
    door.delete(&proof.namespace, &proof.name).await.map_err(failed)?;
    let ticket = Ticket { user, expires_at: now() + TICKET_LIFETIME };
    Ok(Json(door.key.seal(sagamesh_saga::to_text(&ticket).into())))
}

async fn serve(
    State(door): State<Arc<Door>>,
    Json(Envelope { ticket, request }): Json<Envelope>,
) -> Result<Json<StoredResponse>, Refusal> {
    let ticket = door.key.unseal(&ticket).and_then(|text| serde_json::from_slice::<Ticket>(&text).ok());
    let Some(Ticket { user, .. }) = ticket.filter(|ticket| now() < ticket.expires_at) else {
        return Err((StatusCode::UNAUTHORIZED, "the ticket has expired".into()));
    };
    let name = user.username.clone().unwrap_or_default();
    let person =
        Person { name, rights: Some(Arc::new(UserRights { user: user.into(), reviews: door.reviews.clone() })) };
    door.server
        .respond_to(person, request)
        .await
        .map(Json)
        .map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))
}
