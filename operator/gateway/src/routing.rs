//! Which route a request takes. Pure.

use http::{HeaderMap, Method};
use sagamesh_crds::gateway::{Action, Part, Route};
use sagamesh_net::rejection::Rejection;
use sagamesh_wire::{
    Code,
    path::{self, Lenient},
};

use crate::start::is_run_id;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Choice {
    pub route: usize,
    /// It asks after a run that the route has started.
    pub follows: bool,
}

pub struct RouteQuery<'a> {
    pub method: &'a Method,
    /// As in the Host header.
    pub host: &'a str,
    pub headers: &'a HeaderMap,
}

fn fits<'a>(parts: &[Part], segments: &mut impl Iterator<Item = &'a str>, leniently: bool) -> bool {
    parts.iter().all(|part| match (part, segments.next()) {
        (_, None) => false,
        (Part::Parameter(_), _) => true,
        (Part::Fixed(name), Some(segment)) => name == segment || (leniently && name.eq_ignore_ascii_case(segment)),
    })
}

impl RouteQuery<'_> {
    fn is_for(&self, route: &Route) -> bool {
        let is_host = |wanted: &str| {
            let host = self.host.split(':').next().unwrap_or_default().trim_end_matches('.').to_ascii_lowercase();
            wanted.strip_prefix('*').map_or(host == wanted, |suffix| host.ends_with(suffix))
        };
        let has = |(name, wanted): (&String, &String)| self.headers.get_all(name).iter().any(|value| value == wanted);
        route.matches.host.as_deref().is_none_or(is_host) && route.matches.headers.iter().flatten().all(has)
    }

    fn has_method(&self, wanted: &str) -> bool {
        let is = |name: &str| self.method.as_str().eq_ignore_ascii_case(name);
        is(wanted) || (wanted == "GET" && is("HEAD"))
    }

    /// Whether the method fits, and the segments that are left after the route's own.
    fn ends<'s>(&self, route: &Route, mut rest: impl Iterator<Item = &'s str>, follows: bool) -> bool {
        if follows {
            return matches!(route.action, Action::Start(_)) && rest.count() == 1 && self.has_method("GET");
        }
        let has_method = route.matches.method.as_deref().is_none_or(|wanted| self.has_method(wanted));
        has_method && (route.pattern.is_prefix || rest.next().is_none())
    }

    fn first<'s>(
        &self,
        routes: &[Route],
        segments: impl Iterator<Item = &'s str> + Clone,
        leniently: bool,
    ) -> Option<Choice> {
        let find = |follows: bool| {
            let takes = |route: &Route| {
                let mut rest = segments.clone();
                fits(&route.pattern.parts, &mut rest, leniently)
                    && self.is_for(route)
                    && self.ends(route, rest, follows)
            };
            routes.iter().position(takes).map(|route| Choice { route, follows })
        };
        // A run's Location holds even where an earlier route has a parameter in that place.
        segments.clone().last().filter(|last| is_run_id(last)).and_then(|_| find(true)).or_else(|| find(false))
    }

    /// Also gives the path for the backend, where that is another.
    pub fn choose(&self, routes: &[Route], spelled: &str) -> Result<(Choice, Option<String>), Rejection> {
        let unclear = || Rejection::new(Code::BadRequest, "servers differ on what this path means; spell it plainly");
        let is_plain = path::is_plain(spelled);
        let normal = if is_plain { None } else { Some(path::normalize(spelled).ok_or_else(unclear)?) };
        let path = normal.as_deref().unwrap_or(spelled);
        let choice = self.first(routes, path::segments(path), false).filter(|_| spelled.starts_with('/'));
        let choice = choice.ok_or_else(|| Rejection::new(Code::NotFound, "no route takes this request"))?;

        // Where no backend gets the path, only a route that comes earlier could be got round.
        let is_passed_on = matches!(routes[choice.route].action, Action::Forward { .. });
        let agrees = |other: Option<Choice>| {
            other == Some(choice) || (!is_passed_on && other.is_none_or(|second| second.route >= choice.route))
        };
        if is_plain {
            let is_clear = agrees(self.first(&routes[..=choice.route], path::segments(path), true));
            return if is_clear { Ok((choice, None)) } else { Err(unclear()) };
        }
        let (whole, split) = (Lenient::new(path, false), Lenient::new(path, true));
        let if_split = self.first(routes, split.segments(), true);
        let is_clear = agrees(self.first(routes, whole.segments(), true)) && (if_split.is_none() || agrees(if_split));
        if !is_clear || whole.is_treacherous() || split.is_treacherous() {
            return Err(unclear());
        }
        // Some backends decode an escaped slash before they route, and would serve a path that no route offers.
        if !agrees(if_split) && routes[choice.route].matches.escaped_slashes != Some(true) {
            return Err(Rejection::new(
                Code::BadRequest,
                "this route takes no %2F; it would need match.escapedSlashes",
            ));
        }
        // So may empty segments after the route's own, as in a key in base64.
        let with_empty = path::normalize_escapes(spelled).filter(|with_empty| {
            let own = routes[choice.route].pattern.parts.len().max(1);
            path::segments(with_empty).eq(path::segments(path))
                && path::split_prefix(with_empty, own).0 == path::split_prefix(path, own).0
                && !with_empty.starts_with("//")
                && self.first(routes, with_empty.split('/').skip(1), true) == Some(choice)
        });
        Ok((choice, with_empty.or(normal)))
    }
}

