//! What becomes of a request on its way through.

use sagamesh_tests::{
    client::{open, read_until},
    process::{attempt, command, succeed},
};
use tokio::io::AsyncWriteExt;

use super::*;

const PLAIN: &str = "routes: [{backends: [{name: new}]}]";

#[tokio::test]
async fn routes_go_by_host_method_and_header_and_the_backends_policy_applies() {
    let routes = "routes:
- {match: {host: shop.example, method: PUT, pathPrefix: /api, headers: {X-Beta: '1'}}, backends: [{name: new, replacePrefix: /}]}
- {match: {pathPrefix: /api}, backends: [{name: old}]}
- {match: {path: /shut}, backends: [{name: new}]}";
    let sections = "retry: {}, routes: [{name: shut, match: {pathPrefix: /shut}, allow: []}], allow: [{namespace: default, serviceAccount: door-gateway}]";
    let door = door(gateway(routes) + &policy("new", sections)).await;
    door.new.on("PUT /a?b=c", [reply(503), reply(200)]);
    assert_eq!(door.call("PUT /api/a?b=c").header("x-beta", "1").body("text").send().await.status, 200);
    door.call("PUT /api/a").send().await;
    Call::new(door.address, "other.example", "PUT /api/b").header("x-beta", "1").send().await;
    assert_eq!([door.new.lines(), door.old.lines()], [["PUT /a?b=c"; 2], ["PUT /api/a", "PUT /api/b"]]);
    assert_eq!(door.call("GET /apis").send().await.brief(), "404 not-found");
    let shut = door.call("GET /shut").send().await;
    assert_eq!((shut.brief().as_str(), shut.header("content-type")), ("403 forbidden", "application/problem+json"));
    assert!(!shut.text().contains("default/"), "{shut:?}");
}

#[tokio::test]
async fn a_client_cannot_forge_where_it_comes_from_and_a_connection_outlives_a_change() {
    let mut door = door(gateway(PLAIN)).await;
    let request = "GET / HTTP/1.1\r\nHost: shop.example\r\nX-Forwarded-For: 192.0.2.1, 192.0.2.2\r\nX_Forwarded_Host: evil\r\n\
        Forwarded: for=evil\r\nX-Real-IP: evil\r\nX-Forwarded-Proto: https\r\nSagamesh-Saga: evil\r\n\r\n";
    let mut connection = open(door.address, request).await;
    read_until(&mut connection, "\r\n\r\n").await;
    door.edit(&gateway(&format!("trustedHops: 1\n{PLAIN}"))).await;
    connection.write_all(request.as_bytes()).await.unwrap();
    assert!(read_until(&mut connection, "\r\n\r\n").await.starts_with("HTTP/1.1 200"));
    for (seen, expected) in
        door.new.seen().iter().zip([["127.0.0.1", "http", "shop.example"], ["192.0.2.2", "https", "shop.example"]])
    {
        assert_eq!(["for", "proto", "host"].map(|name| &seen.headers[format!("x-forwarded-{name}")]), expected);
        assert!(!format!("{seen:?}").contains("evil"), "{seen:?}");
    }
}

#[tokio::test]
async fn a_client_can_neither_open_a_breaker_with_http2_nor_slip_past_with_an_odd_host_or_upgrade() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let manifests = gateway("routes: [{match: {path: /h1}, backends: [{name: h1}]}, {backends: [{name: new}]}]");
    let door = door_with(
        dev(manifests + &policy("h1", "breaker: {consecutiveFailures: 1}")).at("h1", listener.local_addr().unwrap()),
    )
    .await;
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            read_until(&mut stream, "\r\n\r\n").await;
            drop(stream.write_all(b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n").await);
        }
    });
    let curl = async |arguments: &[&str], path: &str| {
        succeed(
            command("curl")
                .args(["-si", "--http2-prior-knowledge", &format!("{}{path}", door.address)])
                .args(arguments),
        )
        .await
    };
    assert!(curl(&["-HContent-Type: application/grpc", "-dm"], "/h1").await.contains("upstream-failed"));
    assert_eq!(door.call("GET /h1").send().await.status, 204);
    assert!(curl(&["--head", "--path-as-is"], "/%zz").await.starts_with("HTTP/2 400"));

    assert_eq!(
        Call::new(door.address, "shop.example:x@admin.example", "GET /").send().await.brief(),
        "400 bad-request"
    );
    door.call("GET /").header("connection", "upgrade").header("upgrade", "websocket, TLS/1.2").send().await;
    assert!(!door.new.seen()[0].headers.contains_key("upgrade"));
}

