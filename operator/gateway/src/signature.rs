//! Verifying a webhook's signature. Pure.

use base64::prelude::*;
use http::HeaderMap;
use ring::hmac;
use sagamesh_crds::gateway::Scheme;

/// How far a signed time may be from ours, in seconds.
const TOLERANCE: u64 = 300;
/// More would only be a way to multiply the work.
const MAX_SIGNATURES: usize = 10;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("the request has no signature")]
    Missing,
    #[error("the signature is wrong")]
    Wrong,
    #[error("the signature's time is more than 5 minutes from now")]
    Stale,
}

/// What a request's headers say of it.
struct Signed<'a> {
    /// What was signed before the body.
    prefix: String,
    time: Option<&'a str>,
    signatures: Vec<Vec<u8>>,
}

fn from_hex(text: &str) -> Option<Vec<u8>> {
    (0..text.len()).step_by(2).map(|at| u8::from_str_radix(text.get(at..at + 2)?, 16).ok()).collect()
}

fn read(scheme: Scheme, headers: &HeaderMap) -> Option<Signed<'_>> {
    let text = |name: &str| headers.get(name)?.to_str().ok();
    Some(match scheme {
        Scheme::Stripe => {
            let parts = text("stripe-signature")?.split(',').map(str::trim);
            let time = parts.clone().find_map(|part| part.strip_prefix("t="))?;
            let signatures = parts.filter_map(|part| from_hex(part.strip_prefix("v1=")?)).collect();
            Signed { prefix: format!("{time}."), time: Some(time), signatures }
        }
        Scheme::StandardWebhooks => {
            let (id, time, parts) =
                (text("webhook-id")?, text("webhook-timestamp")?, text("webhook-signature")?.split(' '));
            let signatures = parts.filter_map(|part| BASE64_STANDARD.decode(part.strip_prefix("v1,")?).ok()).collect();
            Signed { prefix: format!("{id}.{time}."), time: Some(time), signatures }
        }
        Scheme::Github => {
            let signatures = Vec::from_iter(from_hex(text("x-hub-signature-256")?.strip_prefix("sha256=")?));
            Signed { prefix: String::new(), time: None, signatures }
        }
    })
}

/// One for each line of the secret. Anyone could sign with an empty one.
pub fn keys(scheme: Scheme, secret: &str) -> Vec<hmac::Key> {
    let bytes = secret.lines().map(str::trim).filter_map(|line| match scheme {
        Scheme::StandardWebhooks => {
            BASE64_STANDARD_NO_PAD.decode(line.trim_start_matches("whsec_").trim_end_matches('=')).ok()
        }
        Scheme::Stripe | Scheme::Github => Some(line.into()),
    });
    bytes.filter(|bytes| !bytes.is_empty()).map(|bytes| hmac::Key::new(hmac::HMAC_SHA256, &bytes)).collect()
}

/// `now` is in seconds since 1970.
pub fn verify(scheme: Scheme, keys: &[hmac::Key], headers: &HeaderMap, body: &[u8], now: i64) -> Result<(), Refusal> {
    let Signed { prefix, time, signatures } = read(scheme, headers).ok_or(Refusal::Missing)?;
    let message = [prefix.as_bytes(), body].concat();
    let is_right = |signature: &Vec<u8>| keys.iter().any(|key| hmac::verify(key, &message, signature).is_ok());
    if !signatures.iter().take(MAX_SIGNATURES).any(is_right) {
        return Err(Refusal::Wrong);
    }
    let is_fresh = |time: &str| time.parse::<i64>().is_ok_and(|time| time.abs_diff(now) <= TOLERANCE);
    if time.is_none_or(is_fresh) { Ok(()) } else { Err(Refusal::Stale) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(
        scheme: Scheme,
        secret: &str,
        headers: &[(&'static str, &str)],
        body: &str,
        now: i64,
    ) -> Result<(), Refusal> {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        verify(scheme, &keys(scheme, secret), &headers, body.as_bytes(), now)
    }

    /// From "Validating webhook deliveries", in GitHub's documentation.
    #[test]
    fn githubs_published_vector_is_right_for_its_secret_and_body_alone() {
        let headers =
            [("x-hub-signature-256", "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17")];
        let github = |secret, body| check(Scheme::Github, secret, &headers, body, 0);
        assert_eq!(github("It's a Secret to Everybody", "Hello, World!"), Ok(()));
        assert_eq!(github("the next one\r\nIt's a Secret to Everybody\r\n", "Hello, World!"), Ok(()));
        assert_eq!(github("It's a Secret to Everybody", "Hello, World?"), Err(Refusal::Wrong));
        assert_eq!(github("It's a secret to everybody", "Hello, World!"), Err(Refusal::Wrong));
        assert_eq!(check(Scheme::Github, "any", &[], "Hello, World!", 0), Err(Refusal::Missing));
    }

    #[test]
    fn an_empty_secret_gives_no_key() {
        for scheme in [Scheme::Stripe, Scheme::StandardWebhooks, Scheme::Github] {
            assert!(keys(scheme, " \n\n").is_empty());
        }
        assert!(keys(Scheme::StandardWebhooks, "whsec_").is_empty());
    }
}
