//! Checking a bearer token.

mod keys;

use std::sync::Arc;

use http::{HeaderMap, HeaderName, HeaderValue, header};
use jsonwebtoken::{Algorithm, Validation, errors::ErrorKind};
use keys::Keys;
use sagamesh_crds::{Json, gateway::Gateway, template::without_controls};
use sagamesh_net::rejection::Rejection;
use sagamesh_wire::Code;

use crate::Mesh;

/// In seconds, for the issuer's clock.
const LEEWAY: u64 = 5;

pub struct Verifier {
    /// Each with the name of its claim.
    pub claim_headers: Vec<(HeaderName, String)>,
    audience_claim: String,
    audiences: Vec<String>,
    /// One for each algorithm.
    validations: Vec<Validation>,
    keys: Arc<Keys>,
}

fn refuse(why: &str) -> Rejection {
    Rejection::new(Code::Unauthorized, why)
}

/// A name may have dots of its own, as `https://shop.example/roles` does, so the longest that fits is taken.
fn find_claim<'a>(claims: &'a Json, name: &str) -> Option<&'a Json> {
    let within = |(at, _)| find_claim(claims.get(&name[..at])?, &name[at + 1..]);
    claims.get(name).or_else(|| name.rmatch_indices('.').find_map(within)).filter(|value| value.text() != "null")
}

impl Verifier {
    /// `None` for a gateway that checks no tokens. The keys carry over for as long as their URL stays.
    pub async fn new(plan: &Gateway, namespace: &str, mesh: &Arc<Mesh>, before: Option<&Self>) -> Option<Self> {
        let (spec, url) = plan.spec.jwt.as_ref().zip(plan.jwks.as_ref())?;
        let keys = match before.filter(|before| before.keys.url == spec.jwks_url) {
            Some(before) => before.keys.clone(),
            None => Keys::follow(spec.jwks_url.clone(), url, namespace, mesh).await.into(),
        };
        let algorithms = serde_json::from_value(serde_json::json!(spec.algorithms));
        let validation = |algorithm| {
            let mut validation = Validation::new(algorithm);
            validation.set_issuer(&[&spec.issuer]);
            validation.set_required_spec_claims(&["iss", "exp", "sub"]);
            validation.validate_aud = false;
            (validation.validate_nbf, validation.leeway) = (true, LEEWAY);
            validation
        };
        let validations =
            algorithms.unwrap_or(vec![Algorithm::RS256, Algorithm::ES256]).into_iter().map(validation).collect();
        let claim_headers =
            spec.claim_headers.iter().flatten().filter_map(|(name, claim)| Some((name.parse().ok()?, claim.clone())));
        let (audience_claim, audiences) = (spec.audience_claim.clone().unwrap_or("aud".into()), spec.audiences.clone());
        Some(Self { claim_headers: claim_headers.collect(), audience_claim, audiences, validations, keys })
    }

    pub fn has_keys(&self) -> bool {
        self.keys.are_known()
    }

    /// Returns the claims, and puts the chosen ones in the headers.
    pub async fn verify(&self, headers: &mut HeaderMap) -> Result<Json, Rejection> {
        // A backend might read the second of two, which was not checked.
        let given = Vec::from_iter(
            headers.get_all(header::AUTHORIZATION).iter().map(|value| value.to_str().ok()?.split_once(' ')),
        );
        let token = match given[..] {
            [Some((scheme, token))] if scheme.eq_ignore_ascii_case("bearer") => token.trim(),
            _ => return Err(refuse("send one header of the form Authorization: Bearer TOKEN")),
        };
        let head = jsonwebtoken::decode_header(token).map_err(|_| refuse("the token is not a signed JWT"))?;
        let validation = self.validations.iter().find(|candidate| candidate.algorithms == [head.alg]);
        let validation = validation.ok_or_else(|| refuse("the token's algorithm is not allowed"))?;

        let mut why = "the token is not signed by a key of the issuer's".to_owned();
        for key in self.keys.named(head.kid.as_deref()).await? {
            match jsonwebtoken::decode::<Json>(token, &key, validation).map_err(|error| error.into_kind()) {
                Ok(verified) => {
                    return self.check_audience(&verified.claims).and_then(|()| self.pass_on(verified.claims, headers));
                }
                Err(ErrorKind::ExpiredSignature) => why = "the token has expired".into(),
                Err(ErrorKind::ImmatureSignature) => why = "the token is not valid yet".into(),
                Err(ErrorKind::InvalidIssuer) => why = "the token is from another issuer".into(),
                Err(ErrorKind::MissingRequiredClaim(claim)) => why = format!("the token has no {claim}"),
                Err(_) => {}
            }
        }
        Err(refuse(&why))
    }

    fn check_audience(&self, claims: &Json) -> Result<(), Rejection> {
        let name = &self.audience_claim;
        let named = find_claim(claims, name).ok_or_else(|| refuse(&format!("the token has no {name}")))?;
        let mut named = named.as_list().unwrap_or(std::slice::from_ref(named)).iter().filter_map(Json::as_scalar);
        match named.any(|audience| self.audiences.iter().any(|own| own == audience)) {
            true => Ok(()),
            false => Err(refuse("the token is for another audience")),
        }
    }

    fn pass_on(&self, claims: Json, headers: &mut HeaderMap) -> Result<Json, Rejection> {
        claims
            .get("sub")
            .and_then(Json::as_scalar)
            .filter(|subject| !subject.is_empty())
            .ok_or_else(|| refuse("the token has no sub"))?;
        for (name, claim) in &self.claim_headers {
            let text =
                find_claim(&claims, claim).map(|value| without_controls(value.as_scalar().unwrap_or(value.text())));
            headers.extend(text.map(|text| {
                (name.clone(), HeaderValue::try_from(text.into_bytes()).expect("it has no control character"))
            }));
        }
        Ok(claims)
    }
}
