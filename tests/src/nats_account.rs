//! What a NATS server with TLS and decentralized authentication needs, and the `creds` of its users.

use std::net::IpAddr;

use base64::prelude::*;
use nkeys::KeyPair;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    issuer::encode,
    process::{command, succeed},
};

pub struct Account {
    key: KeyPair,
    /// With `ca.crt`, which is also the servers' certificate.
    pub directory: TempDir,
    /// For a server's configuration file.
    pub settings: String,
}

fn jwt(issuer: &KeyPair, subject: &KeyPair, mut nats: Value) -> String {
    nats["version"] = json!(2);
    let claims = json!({"iss": issuer.public_key(), "sub": subject.public_key(), "iat": 1, "nats": nats});
    let signed = format!("{}.{}", encode(&json!({"typ": "JWT", "alg": "ed25519-nkey"})), encode(&claims));
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(issuer.sign(signed.as_bytes()).unwrap()))
}

impl Account {
    pub async fn new(hosts: &[IpAddr]) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let names = Vec::from_iter(hosts.iter().map(|host| format!("IP:{host}"))).join(",");
        let certificate = format!(
            "req -x509 -newkey rsa:2048 -nodes -keyout key -out ca.crt -subj /CN=nats -addext subjectAltName={names} \
             -addext basicConstraints=critical,CA:FALSE"
        );
        succeed(command("openssl").args(certificate.split(' ')).current_dir(directory.path())).await;

        let (operator, system, key) = (KeyPair::new_operator(), KeyPair::new_account(), KeyPair::new_account());
        let mut limits =
            json!({"subs": -1, "data": -1, "payload": -1, "conn": -1, "imports": -1, "exports": -1, "wildcards": true});
        let of_system = jwt(&operator, &system, json!({"type": "account", "limits": limits}));
        json_patch::merge(&mut limits, &json!({"mem_storage": -1, "disk_storage": -1, "streams": -1, "consumer": -1}));
        let settings = format!(
            "tls {{cert_file: '{path}/ca.crt', key_file: '{path}/key', timeout: 30}}\noperator: {}\nsystem_account: {system}\n\
             resolver: MEMORY\nresolver_preload {{{system}: {of_system}, {}: {}}}\n",
            jwt(&operator, &operator, json!({"type": "operator"})),
            key.public_key(),
            jwt(&operator, &key, json!({"type": "account", "limits": limits})),
            path = directory.path().display(),
            system = system.public_key(),
        );
        Self { key, directory, settings }
    }

    pub fn creds(&self) -> String {
        creds(&self.key)
    }
}

/// Of a user whom no server knows.
pub fn strangers_creds() -> String {
    creds(&KeyPair::new_account())
}

fn creds(account: &KeyPair) -> String {
    let user = KeyPair::new_user();
    let token = jwt(account, &user, json!({"type": "user", "subs": -1, "data": -1, "payload": -1}));
    let block = |name, text| format!("-----BEGIN {name}-----\n{text}\n------END {name}------\n");
    block("NATS USER JWT", token) + &block("USER NKEY SEED", user.seed().unwrap())
}