#[tokio::test]
async fn only_a_listed_origin_is_permitted_and_a_preflight_needs_no_token() {
    let door =
        door(gateway(&format!("{JWT}\ncors: {{origins: ['https://shop.example'], credentials: true}}\n{PLAIN}"))).await;
    door.new.on("GET /", [reply(200).header("access-control-allow-origin", "*")]);
    for (origin, permitted) in [("https://shop.example", "https://shop.example"), ("https://shop.example.org", "")] {
        let preflight = door
            .call("OPTIONS /")
            .header("access-control-request-method", "PUT")
            .header("access-control-request-headers", "authorization");
        for (call, status) in [(preflight, 204), (door.call("GET /"), 401), (door.call_as("u1", "GET /").await, 200)] {
            let response = call.header("origin", origin).send().await;
            assert_eq!(
                (response.status, response.header("access-control-allow-origin"), response.header("vary")),
                (status, permitted, "Origin")
            );
        }
    }
}

#[tokio::test]
async fn tls_is_reloaded_and_carries_http2_to_a_plain_backend_and_grpc_as_it_is() {
    let directory = tempfile::tempdir().unwrap();
    let manifests = async |name: &str| {
        let request =
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN=shop.example -keyout - -out";
        let key = succeed(command("openssl").args(request.split(' ')).arg(directory.path().join(name))).await;
        let data = json!({"tls.key": key, "tls.crt": std::fs::read_to_string(directory.path().join(name)).unwrap()});
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "tls", "labels": {"sagamesh.io/readable": "true"}}, "stringData": data});
        format!("{secret}\n{}", gateway(&format!("tls: {{secretName: tls}}\n{PLAIN}")))
    };
    let mut door = door(manifests("first").await).await;
    let resolve = format!("shop.example:8000:{}", door.address.ip());
    let curl = async |trusted: &str, arguments: &[&str]| {
        let mut curl = command("curl");
        curl.args(["-sSi", "--resolve", &resolve, "--cacert"]).arg(directory.path().join(trusted));
        attempt(curl.args(arguments).arg("https://shop.example:8000/a"), "").await
    };
    assert!(curl("first", &["-HCookie: a=1", "-HCookie: b=2"]).await.unwrap().starts_with("HTTP/2 200"));
    let seen = &door.new.seen()[0];
    assert_eq!(
        ["host", "cookie", "x-forwarded-proto"].map(|name| &seen.headers[name]),
        ["shop.example:8000", "a=1; b=2", "https"]
    );
    door.new
        .on("POST /a", [reply(200).header("content-type", "application/grpc").body("m").trailer("grpc-status", "0")]);
    assert!(
        curl("first", &["-HContent-Type: application/grpc", "-HTE: trailers", "-dm"])
            .await
            .unwrap()
            .ends_with("grpc-status: 0\r\n")
    );
    assert!(!door.new.seen()[1].headers.contains_key("host"));
    assert_eq!(door.call("GET /a?b").send().await.header("location"), "https://shop.example/a?b");

    door.edit(&manifests("second").await).await;
    assert!(curl("second", &["--http1.1"]).await.is_ok() && curl("first", &[]).await.is_err());
}

#[tokio::test]
async fn a_websocket_passes_both_ways_and_outlives_a_change() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut door =
        door_with(dev(gateway("routes: [{backends: [{name: chat}]}]")).at("chat", listener.local_addr().unwrap()))
            .await;
    let upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
    let mut client = open(door.address, format!("GET / HTTP/1.1\r\nHost: a\r\n{upgrade}")).await;
    let mut server = listener.accept().await.unwrap().0;
    assert!(read_until(&mut server, "\r\n\r\n").await.contains("Upgrade: websocket"));
    server.write_all(format!("HTTP/1.1 101 Switching Protocols\r\n{upgrade}hello").as_bytes()).await.unwrap();
    assert!(read_until(&mut client, "hello").await.starts_with("HTTP/1.1 101"));
    door.edit(&gateway(PLAIN)).await;
    client.write_all(b"still here").await.unwrap();
    assert_eq!(read_until(&mut server, "here").await, "still here");
}
