//! Starting a run for a client, and letting that client follow it.
//!
//! A run's id begins with a digest of its subject, so nothing need be kept to know whose it is.

use std::time::Duration;

use http::{HeaderMap, header};
use sagamesh_crds::{Json, gateway::Start};
use sagamesh_net::{
    body::{Body, read_json},
    http::{key, server::Consent},
    rejection::Rejection,
};
use sagamesh_wire::{Code, Digest, Headers, Idempotency, headers::CLIENT, path};
use tokio::time::Instant;

use crate::exchange::{Exchange, RouteResult, json_response};

/// Within the time for which one question to the operator stays open.
const LONGEST_WAIT_PER_REQUEST: u64 = 3;
const HALF: usize = 24;

pub fn is_run_id(segment: &str) -> bool {
    segment.len() == 2 * HALF + 1
        && segment
            .bytes()
            .enumerate()
            .all(|(at, byte)| if at == HALF { byte == b'-' } else { byte.is_ascii_alphanumeric() })
}

fn half(parts: [&str; 3]) -> String {
    // Letters and digits only, so that no id looks like an option on a command line.
    Digest::of(parts).0[..HALF].replace(['-', '_'], "0")
}

fn phase(run: &Json) -> &str {
    run.get("phase").and_then(Json::as_scalar).unwrap_or_default()
}

fn is_at_rest(run: &Json) -> bool {
    let steps = run.get("steps").and_then(Json::as_list).unwrap_or_default();
    ["endedAt", "stuck"].iter().any(|field| run.get(field).is_some_and(|value| value.text() != "null"))
        || steps.iter().any(|step| step.get("state").and_then(Json::as_scalar) == Some("Awaiting"))
}

/// The rest of a run is about the services behind the gateway.
fn shown(run: &Json) -> Json {
    Json::object(["id", "phase", "output"].map(|field| (field, run.get(field).cloned().unwrap_or_else(Json::null))))
}

impl Exchange<'_> {
    /// Subjects of two issuers may have one name, and be two people.
    fn owner(&self) -> String {
        let issuer = self.site.plan.spec.jwt.as_ref().filter(|_| self.claims.is_some()).map_or("", |jwt| &jwt.issuer);
        half(["owner", issuer, self.subject()])
    }

    pub async fn start(mut self, start: &Start, body: Body) -> RouteResult {
        let key = key::read(&self.head.headers)?.unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
        let id = format!("{}-{}", self.owner(), half(["key", self.subject(), &key]));
        Consent::give_to(&mut self.head);
        let mut lease = self.mesh.memory.lease();
        let body = read_json(body, &mut lease, Json::parse).await?;
        let input = start
            .input
            .render(&Json::object(self.variables(Some(body))))
            .map_err(|why| Rejection::new(Code::InvalidInput, why))?;

        let deadline = Instant::now() + start.wait;
        let wait = || (deadline - Instant::now()).as_secs_f64().round() as u64;
        let mut run = self.request("PUT", start, &id, input.text(), wait()).await?;
        while !is_at_rest(&run) && wait() > 0 {
            let asked_at = Instant::now();
            // The run is on disk, so a failure now is only the end of the wait. So is a response that did not wait.
            let Ok(later) = self.request("PUT", start, &id, input.text(), wait()).await else { break };
            run = later;
            if asked_at.elapsed() < Duration::from_millis(500) {
                break;
            }
        }
        let status = match phase(&run) {
            "Completed" => 200,
            "Compensated" | "Abandoned" => start.compensated_status,
            _ => 202,
        };
        let (mut response, location) =
            (json_response(status, &shown(&run)), format!("{}/{id}", self.head.uri.path().trim_end_matches('/')));
        response.headers_mut().extend(location.parse().map(|location: http::HeaderValue| (header::LOCATION, location)));
        Ok(response)
    }

    pub async fn follow(self, start: &Start) -> RouteResult {
        let id = path::segments(self.head.uri.path()).last().unwrap_or_default();
        if !id.starts_with(&self.owner()) {
            return Err(Rejection::new(Code::NotFound, "there is no such run"));
        }
        Ok(json_response(200, &shown(&self.request("GET", start, id, "", 0).await?)))
    }

    async fn request(&self, method: &str, start: &Start, id: &str, body: &str, wait: u64) -> Result<Json, Rejection> {
        let trace = self.head.headers.iter().filter(|(name, _)| ["traceparent", "tracestate"].contains(&name.as_str()));
        let mut headers =
            Headers::from(&HeaderMap::from_iter(trace.map(|(name, value)| (name.clone(), value.clone()))));
        headers.0.push(("prefer".into(), format!("wait={}", wait.min(LONGEST_WAIT_PER_REQUEST))));
        if self.claims.is_none() {
            headers.0.push((CLIENT.to_string(), self.credentials(&Idempotency::default()).digest().0));
        }
        let refusal = match self.ask_operator(method, &format!("{}/runs/{id}", start.saga), headers, body).await? {
            Ok(run) => return Ok(run),
            Err(refusal) => refusal,
        };
        Err(match refusal.code {
            Code::NotFound if method == "GET" => Rejection::new(Code::NotFound, "there is no such run"),
            Code::NotFound => {
                tracing::warn!(route = self.route().name, "{}", refusal.detail);
                Rejection::new(Code::NoEndpoints, refusal.detail)
            }
            Code::Conflict => Rejection::in_doubt(Code::KeyReused, "this key has started a run with another input"),
            Code::CredentialChanged => Rejection { in_doubt: true, ..refusal },
            Code::Locked => Rejection::new(Code::Locked, "another run holds one of its locks"),
            _ => refusal,
        })
    }
}
