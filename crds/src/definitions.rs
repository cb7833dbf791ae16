//! The CustomResourceDefinitions, as the chart ships them.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use crate::{
    circuit_policy::CircuitPolicy,
    events::{Outbox, Subscription, Topic},
    gateway::ApiGateway,
    saga::Saga,
    saga_run::SagaRun,
    sign_in::SignIn,
};

/// Each with its plural name.
pub fn all() -> [(String, Value); 8] {
    [
        Saga::crd(),
        SagaRun::crd(),
        CircuitPolicy::crd(),
        Outbox::crd(),
        Subscription::crd(),
        Topic::crd(),
        ApiGateway::crd(),
        SignIn::crd(),
    ]
    .map(|crd| {
        let mut definition = json!(crd);
        definition["metadata"]["annotations"] = json!({"helm.sh/resource-policy": "keep"});
        let version = &mut definition["spec"]["versions"][0];
        if let Value::Array(columns) = &mut version["additionalPrinterColumns"] {
            if !["SagaRun", "SignIn"].contains(&crd.spec.names.kind.as_str()) {
                let path = |field| format!(".status.conditions[?(@.type==\"Ready\")].{field}");
                let ready = |name, field| json!({"name": name, "type": "string", "jsonPath": path(field)});
                columns.extend([ready("Ready", "status"), ready("Reason", "reason")]);
            }
            columns.push(json!({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}));
        }
        tidy(&mut version["schema"]["openAPIV3Schema"]);
        (crd.spec.names.plural, definition)
    })
}

/// Fits a generated schema to the API server.
fn tidy(schema: &mut Value) {
    let Value::Object(fields) = schema else { return };
    // Unknown fields are the API server's own business, and it knows no unsigned formats.
    fields.retain(|name, value| match name.as_str() {
        "additionalProperties" => *value != false,
        "format" => !value.as_str().is_some_and(|format| format.starts_with("uint")),
        _ => true,
    });
    if let Some(Value::String(text)) = fields.get_mut("description") {
        *text = text.replace('\n', " ");
    }
    // Defaults are applied by the operator and only described here, so that a stored resource stays as it was written.
    if let Some(default) =
        fields.remove("default").filter(|value| !value.is_null() && !value.is_object() && *value != json!([]))
        && let Some(Value::String(text)) = fields.get_mut("description")
    {
        text.push_str(&format!(" Default {}.", default.as_str().map_or_else(|| default.to_string(), String::from)));
    }
    for (name, value) in fields {
        match (name.as_str(), value) {
            ("properties", Value::Object(properties)) => properties.values_mut().for_each(tidy),
            ("items" | "additionalProperties", inner) => tidy(inner),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_charts_copies_are_current() {
        for (plural, definition) in super::all() {
            let path = format!("{}/../charts/sagamesh/templates/crd-{plural}.yaml", env!("CARGO_MANIFEST_DIR"));
            let yaml = serde_saphyr::to_string(&definition).unwrap();
            let generated = format!("# Generated from crds/src by: UPDATE=1 cargo test -p sagamesh-crds\n{yaml}");
            if std::env::var_os("UPDATE").is_some() {
                std::fs::write(&path, &generated).unwrap();
            }
            assert!(
                std::fs::read_to_string(&path).unwrap() == generated,
                "{path} is stale; run this test with UPDATE=1"
            );
        }
    }
}
