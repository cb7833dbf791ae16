//! Reaching the operator through the API server's proxy, as whoever the kubeconfig's user is.

use std::time::{Duration, Instant};

use http::{Request, header::CONTENT_TYPE};
use kube::{Api, ResourceExt, api::PostParams};
use parking_lot::Mutex;
use sagamesh_crds::sign_in::{SignIn, SignInSpec};
use sagamesh_ledger::OperatorKey;
use sagamesh_net::backoff::BackoffExt;
use sagamesh_saga::to_text;
use sagamesh_server::people::{Envelope, Proof};
use sagamesh_wire::{Backoff, Digest, StoredRequest, StoredResponse};
use serde::{Serialize, de::DeserializeOwned};

use crate::client::Error;

/// An operator that is starting deletes the sign-ins that it finds, and the API server reaches it only a moment after it is ready.
const SIGN_IN_TIMEOUT: Duration = Duration::from_secs(5);
const BETWEEN_TRIES: Backoff = Backoff::from_millis(300, 1000);

pub struct Cluster {
    /// It must not repeat a request by itself, or a repair could be made twice.
    client: kube::Client,
    operator_namespace: String,
    /// Where the user signs in.
    namespace: String,
    ticket: Mutex<Option<String>>,
}

struct SignInFailure {
    may_pass: bool,
    error: Error,
}

impl SignInFailure {
    fn new(cause: kube::Error, explain: impl FnOnce(kube::Error) -> Error) -> Self {
        Self { may_pass: matches!(status(&cause), Some(401 | 500..)), error: explain(cause) }
    }
}

fn status(error: &kube::Error) -> Option<u16> {
    if let kube::Error::Api(status) = error { Some(status.code) } else { None }
}

impl Cluster {
    pub fn new(client: kube::Client, operator_namespace: String, namespace: String) -> Self {
        Self { client, operator_namespace, namespace, ticket: Mutex::default() }
    }

    pub async fn send(&self, request: StoredRequest) -> Result<StoredResponse, Error> {
        let known = self.ticket.lock().clone();
        if let Some(ticket) = known {
            match self.post("requests", &Envelope { ticket, request: request.clone() }).await {
                Err(error) if status(&error) == Some(401) => {}
                result => return result.map_err(|error| self.explain(error)),
            }
        }
        let ticket = self.sign_in().await?;
        *self.ticket.lock() = Some(ticket.clone());
        self.post("requests", &Envelope { ticket, request }).await.map_err(|error| self.explain(error))
    }

    async fn sign_in(&self) -> Result<String, Error> {
        let (began, mut tries) = (Instant::now(), 0);
        loop {
            match self.try_sign_in().await {
                Ok(ticket) => return Ok(ticket),
                Err(failure) if failure.may_pass && began.elapsed() < SIGN_IN_TIMEOUT => tries += 1,
                Err(failure) => return Err(failure.error),
            }
            BETWEEN_TRIES.sleep(tries).await;
        }
    }

    async fn try_sign_in(&self) -> Result<String, SignInFailure> {
        let secret = Digest::of([OperatorKey::generate()]).0;
        let mut sign_in = SignIn::new("", SignInSpec { secret_digest: Digest::of([&secret]).0, user: None });
        (sign_in.metadata.name, sign_in.metadata.generate_name) = (None, Some("sagamesh-".into()));
        let stored =
            Api::namespaced(self.client.clone(), &self.namespace).create(&PostParams::default(), &sign_in).await;
        let stored = stored.map_err(|error| SignInFailure::new(error, |error| self.explain_sign_in(error)))?;
        let proof = Proof { namespace: self.namespace.clone(), name: stored.name_any(), secret };
        self.post("tickets", &proof).await.map_err(|error| SignInFailure::new(error, |error| self.explain(error)))
    }

    async fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> kube::Result<T> {
        let namespace = sagamesh_server::api::escape(&self.operator_namespace);
        let request =
            Request::post(format!("/api/v1/namespaces/{namespace}/services/https:sagamesh-operator:443/proxy/{path}"));
        let request = request.header(CONTENT_TYPE, "application/json").body(to_text(body).into_bytes());
        self.client.request(request.map_err(kube::Error::HttpError)?).await
    }

    fn explain_sign_in(&self, error: kube::Error) -> Error {
        let kube::Error::Api(status) = &error else { return self.explain(error) };
        let namespace = &self.namespace;
        Error::Refused(match status.code {
            403 if status.message.contains("cannot create") => format!(
                "you lack the permission to create signins.sagamesh.io in the namespace {namespace}; the ClusterRoles \
                 sagamesh-view-runs and sagamesh-operate-runs grant it, and -n names another namespace"
            ),
            403 => format!("the cluster refuses your sign-in: {}", status.message),
            404 if status.message.contains("namespaces") => format!("there is no namespace {namespace}"),
            404 => "Sagamesh is not installed in this cluster, or is older than this command".into(),
            500 => format!("no operator is ready to sign you in: {}", status.message),
            _ => return self.explain(error),
        })
    }

    fn explain(&self, error: kube::Error) -> Error {
        let namespace = &self.operator_namespace;
        let kube::Error::Api(status) = error else {
            return Error::Unreachable(format!("cannot reach the cluster: {error}"));
        };
        Error::Unreachable(match status.code {
            403 => format!(
                "you lack the permission to create services/proxy in the namespace {namespace}; the chart's access.groups \
                 grants it, and --operator-namespace names another namespace"
            ),
            404 => format!("no operator is in the namespace {namespace}; see --operator-namespace"),
            _ => format!("the operator in the namespace {namespace} does not answer: {}", status.message),
        })
    }
}
