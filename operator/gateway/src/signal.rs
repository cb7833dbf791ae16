//! Turning a request into a signal. The sender learns nothing of the run but whether that took it.

use http::{Response, StatusCode};
use sagamesh_crds::{Json, gateway::Signal, template::Escape};
use sagamesh_net::{
    body::{Body, parse_json, read_whole},
    http::server::Consent,
    rejection::Rejection,
};
use sagamesh_wire::{Code, Headers, time::now};

use crate::{
    exchange::{Exchange, RouteResult, json_response},
    signature,
};

impl Exchange<'_> {
    pub async fn signal(mut self, signal: &Signal, body: Body) -> RouteResult {
        Consent::give_to(&mut self.head);
        let mut lease = self.mesh.memory.lease();
        let body = read_whole(body, &mut lease).await?;
        let is_webhook = self.check_signature(&body)?;
        let scope = Json::object(self.variables(Some(parse_json(&body, Json::parse)?)));
        let invalid = |why| Rejection::new(Code::InvalidInput, why);
        if signal.when.as_ref().map(|when| when.holds(&scope)).transpose().map_err(invalid)? == Some(false) {
            if !is_webhook {
                return Err(Rejection::new(Code::Forbidden, "this signal is not the caller's to give"));
            }
            let mut passed_over = Response::new(Body::empty());
            *passed_over.status_mut() = StatusCode::NO_CONTENT;
            return Ok(passed_over);
        }
        let (id, body) = (signal.id.text(&scope).map_err(invalid)?, signal.body.render(&scope).map_err(invalid)?);
        let no_run = || Rejection::new(Code::NotFound, "there is no such run");
        if id.is_empty() {
            return Err(no_run());
        }
        let path =
            format!("{}/runs/{}/signals/{}", signal.saga, Escape::Form.apply(&id).map_err(invalid)?, signal.name);
        match self.ask_operator("POST", &path, Headers::default(), body.text()).await? {
            Ok(_) => Ok(json_response(202, &Json::object::<&str>([]))),
            Err(Rejection { code: Code::NotFound, .. }) => Err(no_run()),
            Err(refusal) => Err(refusal),
        }
    }

    /// Returns whether the route takes only signed requests.
    fn check_signature(&self, body: &[u8]) -> Result<bool, Rejection> {
        let Some(verify) = &self.site.plan.spec.routes[self.index].verify else { return Ok(false) };
        let keys = &self.site.signing_keys[self.index];
        if keys.is_empty() {
            tracing::warn!(route = self.route().name, secret = verify.secret.name, "the signing secret cannot be read");
            return Err(Rejection::new(Code::NoEndpoints, "the signing secret cannot be read"));
        }
        let verified = signature::verify(verify.scheme, keys, &self.head.headers, body, now() / 1000);
        verified.map(|()| true).map_err(|refusal| Rejection::new(Code::Unauthorized, refusal.to_string()))
    }
}
