//! The gateway, as `sagamesh dev --gateway` serves it.

mod clients;
mod composing;
mod quirks;
mod requests;
mod strangling;
mod tokens;
mod webhooks;

use std::net::SocketAddr;

use sagamesh_tests::{
    client::Call,
    dev::{Dev, Setup, dev, policy, resource, saga},
    issuer::{JWT, Key, claims},
    mock::{Gate, Mock, hang_up, reply, silence},
    private_address, until,
};
use serde_json::{Value, json};

struct Door {
    dev: Dev,
    address: SocketAddr,
    old: Mock,
    new: Mock,
    auth: Mock,
    key: Key,
    changes: usize,
}

fn gateway(spec: &str) -> String {
    resource("ApiGateway", "door", spec)
}

/// The Service `old` has no sidecar, and `new` has one.
async fn door(manifests: String) -> Door {
    door_with(dev(manifests)).await
}

async fn door_with(setup: Setup) -> Door {
    let (old, new, auth, key) =
        (Mock::start().await, Mock::start().await, Mock::start().await, Key::new("first").await);
    auth.on("GET /jwks", [reply(200).body(json!({"keys": [{"kty": "novel"}, key.jwk]}))]);
    let address = SocketAddr::new(private_address(), 8000);
    let setup = setup.plain("old", &old).service("new", &new).plain("auth", &auth);
    Door {
        dev: setup.argument(format!("--gateway=door={address}")).start().await,
        address,
        old,
        new,
        auth,
        key,
        changes: 0,
    }
}

impl Door {
    fn call(&self, line: &str) -> Call {
        Call::new(self.address, "shop.example", line)
    }

    async fn call_as(&self, subject: &str, line: &str) -> Call {
        self.call(line).header("authorization", &self.key.token(subject).await)
    }

    async fn edit(&mut self, manifests: &str) {
        self.dev.edit(manifests).await;
        self.dev.process.says_again("the gateway's settings have changed", self.changes).await;
        self.changes += 1;
    }
}
