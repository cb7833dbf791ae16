//! A request that has found its route.

use std::{collections::BTreeMap, sync::Arc};

use http::{HeaderValue, Response, StatusCode, header, request::Parts};
use sagamesh_crds::{Json, gateway::Route, template::Template};
use sagamesh_net::{body::Body, rejection::Rejection};
use sagamesh_wire::{Code, Headers, OperatorReply, OperatorRequest, StoredRequest, path};

use crate::{Mesh, site::Site};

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

    /// A request to the run API, with a path that starts with a saga's name. The outer error is that nobody answered.
    pub async fn ask_operator(
        &self,
        method: &str,
        path: &str,
        headers: Headers,
        body: &str,
    ) -> Result<Result<Json, Rejection>, Rejection> {
        let path = format!("/v1/namespaces/{}/sagas/{path}", self.site.name.namespace);
        let parcel = StoredRequest { method: method.into(), path, http2: false, headers, body: body.to_owned().into() };
        let unavailable = || Rejection::in_doubt(Code::StoreUnavailable, "the operator does not answer");
        let Ok(OperatorReply::Response(response)) = self.mesh.link.request(OperatorRequest::Runs(parcel)).await else {
            return Err(unavailable());
        };
        let body = Json::parse(&response.body).map_err(|_| unavailable())?;
        match Code::of(&response.headers.to_map()) {
            None => Ok(Ok(body)),
            Some(Code::StoreUnavailable) => Err(unavailable()),
            Some(code) => {
                Ok(Err(Rejection::new(code, body.get("detail").and_then(Json::as_scalar).unwrap_or_default())))
            }
        }
    }

    /// `None` where the request lacks what it needs.
    pub fn key(&self, template: Option<&Template>) -> Option<String> {
        template?.text(&Json::object(self.variables(None))).ok()
    }
}

/// The variables that expressions see.
pub fn variables(route: &Route, head: &Parts, claims: Option<&Json>, body: Option<Json>) -> Vec<(&'static str, Json)> {
    let Parts { method, uri, headers, .. } = head;
    let mut query = BTreeMap::<_, Vec<_>>::new();
    for (name, value) in form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()) {
        query.entry(name).or_default().push(value);
    }
    // A name that is given twice is a list, which is an error wherever one value is needed.
    let query = query
        .into_iter()
        .map(|(name, values)| (name, if let [only] = &values[..] { Json::of(only) } else { Json::of(&values) }));
    let joined = |name| {
        let values = headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes()));
        Vec::from_iter(values).join(if name == header::COOKIE { "; " } else { ", " })
    };
    let headers = BTreeMap::from_iter(headers.keys().map(|name| (name.as_str(), joined(name))));
    let request = [
        ("method", Json::of(&method.as_str())),
        ("path", Json::of(&uri.path())),
        ("query", Json::object(query)),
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
