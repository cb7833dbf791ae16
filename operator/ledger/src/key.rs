//! The operator's own key. It is kept outside the store, so that a copy of the store gives no credential away.

use std::{borrow::Cow, sync::Arc};

use base64::prelude::*;
use ring::{aead, hmac, rand};
use sagamesh_wire::Digest;

#[derive(Clone)]
pub struct OperatorKey {
    digests: hmac::Key,
    seals: Arc<aead::LessSafeKey>,
    tickets: hmac::Tag,
}

impl OperatorKey {
    pub fn generate() -> [u8; 32] {
        random()
    }

    pub fn new(material: &[u8]) -> Self {
        let derive = |purpose: &str| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, material), purpose.as_bytes());
        let seals =
            aead::UnboundKey::new(&aead::CHACHA20_POLY1305, derive("seals").as_ref()).expect("the key has 256 bits");
        Self {
            digests: hmac::Key::new(hmac::HMAC_SHA256, derive("digests").as_ref()),
            seals: aead::LessSafeKey::new(seals).into(),
            tickets: derive("tickets"),
        }
    }

    /// Callers choose much of what this key seals and blinds, so tickets have a key that seals nothing else.
    pub fn for_tickets(&self) -> Self {
        Self::new(self.tickets.as_ref())
    }

    /// A plain digest of a short password or card number could be searched for. This one cannot.
    pub fn blind(&self, digest: &Digest) -> Digest {
        Digest::encode(hmac::sign(&self.digests, digest.0.as_bytes()).as_ref())
    }

    pub fn seal(&self, mut message: Vec<u8>) -> String {
        let nonce = random();
        let sealing = self.seals.seal_in_place_append_tag(
            aead::Nonce::assume_unique_for_key(nonce),
            aead::Aad::empty(),
            &mut message,
        );
        sealing.expect("the message is far below the cipher's limit");
        BASE64_STANDARD.encode([&nonce[..], &message].concat())
    }

    /// A JSON object or list that may have been sealed. `None` if that was with another key.
    pub fn open_json<'a>(&self, text: &'a str) -> Option<Cow<'a, str>> {
        let is_base64 =
            |start: &[u8; 32]| start.iter().all(|byte| byte.is_ascii_alphanumeric() || b"+/".contains(byte));
        let is_sealed = text.as_bytes().first_chunk().is_some_and(is_base64);
        Some(if is_sealed { String::from_utf8(self.unseal(text)?).ok()?.into() } else { text.into() })
    }

    pub fn unseal(&self, sealed: &str) -> Option<Vec<u8>> {
        let mut bytes = BASE64_STANDARD.decode(sealed).ok()?;
        let (nonce, message) = bytes.split_first_chunk_mut()?;
        Some(
            self.seals
                .open_in_place(aead::Nonce::assume_unique_for_key(*nonce), aead::Aad::empty(), message)
                .ok()?
                .to_vec(),
        )
    }
}

fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    rand::SecureRandom::fill(&rand::SystemRandom::new(), &mut bytes).expect("the system has a source of randomness");
    bytes
}
