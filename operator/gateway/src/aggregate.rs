//! One response from several calls. Each starts as soon as those that it refers to have ended.

use std::collections::BTreeMap;

use futures::{StreamExt, stream::FuturesUnordered};
use http::{HeaderValue, Request, header};
use sagamesh_crds::{
    Json,
    gateway::{Aggregate, Fetch},
};
use sagamesh_net::{
    body::{Body, read_text},
    memory::Lease,
    rejection::Rejection,
};
use sagamesh_wire::{Code, headers::FALLBACK};
use tokio::time::timeout;

use crate::exchange::{Exchange, RouteResult, json_response};

const MAX_RESPONSE: usize = 4 << 20;

struct Fetched {
    value: Json,
    lease: Lease,
    /// The kind of the policy's fallback that gave it, if one did.
    fallback: Option<HeaderValue>,
}

fn result(status: u16, body: Json) -> Json {
    Json::object([("status", Json::of(&status)), ("body", body)])
}

impl Exchange<'_> {
    pub async fn aggregate(self, aggregate: &Aggregate) -> RouteResult {
        let variables = self.variables(None);
        let scope = |results: &BTreeMap<&str, Json>| {
            Json::object(variables.iter().cloned().chain([("calls", Json::object(results.clone()))]))
        };
        let (mut waiting, mut running) = (Vec::from_iter(&aggregate.calls), FuturesUnordered::new());
        let (mut results, mut leases, mut fallback) = (BTreeMap::new(), Vec::new(), None);
        loop {
            for call in waiting.extract_if(.., |call| call.after.iter().all(|name| results.contains_key(name.as_str())))
            {
                running.push(self.fetch(call, call.url.render(&scope(&results))));
            }
            let Some((call, fetched)) = running.next().await else { break };
            let value = match (fetched, &call.default) {
                (Ok(fetched), _) => {
                    leases.push(fetched.lease);
                    fallback = fallback.or(fetched.fallback);
                    fetched.value
                }
                (Err(failure), Some(default)) => {
                    fallback = Some(HeaderValue::from_static("default"));
                    result(failure.code.status(), default.clone())
                }
                (Err(failure), None) => return Err(failure),
            };
            results.insert(&call.name, value);
        }
        let body = aggregate.body.render(&scope(&results)).map_err(|why| self.misfit(&why))?;
        let mut response = json_response(200, &body);
        response.body_mut().hold(std::sync::Arc::new(leases));
        response.headers_mut().extend(fallback.map(|kind| (FALLBACK, kind)));
        Ok(response)
    }

    /// The cause may quote a response that the client was not meant to see whole.
    fn misfit(&self, why: &str) -> Rejection {
        tracing::warn!(route = self.route().name, why, "a response does not fit its aggregate");
        Rejection::in_doubt(Code::UpstreamFailed, "a response does not fit its aggregate")
    }

    async fn fetch<'c>(
        &self,
        call: &'c Fetch,
        path: Result<String, String>,
    ) -> (&'c Fetch, Result<Fetched, Rejection>) {
        let fetched = match path {
            Ok(path) => timeout(call.timeout, self.get(call, path))
                .await
                .unwrap_or_else(|_| Err(Rejection::in_doubt(Code::Timeout, &call.name))),
            Err(why) if call.after.is_empty() => Err(Rejection::new(Code::BadRequest, why)),
            Err(why) => Err(self.misfit(&why)),
        };
        (call, fetched)
    }

    async fn get(&self, call: &Fetch, path: String) -> Result<Fetched, Rejection> {
        let failed = |code| Rejection::in_doubt(code, format!("the call {} failed", call.name));
        let mut request = Request::get(path)
            .header(header::HOST, call.url.origin.authority())
            .header(header::ACCEPT, "application/json");
        // Who is asking goes along. What the client asked of the whole response, such as a range, does not.
        for (name, value) in &self.head.headers {
            let is_claim = self
                .site
                .verifier
                .iter()
                .flat_map(|verifier| &verifier.claim_headers)
                .any(|(header, _)| header == name);
            let is_context = ["accept-language", "authorization", "cookie", "traceparent", "tracestate", "user-agent"]
                .contains(&name.as_str());
            if is_claim || is_context || name.as_str().starts_with("x-forwarded-") {
                request = request.header(name, value);
            }
        }
        let request = request.body(Body::empty()).map_err(|_| failed(Code::BadRequest))?;
        let (head, body) = self.mesh.outbound.send(&self.site.services[&call.url.origin], request).await.into_parts();
        match (Code::of(&head.headers), head.status.as_u16()) {
            (Some(code), _) => return Err(failed(code)),
            (_, 200..300) => {}
            (_, 400 | 422) => return Err(failed(Code::BadRequest)),
            (_, 401 | 403) => return Err(failed(Code::Forbidden)),
            (_, 404 | 410) => {
                return Err(Rejection::in_doubt(Code::NotFound, format!("the call {} found nothing", call.name)));
            }
            _ => return Err(failed(Code::UpstreamFailed)),
        }
        let mut lease = self.mesh.memory.lease();
        let text = read_text(&head.headers, body, MAX_RESPONSE, &mut lease).await.map_err(|why| failed(why.code))?;
        let value = result(head.status.as_u16(), Json::of_body(&text));
        Ok(Fetched { value, lease, fallback: head.headers.get(FALLBACK).cloned() })
    }
}
