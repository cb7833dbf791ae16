//! A request that has found its route.

use std::{collections::BTreeMap, sync::Arc};

use http::{HeaderValue, Response, StatusCode, header, request::Parts};
use sagamesh_crds::{Json, gateway::Route, template::Template};
use sagamesh_net::{body::Body, rejection::Rejection};

use crate::{Mesh, path, site::Site};

pub type RouteResult = Result<Response<Body>, Rejection>;

pub struct Exchange<'a> {
    pub mesh: &'a Arc<Mesh>,
    pub site: &'a Arc<Site>,
    pub index: usize,
    pub head: Parts,
    /// Of a token that was verified.
    pub claims: Option<Json>,
}

pub fn json_response(status: u16, body: &Json) -> Response<Body> {
    let mut response = Response::new(Body::from(body.text().to_owned()));
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

impl<'a> Exchange<'a> {
    pub fn route(&self) -> &'a Route {
        &self.site.plan.routes[self.index]
    }

    /// Empty where no token was verified.
    pub fn subject(&self) -> &str {
        self.claims.as_ref().and_then(|claims| claims.get("sub")?.as_scalar()).unwrap_or_default()
    }

    pub fn variables(&self, body: Option<Json>) -> Vec<(&'static str, Json)> {
        variables(self.route(), &self.head, self.claims.as_ref(), body)
    }

    /// `None` where the request lacks what it needs.
    pub fn key(&self, template: Option<&Template>) -> Option<String> {
        template?.text(&Json::object(self.variables(None))).ok()
    }
}

/// The variables that expressions see.
pub fn variables(route: &Route, head: &Parts, claims: Option<&Json>, body: Option<Json>) -> Vec<(&'static str, Json)> {
    let Parts { method, uri, headers, .. } = head;
    let query = BTreeMap::from_iter(form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()));
    let headers = BTreeMap::from_iter(
        headers.iter().map(|(name, value)| (name.as_str(), String::from_utf8_lossy(value.as_bytes()))),
    );
    let request = [
        ("method", Json::of(&method.as_str())),
        ("path", Json::of(&uri.path())),
        ("query", Json::of(&query)),
        ("headers", Json::of(&headers)),
    ];
    let params = route
        .pattern
        .parameters()
        .filter_map(|(at, name)| Some((name, Json::of(&path::decode(path::segments(uri.path()).nth(at)?)))));
    let mut variables = vec![
        ("request", Json::object(request.into_iter().chain(body.map(|json| ("body", json))))),
        ("params", Json::object(params)),
    ];
    variables.extend(claims.cloned().map(|claims| ("jwt", claims)));
    variables
}
