//! Points a pod's network probes and hooks at its sidecar, which runs them against the application itself.

use sagamesh_sidecar::pod::{
    ADMIN_PORT,
    probe::{Kind, Probe},
};
use serde_json::{Value, json};

use super::items;

const PLACES: [&str; 5] =
    ["/startupProbe", "/readinessProbe", "/livenessProbe", "/lifecycle/postStart", "/lifecycle/preStop"];

/// A hook, unlike a probe, changes something. Its path ends in `nonce`, which only readers of the pod's spec know.
pub fn reroute<'a>(
    containers: impl Iterator<Item = &'a mut Value>,
    skipped: &[u16],
    nonce: &str,
) -> Result<Vec<Probe>, String> {
    let mut probes = Vec::new();
    for container in containers {
        for (place, handler) in
            PLACES.into_iter().flat_map(|place| ["tcpSocket", "grpc", "httpGet"].map(|handler| (place, handler)))
        {
            // A probe of another host is none of this pod's traffic.
            let is_local =
                |action: &&Value| action["host"].as_str().is_none_or(str::is_empty) && action["port"] != ADMIN_PORT;
            let Some(action) = container.pointer(&format!("{place}/{handler}")).filter(is_local) else { continue };
            let unknown =
                || format!("the {} of container {} names a port that it does not have", &place[1..], container["name"]);
            let path = match place.starts_with("/lifecycle") {
                true => format!("/hooks/{}/{nonce}", probes.len()),
                false => format!("/probes/{}", probes.len()),
            };
            let probe = Probe {
                path,
                port: port(&action["port"], container).ok_or_else(unknown)?,
                kind: kind(handler, action),
            };
            if let Some(spec) =
                container.pointer_mut(place).and_then(Value::as_object_mut).filter(|_| !skipped.contains(&probe.port))
            {
                spec.remove(handler);
                spec.insert("httpGet".into(), json!({"path": probe.path, "port": ADMIN_PORT}));
                probes.push(probe);
            }
        }
    }
    Ok(probes)
}

fn port(port: &Value, container: &Value) -> Option<u16> {
    let named =
        || items(&container["ports"]).iter().find(|declared| declared["name"] == *port)?["containerPort"].as_u64();
    port.as_u64().or_else(named)?.try_into().ok()
}

fn kind(handler: &str, action: &Value) -> Kind {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    match handler {
        "httpGet" => Kind::Http {
            path: text(&action["path"]),
            headers: items(&action["httpHeaders"])
                .iter()
                .map(|header| (text(&header["name"]), text(&header["value"])))
                .collect(),
            tls: action["scheme"] == "HTTPS",
        },
        "grpc" => Kind::Grpc { service: text(&action["service"]) },
        _ => Kind::Tcp,
    }
}
