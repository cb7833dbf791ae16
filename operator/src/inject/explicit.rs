//! Explicit mode: the application is told of a proxy, in each way that common runtimes look for one.

use sagamesh_sidecar::pod::PROXY_PORT;
use serde_json::{Value, json};

use super::list;

pub fn tell_of_proxy(container: &mut Value) -> Result<(), String> {
    let container_name = container["name"].clone();
    let env = list(&mut container["env"]);
    let (proxy, local) = (format!("http://127.0.0.1:{PROXY_PORT}"), "localhost,127.0.0.1,::1");
    // Not JAVA_TOOL_OPTIONS: images often set that one, and a value here would replace theirs unseen.
    let java = format!("-Dhttp.proxyHost=127.0.0.1 -Dhttp.proxyPort={PROXY_PORT}");
    // Each with what joins it to a value that the container already has, if the two can be joined.
    let settings = [
        ("http_proxy", proxy.as_str(), None),
        ("HTTP_PROXY", &proxy, None),
        ("no_proxy", local, Some(',')),
        ("NO_PROXY", local, Some(',')),
        ("_JAVA_OPTIONS", &java, Some(' ')),
        ("NODE_USE_ENV_PROXY", "1", None),
    ];
    for (name, value, joint) in settings {
        let Some(existing) = env.iter_mut().find(|variable| variable["name"] == name) else {
            env.push(json!({"name": name, "value": value}));
            continue;
        };
        match (existing["value"].as_str(), joint) {
            (Some(theirs), _) if theirs == value => {}
            (Some(theirs), Some(joint)) => existing["value"] = json!(format!("{theirs}{joint}{value}")),
            _ => {
                return Err(format!(
                    "container {container_name} sets {name}, which explicit mode needs; remove it, or use redirect mode"
                ));
            }
        }
    }
    Ok(())
}
