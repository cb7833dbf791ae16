//! The token of the chart's trial NATS server. A chart that made it up would render differently each time.

use anyhow::Context;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{Api, api::PostParams};

/// The URL with the Secret's token in it.
pub async fn with_token(url: &str, secrets: &Api<Secret>, name: &str) -> anyhow::Result<String> {
    loop {
        let mut secret = secrets.get(name).await.with_context(|| format!("cannot read the Secret {name}"))?;
        let data = secret.data.get_or_insert_default();
        if let Some(token) = data.get("token") {
            return Ok(url.replacen("://", &format!("://{}@", str::from_utf8(&token.0)?), 1));
        }
        // NATS would read a leading digit as the start of a number.
        data.insert("token".into(), ByteString(format!("t{}", uuid::Uuid::new_v4().simple()).into()));
        match secrets.replace(name, &PostParams::default(), &secret).await {
            // Another replica was first.
            Err(kube::Error::Api(status)) if status.code == 409 => {}
            replaced => drop(replaced.with_context(|| format!("cannot write the Secret {name}"))?),
        }
    }
}
