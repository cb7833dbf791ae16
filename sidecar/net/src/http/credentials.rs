//! Which headers of a request tell who is asking.

use http::{HeaderMap, HeaderName};
use sagamesh_wire::{Digest, Idempotency};

use super::key;

/// A header whose name has one of these may prove who is asking.
const PROVING: [&str; 7] = ["auth", "token", "api-key", "api_key", "apikey", "cookie", "session"];
/// One with any of these may only name them, or a whole group of them.
const NAMING: [&str; 4] = ["user", "tenant", "account", "customer"];

/// Digests of a request's credentials. A repeat of its key must have the same.
pub struct Credentials {
    /// Of the headers that the rule names.
    pub named: Digest,
    /// Of those that only look like credentials, and of the Host at a gateway. `None` where the rule asks for neither.
    pub guessed: Option<Digest>,
    pub are_shown: bool,
}

fn has_any(name: &HeaderName, words: &[&str]) -> bool {
    !name.as_str().ends_with("user-agent") && words.iter().any(|word| name.as_str().contains(word))
}

/// Digests the names and values of the headers that are chosen, in whatever order they came.
pub fn digest_of(headers: &HeaderMap, is_chosen: impl Fn(&HeaderName) -> bool) -> Digest {
    let mut names = Vec::from_iter(headers.keys().filter(|name| is_chosen(name)).map(HeaderName::to_string));
    names.sort();
    Digest::of([names.join(" "), key::digest(headers, &names).0])
}

impl Credentials {
    pub fn of(headers: &HeaderMap, rule: &Idempotency) -> Self {
        let is_guessed = |name: &HeaderName| has_any(name, &PROVING) || has_any(name, &NAMING);
        let proves = |name: &HeaderName| rule.guesses_credentials && has_any(name, &PROVING);
        Self {
            named: key::digest(headers, &rule.credential_headers),
            guessed: rule.guesses_credentials.then(|| digest_of(headers, is_guessed)),
            are_shown: headers.keys().any(proves)
                || rule.credential_headers.iter().any(|listed| headers.contains_key(listed)),
        }
    }

    /// One gateway may serve several sites, whose clients have nothing to do with each other.
    pub fn at_host(self, host: &[u8]) -> Self {
        let others = self.guessed.map(|digest| digest.0).unwrap_or_default();
        Self { guessed: Some(Digest::of([others.as_bytes(), &host.to_ascii_lowercase()])), ..self }
    }

    pub fn digest(&self) -> Digest {
        Digest::of([&self.named].into_iter().chain(&self.guessed).map(|digest| &digest.0))
    }
}
