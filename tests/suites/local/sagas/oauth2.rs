//! Tokens by client credentials.

use super::*;

fn token(value: &str, seconds: u32) -> Reply {
    reply(200).body(json!({"access_token": value, "token_type": "bearer", "expires_in": seconds}))
}

async fn with_oauth2(settings: &str) -> (Dev, Mock) {
    let action = format!(
        "retry: {{attempts: 1}}, timeout: 5s, oauth2: {{tokenUrl: 'http://svc/token', secret: psp, {settings}}}"
    );
    let secret = readable_secret("psp", "client_id: 'the shop', client_secret: \"hush:hush+hush\\n\"");
    let (setup, svc) = setup(
        manifest("", &[step("a", &action, "")])
            + &secret
            + &sagamesh_tests::dev::policy("svc", "idempotency: {keys: required}"),
        true,
    )
    .await;
    (setup.start().await, svc)
}

fn bearers(svc: &Mock) -> Vec<String> {
    svc.all("POST /a").iter().map(|seen| seen.headers["authorization"].to_str().unwrap().into()).collect()
}

#[tokio::test]
async fn a_token_is_shared_renewed_when_it_is_refused_or_expires_and_never_stored() {
    let (dev, svc) = with_oauth2("scopes: [pay, refund]").await;
    svc.on("POST /token", [token("first-t0ken", 3600), token("second-t0ken", 0), token("third-t0ken", 3600)]);
    svc.on("POST /a", [reply(200).body("thanks, first-t0ken")]);
    let names = ["s/1", "s/2", "s/3"];
    futures::future::join_all(names.map(|name| dev.run(name, "{}"))).await;
    let asked = svc.all("POST /token");
    // "the+shop:hush%3Ahush%2Bhush"
    assert_eq!(asked[0].headers["authorization"], "Basic dGhlK3Nob3A6aHVzaCUzQWh1c2glMkJodXNo");
    assert_eq!((asked.len(), asked[0].body.as_str()), (1, "grant_type=client_credentials&scope=pay+refund"));

    svc.on("POST /a", [reply(401).body("first-t0ken is revoked"), reply(200)]);
    for name in ["s/4", "s/5"] {
        assert_eq!(phase(&dev.run(name, "{}").await), "Completed");
    }
    assert_eq!(bearers(&svc)[3..], ["Bearer first-t0ken", "Bearer second-t0ken", "Bearer third-t0ken"]);
    let everything = format!("{} {} {}", dev.get("s/1").await, dev.store.contents().await, dev.process.log());
    assert_eq!(dev.store.sql("SELECT key FROM ledger WHERE expires_at IS NOT NULL").await, [""; 0]);
    assert!(everything.contains("thanks, ****") && !everything.contains("t0ken") && !everything.contains("hush"));
}

#[tokio::test]
async fn without_a_token_nothing_is_sent_and_the_reason_quotes_no_secret() {
    let (dev, svc) = with_oauth2("credentialsIn: body, params: {audience: api}").await;
    svc.on("POST /token", [reply(401).body(json!({"error": "invalid_client", "error_description": "hush is wrong"}))]);
    dev.begin("s/1", "{}").await;
    let run = dev.when("s/1", |run| tells(run, "cannot get a token: the issuer answered 401, invalid_client")).await;
    assert!(!run.to_string().contains("hush") && svc.count("POST /a") == 0);
    let body = "grant_type=client_credentials&audience=api&client_id=the+shop&client_secret=hush%3Ahush%2Bhush";
    assert_eq!(svc.all("POST /token")[0].body, body);
}

#[tokio::test]
async fn a_token_that_is_echoed_with_the_usual_escapes_is_not_stored() {
    let (dev, svc) = with_oauth2("").await;
    let echoes = r#"["t0ken\/ab+cd==", "t0ken%2Fab%2Bcd%3D%3D", "t0ken/ab\u002Bcd==", "t0ken/ab+cd\u003d\u003d"]"#;
    svc.on("POST /token", [token("t0ken/ab+cd==", 3600)]).on("POST /a", [reply(400).body(echoes)]);
    let run = dev.run("s/1", "{}").await;
    assert!(run["error"]["body"].is_array() && !run.to_string().contains("t0ken"), "{run}");
}
