//! Tokens by OAuth 2.0's client credentials. They are kept in memory alone.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use base64::prelude::*;
use http::{HeaderValue, Request, header};
use sagamesh_crds::{
    Json,
    saga::{CredentialsIn, OAuth2, SecretRef},
};
use sagamesh_net::body::Body;
use sagamesh_saga::{Reply, to_text};
use sagamesh_store::RunName;
use sagamesh_wire::StoredResponse;
use tokio::time::Instant;

use super::{
    Error, MeshTransport,
    fetch::{FAILURE_KEPT_FOR, Slots},
};

/// Where the issuer states no lifetime.
const USUAL_LIFE: Duration = Duration::from_mins(5);
/// So that a Secret that has been changed or withdrawn is noticed.
const LONGEST_LIFE: Duration = Duration::from_hours(1);

/// By namespace and settings: the latest token or why there is none, and until when that holds.
pub type Tokens = Slots<(String, String), Option<(Result<Token, String>, Instant)>>;

#[derive(Clone)]
pub struct Token {
    pub header: HeaderValue,
    /// Whether it was fetched for an earlier call.
    is_reused: bool,
    is_refused: Arc<AtomicBool>,
}

impl Token {
    pub fn discard(&self) {
        self.is_refused.store(true, Relaxed);
    }

    /// After a 401 it is not used again. If it may merely have been revoked, that try uses up no attempt.
    pub fn judge(self, reply: Reply) -> Reply {
        if !matches!(&reply, Reply::Response { response, .. } if response.status == 401) {
            return reply;
        }
        self.discard();
        if self.is_reused { Reply::NotDelivered("its token was refused with 401".into()) } else { reply }
    }
}

impl MeshTransport {
    pub(super) async fn token(&self, run: &RunName, oauth2: &OAuth2) -> Result<Token, Error> {
        let slot = self.tokens.get((run.namespace.clone(), to_text(&oauth2.spec)));
        let mut latest = slot.lock().await;
        match latest.as_ref().filter(|(_, until)| Instant::now() < *until).map(|(token, _)| token) {
            Some(Ok(token)) if !token.is_refused.load(Relaxed) => {
                return Ok(Token { is_reused: true, ..token.clone() });
            }
            Some(Err(why)) => return Err(Error::NoToken(why.clone())),
            _ => {}
        }
        let asked_at = Instant::now();
        let response = async { self.fetch(run, &oauth2.origin, self.token_request(run, oauth2).await?).await };
        let (token, until) =
            match response.await.map_err(|error| error.to_string()).and_then(|response| read(&response)) {
                Ok((header, life)) => {
                    (Ok(Token { header, is_reused: false, is_refused: Arc::default() }), asked_at + life)
                }
                Err(why) => (Err(why), Instant::now() + FAILURE_KEPT_FOR),
            };
        *latest = Some((token.clone(), until));
        token.map_err(Error::NoToken)
    }

    async fn token_request(
        &self,
        run: &RunName,
        OAuth2 { origin, path, spec }: &OAuth2,
    ) -> Result<Request<Body>, Error> {
        let secret = |key: &str| SecretRef { name: spec.secret.clone(), key: key.into() };
        let id = self.secret_text(&run.namespace, &secret("client_id")).await?;
        let password = self.secret_text(&run.namespace, &secret("client_secret")).await?;
        let mut request = Request::post(path)
            .header(header::HOST, origin.authority())
            .header(header::ACCEPT, "application/json")
            .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded");
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.append_pair("grant_type", "client_credentials");
        form.extend_pairs(spec.scopes.iter().map(|scopes| ("scope", scopes.join(" "))));
        form.extend_pairs(spec.params.iter().flatten());
        if spec.credentials_in == Some(CredentialsIn::Body) {
            form.extend_pairs([("client_id", id), ("client_secret", password)]);
        } else {
            // RFC 6749, section 2.3.1.
            let encoded =
                [id, password].map(|part| String::from_iter(form_urlencoded::byte_serialize(part.as_bytes())));
            request =
                request.header(header::AUTHORIZATION, format!("Basic {}", BASE64_STANDARD.encode(encoded.join(":"))));
        }
        let form = form.finish();
        Ok(request.header(header::CONTENT_LENGTH, form.len()).body(form.into())?)
    }
}

/// The header, and for how long to use it. Of a refusal only the standard code is told, since the rest may quote a secret.
fn read(response: &StoredResponse) -> Result<(HeaderValue, Duration), String> {
    const CODES: [&str; 6] = [
        "invalid_request",
        "invalid_client",
        "invalid_grant",
        "unauthorized_client",
        "unsupported_grant_type",
        "invalid_scope",
    ];
    let body = Json::of_body(&response.text().unwrap_or_default());
    let field = |name| body.get(name).filter(|value| value.text() != "null").and_then(Json::as_scalar);
    if !(200..300).contains(&response.status) {
        let code = field("error").filter(|code| CODES.contains(code)).map(|code| format!(", {code}"));
        return Err(format!("the issuer answered {}{}", response.status, code.unwrap_or_default()));
    }
    let header = field("access_token").and_then(|token| HeaderValue::try_from(format!("Bearer {token}")).ok());
    let life = field("expires_in").and_then(|seconds| Duration::try_from_secs_f64(seconds.parse().ok()?).ok());
    // A tenth is left for the call to arrive in.
    Ok((
        header.ok_or("the issuer's response has no access_token")?,
        life.unwrap_or(USUAL_LIFE).min(LONGEST_LIFE).mul_f64(0.9),
    ))
}