#[cfg(test)]
mod tests {
    use sagamesh_crds::gateway::Gateway;

    use super::*;

    fn taken(line: &str, host: &str) -> String {
        let spec = "routes:
          - {name: tenant, match: {host: '*.shop.example', headers: {X-Beta: 'yes'}}, backends: [{name: a}]}
          - {name: admin, match: {pathPrefix: /admin}, backends: [{name: a}]}
          - {name: secret, match: {method: GET, path: '/users/{id}/apiKeys'}, backends: [{name: a}]}
          - {name: open, backends: [{name: a}]}";
        let gateway = Gateway::read(&serde_saphyr::from_str(spec).unwrap()).unwrap();
        let (method, path) = line.split_once(' ').unwrap();
        let headers = HeaderMap::from_iter([("x-beta".parse().unwrap(), "yes".parse().unwrap())]);
        let choice =
            RouteQuery { method: &method.parse().unwrap(), host, headers: &headers }.choose(&gateway.routes, path);
        choice
            .map_or_else(|refusal| refusal.code.name().into(), |(choice, _)| gateway.routes[choice.route].name.clone())
    }

    #[test]
    fn the_first_match_is_taken_and_ordinary_paths_pass() {
        assert_eq!(taken("GET /admin", "A.Shop.Example.:443"), "tenant");
        assert_eq!(taken("GET /", "notshop.example"), "open");
        for line in
            ["GET /administrator", "GET /Files/a%2Fb;v=1", "POST /users/1/apiKeys", "GET /100%25", "GET /x/etc."]
        {
            assert_eq!(taken(line, ""), "open", "{line}");
        }
        for line in ["HEAD /users/1/apiKeys/", "get /users/1/apiKeys", "GET //users/./x/../A%20B/%61piKeys"] {
            assert_eq!(taken(line, ""), "secret", "{line}");
        }
    }

    #[test]
    fn no_spelling_gets_round_a_route() {
        let mut random = fastrand::Rng::with_seed(1);
        let slashes = [
            "/",
            "//",
            "/./",
            "%2f",
            "%252F",
            "\\",
            "%5c",
            ";a=b/",
            "/;/",
            "./",
            "%20/",
            "/x/../",
            "/x/..;/",
            "/x/%2e%2e%2f",
            "%00/",
        ];
        for _ in 0..20_000 {
            let mut spelled = String::from("GET /");
            for letter in
                random.choice(["admin", "admin/users", "users/1/apiKeys", "users/1/apiKeys/"]).unwrap().chars()
            {
                spelled += &match (letter, random.u8(..12)) {
                    ('/', _) => random.choice(slashes).unwrap().into(),
                    (_, 0) => format!("%{:02x}", letter as u8),
                    (_, 1) => format!("%25{:02x}", letter as u8),
                    (_, 2) => letter.to_ascii_uppercase().to_string(),
                    (_, 3) => letter.to_ascii_lowercase().to_string(),
                    _ => letter.to_string(),
                };
            }
            assert_ne!(taken(&spelled, ""), "open", "{spelled}");
        }
    }
}
