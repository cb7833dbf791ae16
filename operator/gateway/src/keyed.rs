//! A request with an Idempotency-Key. The gateway itself claims and records it, so that a repeat is caught whichever
//! backend it would go to, and whether or not that backend has a sidecar.

use std::sync::Arc;

use http::{Request, Response, header::HOST};
use parking_lot::Mutex;
use sagamesh_net::{
    backoff::BackoffExt,
    body::Body,
    http::{credentials::Credentials, key},
    pool::Outgoing,
    rejection::Rejection,
};
use sagamesh_sidecar::{
    inbound::{Forwarder, Keyed, NoResponse},
    outbound::FellBack,
};
use sagamesh_wire::{Backoff, Caller, Code, Digest, Ending, EntryId, EntryKey, Idempotency, Identity, headers};
use tokio::sync::oneshot;

use crate::{
    Mesh,
    exchange::{Exchange, RouteResult},
    forward::Backend,
};

/// About five minutes of asking.
const MAX_REQUESTS: u32 = 40;
const PAUSE: Backoff = Backoff::from_millis(100, 10_000);

impl Exchange<'_> {
    /// All clients reach a backend as one caller, so each subject's keys are made its own.
    pub fn scope_key(&mut self) -> Result<Option<Digest>, Rejection> {
        let Some(key) = key::read(&self.head.headers)? else { return Ok(None) };
        let scoped = Digest::of([self.subject(), &key]);
        self.head.headers.insert(headers::IDEMPOTENCY_KEY, scoped.0.parse().expect("a digest is ASCII"));
        Ok(Some(scoped))
    }

    /// What a repeat of the key must share with this request. A verified subject is part of the key itself.
    pub fn credentials(&self, rule: &Idempotency) -> Credentials {
        let credentials = Credentials::of(&self.head.headers, rule);
        if self.claims.is_some() {
            return Credentials { are_shown: true, ..credentials };
        }
        credentials.at_host(self.head.headers.get(HOST).map_or(&[], |host| host.as_bytes()))
    }

    pub async fn deliver_once(self, key: Digest, backend: &Backend, body: Body) -> RouteResult {
        let (name, matched) = (&self.site.name, self.route().pattern.parts.len());
        let mut rewritten = self.head.clone();
        backend.rewrite(&mut rewritten, matched);
        let view = backend.service.upstream().map(|upstream| upstream.view());
        let own_rule =
            view.as_ref().and_then(|view| view.rules(&rewritten.method, rewritten.uri.path()).idempotency.clone());
        let ledger = view
            .filter(|view| own_rule.is_some() && view.has_ledger())
            .map(|view| view.destination.port.service.clone());
        let has_barrier = own_rule.as_ref().is_some_and(|rule| rule.barrier.is_some());
        // With a barrier, to ask could be to deliver again, so that is left to the client's own repeat.
        let (keeps_asking, settled_at) = (ledger.is_some() && !has_barrier, ledger.filter(|_| has_barrier));
        // The backend's own sidecar gives out the tokens.
        let mut rule = Idempotency { barrier: None, ..own_rule.unwrap_or_default() };
        if self.claims.is_some() {
            (rule.credential_headers, rule.guesses_credentials) = (Vec::new(), false);
        }
        // Two backends may differ on these, so another value must get a refusal, and not an entry of its own.
        rule.credential_headers.append(&mut rule.scope_headers);

        let caller = Caller::Known(Identity::account(&name.namespace, &name.name));
        let entry = EntryId { service: name.clone(), key: EntryKey::Client { caller, key } };
        let credentials = Some(self.credentials(&rule));
        let keyed =
            Keyed { entry, rule, credentials, idempotent: false, from_engine: false, settled_at, secrets: Vec::new() };
        let (tell, doubt) = oneshot::channel();
        let forwarder = ToBackend {
            mesh: self.mesh.clone(),
            backend: backend.clone(),
            matched,
            keeps_asking,
            tell: Mutex::new(Some(tell)),
        };
        let delivery =
            keyed.deliver_once(&self.mesh.inbound, Arc::new(forwarder), Request::from_parts(self.head, body));
        tokio::select! {
            biased;
            outcome = delivery => outcome,
            Ok(failure) = doubt => Ok(failure),
        }
    }
}

struct ToBackend {
    mesh: Arc<Mesh>,
    backend: Backend,
    matched: usize,
    keeps_asking: bool,
    /// Responds to the client, while the question goes on.
    tell: Mutex<Option<oneshot::Sender<Response<Body>>>>,
}

impl Forwarder for ToBackend {
    /// Where the backend's own sidecar will learn what became of a call in doubt, it is asked until it has.
    async fn carry(&self, outgoing: &mut Outgoing) -> Result<Response<Body>, NoResponse> {
        outgoing.allow_resending();
        let (mut in_doubt, mut requests) = (false, 0);
        loop {
            let Some(body) = outgoing.body.reader() else {
                return Err((Err(Rejection::in_doubt(Code::UpstreamFailed, "the request was not kept")), Ending::Died));
            };
            let response = self.backend.send(&self.mesh, outgoing.head.clone(), body, self.matched).await;
            let code = Code::of(response.headers());
            if code.is_none() && response.extensions().get() != Some(&FellBack("respond")) {
                return Ok(response);
            }
            in_doubt |= code.is_some() && !response.headers().contains_key(headers::EFFECT);
            let may_clear =
                code.is_some_and(|code| (code.status() >= 500 && !code.is_final()) || code == Code::InProgress);
            requests += 1;
            if !(in_doubt && self.keeps_asking && may_clear && requests < MAX_REQUESTS) {
                return Err((Ok(response), if in_doubt { Ending::Died } else { Ending::Released }));
            }
            if let Some(tell) = self.tell.lock().take() {
                drop(tell.send(response));
            }
            PAUSE.sleep(requests).await;
        }
    }
}
