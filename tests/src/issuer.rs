//! Tokens signed by OpenSSL, so that they owe nothing to the library that checks them.

use base64::prelude::*;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::process::{command, finish, succeed};

pub const JWT: &str = "jwt: {issuer: 'https://id.example', audiences: [shop], jwksUrl: 'http://auth/jwks', claimHeaders: {X-User: sub, X-Roles: roles}}";

pub struct Key {
    id: &'static str,
    file: NamedTempFile,
    pub jwk: Value,
}

pub fn encode(part: &Value) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(part.to_string())
}

/// Good ones, with `changes` merged over them.
pub fn claims(subject: &str, changes: Value) -> Value {
    let expiry = sagamesh_wire::time::now() / 1000 + 3600;
    let mut claims =
        json!({"iss": "https://id.example", "aud": "shop", "sub": subject, "exp": expiry, "jti": fastrand::u32(..)});
    json_patch::merge(&mut claims, &changes);
    claims
}

impl Key {
    pub async fn new(id: &'static str) -> Self {
        let file = NamedTempFile::new().unwrap();
        succeed(command("openssl").args(["genrsa", "-out"]).arg(file.path()).arg("2048")).await;
        let hex = succeed(command("openssl").args(["rsa", "-noout", "-modulus", "-in"]).arg(file.path())).await;
        let digits = hex.trim().trim_start_matches("Modulus=").as_bytes().chunks(2);
        let modulus = Vec::from_iter(digits.map(|pair| u8::from_str_radix(str::from_utf8(pair).unwrap(), 16).unwrap()));
        Self {
            id,
            file,
            jwk: json!({"kty": "RSA", "kid": id, "e": "AQAB", "n": BASE64_URL_SAFE_NO_PAD.encode(modulus)}),
        }
    }

    /// The value of an Authorization header.
    pub async fn sign(&self, claims: &Value) -> String {
        let signed = format!("{}.{}", encode(&json!({"alg": "RS256", "kid": self.id})), encode(claims));
        let signature =
            finish(command("openssl").args(["dgst", "-sha256", "-sign"]).arg(self.file.path()), signed.as_bytes())
                .await;
        format!("Bearer {signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature.stdout))
    }

    pub async fn token(&self, subject: &str) -> String {
        self.sign(&claims(subject, json!({}))).await
    }
}
