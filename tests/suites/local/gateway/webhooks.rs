//! Routes that give runs their signals.

use sagamesh_tests::{
    dev::phase,
    process::{command, python, succeed},
    repository,
};

use super::*;

const SECRET: &str = "whsec_c2VjcmV0LXNlY3JldC1zZWNyZXQtMQ==";
const ORDER: &str = "steps:
  - {name: pay, await: {signal: paid}}
  - {name: ship, kind: pivot, action: {url: 'http://new/ship', body: '${steps.pay.signal}'}}";
const SIGNAL: &str = "saga: order, id: '${request.body.order}', name: paid";

fn manifests(secret: &str) -> String {
    let route = |scheme| {
        let verify = format!("verify: {{scheme: {scheme}, secret: {{name: psp, key: webhook}}}}");
        format!(
            "{{match: {{method: POST, path: /{scheme}}}, {verify}, signal: {{{SIGNAL}, when: \"request.body.type == 'paid'\"}}}}"
        )
    };
    let metadata = "{name: psp, labels: {sagamesh.io/readable: 'true'}}";
    gateway(&format!("routes: [{}]", ["stripe", "standard-webhooks", "github"].map(route).join(", ")))
        + &saga("order", ORDER)
        + &format!("---\n{{apiVersion: v1, kind: Secret, metadata: {metadata}, stringData: {{webhook: {secret:?}}}}}\n")
}

/// GitHub has no library for this. Its published vector is in the gateway's own tests.
async fn signed(scheme: &str, secret: &str, age: i32, body: &str) -> String {
    if scheme == "github" {
        let script = r#"printf %s "$1" | openssl dgst -sha256 -hmac "$0" | sed 's/.* /X-Hub-Signature-256: sha256=/'"#;
        return succeed(command("sh").args(["-c", script, secret, body])).await;
    }
    succeed(python().arg(repository().join("tests/suites/local/peers/sign.py")).args([
        scheme,
        secret,
        &age.to_string(),
        body,
    ]))
    .await
}

impl Door {
    async fn post(&self, scheme: &str, headers: &str, body: &str) -> String {
        let headers = headers.lines().filter_map(|line| line.split_once(": "));
        let call = headers.fold(self.call(&format!("POST /{scheme}")), |call, (name, value)| call.header(name, value));
        let response = call.body(body).send().await;
        assert!(!response.text().contains("card"), "the sender is shown the run");
        response.brief()
    }
}

#[tokio::test]
async fn only_a_fresh_signature_with_the_secret_gives_the_signal_and_a_repeat_is_harmless() {
    let door = door(manifests(&format!("whsec_b2xkZXI=\n{SECRET}\n"))).await;
    for (shipped, scheme) in ["stripe", "standard-webhooks", "github"].into_iter().enumerate() {
        let (run, body) = (
            format!("order/a%2F{scheme}"),
            format!(r#"{{ "type": "paid", "order": "a/{scheme}", "sum": 19.10, "by": "é" }}"#),
        );
        let right = signed(scheme, SECRET, 0, &body).await;
        assert_eq!(door.post(scheme, &right, &body).await, "404 not-found");
        door.dev.begin(&run, r#"{"card": 1}"#).await;

        let mut refused = vec![(String::new(), body.clone()), (right.clone(), body.replace("19.10", "19.1"))];
        refused.push((signed(scheme, "whsec_b3RoZXI=", 0, &body).await, body.clone()));
        for age in [400, -400].into_iter().filter(|_| scheme != "github") {
            refused.push((signed(scheme, SECRET, age, &body).await, body.clone()));
        }
        for (headers, body) in refused {
            assert_eq!(door.post(scheme, &headers, &body).await, "401 unauthorized", "{headers}");
        }
        let other = body.replace("paid", "created");
        assert_eq!(door.post(scheme, &signed(scheme, SECRET, 0, &other).await, &other).await, "204");
        assert_eq!((phase(&door.dev.get(&run).await), door.new.count("POST /ship")), ("Running".into(), shipped));

        assert!(door.post(scheme, &right, &body).await.starts_with("202"));
        door.dev.ended(&run).await;
        assert!(door.post(scheme, &right, &body).await.starts_with("202"));
        let sent = door.new.all("POST /ship");
        assert!(sent.len() == shipped + 1 && sent[shipped].body.contains("19.10"));
    }
}

#[tokio::test]
async fn without_its_secret_a_route_takes_nothing() {
    let (door, body) = (door(manifests("")).await, r#"{"type": "paid", "order": "1"}"#);
    door.dev.begin("order/1", "{}").await;
    assert!(door.post("stripe", &signed("stripe", "", 0, body).await, body).await.starts_with("503"));
}

#[tokio::test]
async fn a_token_may_stand_in_for_a_signature() {
    let route = format!(
        "{{match: {{method: POST, path: /pay}}, signal: {{{SIGNAL}, body: '${{jwt.sub}}', when: \"jwt.sub == 'cashier'\"}}}}"
    );
    let door = door(gateway(&format!("{JWT}\nroutes: [{route}]")) + &saga("order", ORDER)).await;
    door.dev.begin("order/1", "{}").await;
    let body = r#"{"order": "1"}"#;
    assert_eq!(door.call("POST /pay").body(body).send().await.status, 401);
    assert_eq!(door.call_as("customer", "POST /pay").await.body(body).send().await.status, 403);
    assert_eq!(door.call_as("cashier", "POST /pay").await.body(body).send().await.status, 202);
    door.dev.ended("order/1").await;
    assert_eq!(door.new.all("POST /ship")[0].body, r#""cashier""#);
}
