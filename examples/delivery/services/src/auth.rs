//! Stands in for an identity provider. It gives anyone a token for any name.

use axum::{Json, Router, extract::Path, http::StatusCode, routing::get};
use base64::prelude::*;
use jsonwebtoken::{Algorithm, EncodingKey, Header, get_current_timestamp};
use serde_json::json;

pub fn router() -> Result<Router, rcgen::Error> {
    let pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519)?;
    let (public, key) =
        (BASE64_URL_SAFE_NO_PAD.encode(pair.public_key_raw()), EncodingKey::from_ed_der(pair.serialized_der()));
    let keys = json!({"keys": [{"kty": "OKP", "crv": "Ed25519", "kid": public, "x": public}]});
    let issue = async move |Path((audience, name)): Path<(String, String)>| {
        let claims =
            json!({"iss": "https://id.example", "aud": audience, "sub": name, "exp": get_current_timestamp() + 3600});
        let header = Header { kid: Some(public), ..Header::new(Algorithm::EdDSA) };
        jsonwebtoken::encode(&header, &claims, &key).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
    };
    Ok(Router::new().route("/jwks", get(Json(keys))).route("/tokens/{audience}/{name}", get(issue)))
}
