//! Paths, proxies and token issuers as they are.

use base64::prelude::*;

use super::*;

#[tokio::test]
async fn an_escaped_slash_and_an_empty_segment_stay_where_no_other_route_could_take_them() {
    let routes = "routes:
- {match: {path: '/projects/{id}/keys'}, backends: [{name: new}]}
- {match: {path: '/projects/{id}', escapedSlashes: true}, backends: [{name: old}]}
- {match: {path: '/users/{id}'}, backends: [{name: old}]}
- {match: {path: '/blobs/{id}/{version}/owner'}, backends: [{name: new}]}
- {match: {pathPrefix: /blobs}, backends: [{name: old}]}
- {match: {pathPrefix: /files}, backends: [{name: old, replacePrefix: /}]}";
    let door = door(gateway(routes)).await;
    for (sent, passed_on) in [
        ("/projects/group%2Fapp", Some("/projects/group%2Fapp")),
        ("/blobs/ab//cd==", Some("/blobs/ab//cd==")),
        ("/blobs/group%2Fapp", Some("/blobs/group%2Fapp")),
        ("/projects/app%2Fkeys", None),
        // A backend that decodes the path before it routes would serve one that the gateway does not offer.
        ("/users/ann%2Fsecrets", None),
        ("/projects/a%2F..%2F..%2Fadmin", None),
        ("/blobs/ab//owner", Some("/blobs/ab/owner")),
        ("//blobs/ab", Some("/blobs/ab")),
        ("/files//host/a", Some("/host/a")),
    ] {
        let (before, status) = (door.old.lines().len(), door.call(&format!("GET {sent}")).send().await.status);
        let expected = (passed_on.map_or(400, |_| 200), passed_on.map(|path| format!("GET {path}")));
        assert_eq!((status, door.old.lines().get(before).cloned()), expected, "{sent}");
    }
}

#[tokio::test]
async fn a_parameter_or_a_header_that_is_given_twice_loses_no_value() {
    let routes = "routes:
- match: {method: GET, path: /one}
  aggregate: {calls: [{name: a, url: 'http://old/${request.query.id}'}], body: '${calls.a.status}'}
- match: {method: GET}
  aggregate: {calls: [{name: a, url: 'http://old/'}], body: ['${request.query}', '${request.headers.accept}']}";
    let door = door(gateway(routes)).await;
    assert_eq!(
        (door.call("GET /one?id=1&id=2").send().await.brief(), door.old.lines()),
        ("400 bad-request".into(), vec![])
    );
    let both = door.call("GET /?id=1&id=2&page=3").header("accept", "a").header("accept", "b").send().await;
    assert_eq!(both.json(), json!([{"id": ["1", "2"], "page": "3"}, "a, b"]));
}

#[tokio::test]
async fn a_backend_is_told_the_prefix_and_the_host_that_a_trusted_proxy_was_asked_for() {
    let spec = "trustedHops: 1
rateLimit: {requests: 1, per: 1h}
routes: [{match: {pathPrefix: /api/v1}, backends: [{name: old, replacePrefix: /}]}]";
    let door = door(gateway(spec)).await;
    let mut statuses = Vec::new();
    for client in ["::ffff:192.0.2.1", "::ffff:192.0.2.2", "192.0.2.1"] {
        let call =
            door.call("GET /api/v1/menus").header("x-forwarded-for", client).header("x-forwarded-prefix", "/evil");
        statuses.push(call.header("x-forwarded-host", "evil, www.example").send().await.status);
    }
    assert_eq!(statuses, [200, 200, 429]);
    let headers = &door.old.all("GET /menus")[0].headers;
    assert_eq!(
        ["prefix", "host", "for"].map(|name| &headers[format!("x-forwarded-{name}")]),
        ["/api/v1", "www.example", "192.0.2.1"]
    );
}

#[tokio::test]
async fn tokens_and_keys_are_taken_as_issuers_write_them() {
    let jwt =
        "jwt: {issuer: 'https://id.example', audiences: [shop], audienceClaim: client_id, jwksUrl: 'http://auth/jwks',
  claimHeaders: {X-Roles: realm_access.roles, X-Plan: 'https://shop.example/account.plan'}}";
    let door = door(gateway(&format!("{jwt}\nroutes: [{{backends: [{{name: old}}]}}]"))).await;
    let key = Key::new("java").await;
    let signed = [vec![0], BASE64_URL_SAFE_NO_PAD.decode(key.jwk["n"].as_str().unwrap()).unwrap()].concat();
    let odd = json!({"kty": "RSA", "kid": "java", "e": "AAEAAQ==", "n": BASE64_STANDARD.encode(signed)});
    door.auth.on(
        "GET /jwks",
        [reply(200).body(json!({"keys": [{"kty": "EC", "crv": "P-521", "x": "AA", "y": "AA"}, odd]}))],
    );
    let call = async |changes| {
        door.call("GET /").header("authorization", &key.sign(&claims("u1", changes)).await).send().await
    };

    let nested = json!({"aud": null, "client_id": "shop", "realm_access": {"roles": ["cook"]}, "https://shop.example/account": {"plan": "gold"}});
    until("the key is known", async || call(nested.clone()).await.status == 200).await;
    assert_eq!(["x-roles", "x-plan"].map(|name| door.old.seen()[0].headers[name].clone()), [r#"["cook"]"#, "gold"]);
    assert!(call(json!({})).await.text().contains("the token has no client_id"));
    assert!(call(json!({"client_id": "other"})).await.text().contains("another audience"));
}

#[tokio::test]
async fn the_manual_names_every_algorithm_that_is_taken_and_no_other() {
    let page = std::fs::read_to_string(sagamesh_tests::repository().join("docs/reference/gateway.md")).unwrap();
    let row = page.lines().find(|line| line.starts_with("| `algorithms`")).unwrap();
    for name in ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA", "HS256"] {
        let jwt = json!({"issuer": "i", "audiences": ["a"], "jwksUrl": "https://id.example/", "algorithms": [name]});
        let spec = json!({"jwt": jwt, "routes": [{"backends": [{"name": "a"}]}]});
        assert_eq!(sagamesh_crds::gateway::Gateway::read(&spec).is_ok(), row.contains(&format!("`{name}`")), "{name}");
    }
}
