//! Who gets in.

use sagamesh_tests::issuer::encode;

use super::*;

fn guarded(further: &str) -> String {
    gateway(&format!(
        "{JWT}\n{further}\nroutes:\n- {{match: {{pathPrefix: /admin}}, backends: [{{name: old}}]}}\n- {{public: true, backends: [{{name: old}}]}}"
    ))
}

#[tokio::test]
async fn only_a_good_token_passes_and_only_it_fills_the_claim_headers() {
    let door = door(guarded("")).await;
    let sign = async |changes| door.key.sign(&claims("u1", changes)).await;
    let (good, forger, now) = (claims("u1", json!({})), Key::new("first").await, sagamesh_wire::time::now() / 1000);
    let unsigned = |alg| format!("Bearer {}.{}.", encode(&json!({"alg": alg, "kid": "first"})), encode(&good));
    let signature = sign(json!({})).await.rsplit('.').next().unwrap().to_owned();
    for (token, words) in [
        (sign(json!({"exp": now - 10})).await, "has expired"),
        (sign(json!({"exp": null})).await, "has no exp"),
        (sign(json!({"nbf": now + 600})).await, "not valid yet"),
        (sign(json!({"aud": ["other"]})).await, "another audience"),
        (sign(json!({"aud": null})).await, "has no aud"),
        (sign(json!({"iss": "https://id.example.org"})).await, "another issuer"),
        (sign(json!({"sub": ""})).await, "has no sub"),
        (forger.sign(&good).await, "not signed by a key"),
        (unsigned("RS256"), "not signed by a key"),
        (unsigned("RS256") + &signature, "not signed by a key"),
        (unsigned("none"), "not a signed JWT"),
        (unsigned("HS256") + "AAAA", "algorithm is not allowed"),
        ("Basic dTE6".into(), "Bearer TOKEN"),
    ] {
        let response = door.call("GET /admin").header("authorization", &token).send().await;
        assert_eq!(
            (response.brief().as_str(), response.header("www-authenticate")),
            ("401 unauthorized", "Bearer"),
            "{words}"
        );
        assert!(response.text().contains(words), "{words}: {response:?}");
    }
    let twice = door.call_as("u1", "GET /admin").await.header("authorization", &unsigned("none"));
    assert_eq!((twice.send().await.status, door.old.lines().len()), (401, 0));

    let token = sign(json!({"aud": ["other", "shop"], "sub": "u\r\nX: 1", "roles": ["cook"]})).await;
    for line in ["GET /admin", "GET /open"] {
        door.call(line).header("authorization", &token).header("x-user", "root").header("x_roles", "root").send().await;
    }
    let [guarded, open] = &door.old.seen()[..] else { panic!() };
    assert_eq!([&guarded.headers["x-user"], &guarded.headers["x-roles"]], ["u%0D%0AX: 1", r#"["cook"]"#]);
    assert!(![guarded, open].iter().any(|seen| format!("{:?}", seen.headers).contains("root")));
}

#[tokio::test]
async fn no_spelling_of_a_path_reaches_a_protected_route_without_a_token() {
    let door = door(guarded("")).await;
    for path in [
        "/admin",
        "//admin",
        "/./admin/",
        "/x/../admin",
        "/x/%2e%2E/admin",
        "/%61dmin",
        "/%2561dmin",
        "/ADMIN",
        "/admin;v=1/users",
        "/x/..;/admin",
        "/x\\..\\admin",
        "/admin%2fusers",
        "/x/..%2fadmin",
        "/admin.",
        "/admin%20",
        "/admin%00",
        "/admin%3f",
        "http://shop.example/admin",
        "/admin?/../x",
    ] {
        let status = door.call(&format!("GET {path}")).send().await.status;
        assert!([400, 401].contains(&status), "{path}: {status}");
    }
    door.call("GET /admin/../Open/./a%2fb?x=/../%2f").header("x-original-url", "/admin").send().await;
    assert_eq!(door.old.lines(), ["GET /Open/a%2Fb?x=/../%2f"]);
    assert!(!door.old.seen()[0].headers.contains_key("x-original-url"));
}

#[tokio::test]
async fn known_keys_outlast_an_outage_and_an_edit_and_a_new_key_is_fetched_when_it_is_first_used() {
    let (mut door, next) = (door(guarded("")).await, Key::new("next").await);
    let status = async |door: &Door, key: &Key| {
        door.call("GET /admin").header("authorization", &key.token("u1").await).send().await.status
    };
    assert_eq!(status(&door, &door.key).await, 200);
    for failure in [hang_up(), reply(500), reply(200).body(r#"{"keys": []}"#), silence()] {
        door.auth.on("GET /jwks", [failure]);
        let fetches = door.auth.count("GET /jwks");
        assert_eq!([status(&door, &next).await, status(&door, &door.key).await], [401, 200]);
        door.auth.gets("GET /jwks", fetches + 1).await;
    }
    door.edit(&guarded("replicas: 3")).await;
    assert_eq!(status(&door, &door.key).await, 200);
    door.auth.on("GET /jwks", [reply(200).body(json!({"keys": [next.jwk]}))]);
    until("the new key is good", async || status(&door, &next).await == 200).await;
    assert_eq!(status(&door, &door.key).await, 401);
}

#[tokio::test]
async fn each_subject_has_its_own_rate_and_those_without_a_token_share_their_addresss() {
    let mut door = door(guarded("rateLimit: {requests: 2, per: 1h, key: '${jwt.sub}'}")).await;
    let mut statuses = Vec::new();
    for subject in ["u1", "u1", "u1", "u2"] {
        statuses.push(door.call_as(subject, "GET /admin").await.send().await.status);
    }
    for (line, forged) in [("GET /admin", "192.0.2.1"), ("GET /open", "192.0.2.2"), ("GET /open", "192.0.2.3")] {
        statuses.push(door.call(line).header("x-forwarded-for", forged).send().await.status);
    }
    assert_eq!(statuses, [200, 200, 429, 200, 401, 200, 429]);
    door.edit(&guarded("replicas: 3\nrateLimit: {requests: 2, per: 1h, key: '${jwt.sub}'}")).await;
    let refusal = door.call_as("u1", "GET /admin").await.send().await;
    assert_eq!(refusal.brief(), "429 rate-limited");
    assert!((1..=1800).contains(&refusal.header("retry-after").parse::<u32>().unwrap()));
}
