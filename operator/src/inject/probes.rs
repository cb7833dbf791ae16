//! Points a pod's network probes at its sidecar, which runs them against the application itself.

use sagamesh_sidecar::pod::{
    ADMIN_PORT,
    probe::{Kind, Probe},
};
use serde_json::{Value, json};

use super::items;

pub fn reroute<'a>(containers: impl Iterator<Item = &'a mut Value>, skipped: &[u16]) -> Result<Vec<Probe>, String> {
    let mut probes = Vec::new();
    for container in containers {
        for field in ["startupProbe", "readinessProbe", "livenessProbe"] {
            for handler in ["httpGet", "tcpSocket", "grpc"] {
                let action = &container[field][handler];
                // A probe of another host is none of this pod's traffic.
                if action.is_null() || action["host"].as_str().is_some_and(|host| !host.is_empty()) {
                    continue;
                }
                let unknown =
                    || format!("the {field} of container {} names a port that it does not have", container["name"]);
                let probe =
                    Probe { port: port(&action["port"], container).ok_or_else(unknown)?, kind: kind(handler, action) };
                if let Some(spec) = container[field].as_object_mut().filter(|_| !skipped.contains(&probe.port)) {
                    spec.remove(handler);
                    spec.insert(
                        "httpGet".into(),
                        json!({"path": format!("{}{}", Probe::PATH, probes.len()), "port": ADMIN_PORT}),
                    );
                    probes.push(probe);
                    break;
                }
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
