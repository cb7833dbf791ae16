//! An ApiGateway, validated once into the form that its pods serve.

use serde_json::Value;

use super::{
    ApiGatewaySpec,
    references::Sees,
    route::{Limit, Route, limit, route},
};
use crate::{ValidationErrors, saga::check_header_name, template::Url, validation::read_spec};

const MAX_SPEC: usize = 256 << 10;

#[derive(Debug)]
pub struct Gateway {
    /// The spec as JSON.
    pub source: String,
    pub spec: ApiGatewaySpec,
    pub jwks: Option<Url>,
    pub limit: Option<Limit>,
    /// One for each of the spec's.
    pub routes: Vec<Route>,
}

impl Gateway {
    pub fn read(source: &Value) -> Result<Self, ValidationErrors> {
        let (spec, mut errors): (ApiGatewaySpec, _) = (read_spec(source)?, ValidationErrors::default());
        let source = source.to_string();
        errors.require((1..=500).contains(&spec.routes.len()), "spec.routes", "there must be from 1 to 500 routes");
        errors.require(source.len() <= MAX_SPEC, "spec", "may be 256 KiB at most");
        errors.clone().or(())?;

        for origin in spec.cors.iter().flat_map(|cors| &cors.origins) {
            let host = origin.split_once("://").map(|(_, host)| host);
            let is_exact = host.is_some_and(|host| !host.contains(['/', '*'])) && *origin == origin.to_lowercase();
            let is_open = origin == "*" && spec.cors.as_ref().is_some_and(|cors| cors.credentials != Some(true));
            errors.require(
                is_exact || is_open,
                "spec.cors.origins",
                "an origin is like https://shop.example, or \"*\" without credentials",
            );
        }
        for name in spec.cors.iter().flat_map(|cors| cors.expose_headers.iter().flatten()) {
            errors.require(http::HeaderName::try_from(name).is_ok(), "spec.cors.exposeHeaders", "takes headers' names");
        }
        let jwks = spec.jwt.as_ref().and_then(|jwt| {
            errors.require(
                !jwt.audiences.is_empty(),
                "spec.jwt.audiences",
                "needs one, or a token for any other service would pass",
            );
            errors.require(
                jwt.algorithms.as_ref().is_none_or(|algorithms| !algorithms.is_empty()),
                "spec.jwt.algorithms",
                "is empty",
            );
            for name in jwt.claim_headers.iter().flat_map(|headers| headers.keys()) {
                errors.note("spec.jwt.claimHeaders", check_header_name(name));
            }
            let url = errors.note("spec.jwt.jwksUrl", Url::compile(&jwt.jwks_url))?;
            let is_safe = url.origin.tls || url.origin.service().is_some() || url.origin.host == "127.0.0.1";
            errors.require(
                is_safe && url.expressions().next().is_none(),
                "spec.jwt.jwksUrl",
                "must be fixed text, and https unless its host is a Service",
            );
            Some(url)
        });
        let sees = Sees { jwt: spec.jwt.is_some(), ..Sees::default() };
        let limit = spec.rate_limit.as_ref().map(|rate_limit| limit(rate_limit, "", &sees, "spec", &mut errors));
        let routes = spec.routes.iter().enumerate().filter_map(|(index, listed)| {
            route(listed, spec.jwt.is_some(), &format!("spec.routes[{index}]"), &mut errors)
        });
        let routes: Vec<Route> = routes.collect();
        let claimed =
            Vec::from_iter(spec.jwt.iter().flat_map(|jwt| jwt.claim_headers.iter().flatten()).map(|(name, _)| name));
        for (name, _) in routes.iter().flat_map(|route| route.matches.headers.iter().flatten()) {
            let is_claim = claimed.iter().any(|claim| claim.eq_ignore_ascii_case(name));
            errors.require(
                !is_claim,
                "spec.routes",
                &format!("cannot match on {name}, which is filled only once the route is chosen"),
            );
        }
        errors.or(Self { source, spec, jwks, limit, routes })
    }
}
