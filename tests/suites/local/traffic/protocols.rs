//! What must pass through unharmed.

use bytes::Bytes;
use http::{HeaderMap, Request};
use http_body_util::{BodyExt, Full};
use hyper_util::rt::{TokioExecutor, TokioIo};

use super::*;

const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n";
const EVERYTHING: &str = "timeout: 100s, retry: {}, breaker: {}, bulkhead: {}, idempotency: {}";

#[tokio::test]
async fn the_case_of_header_names_is_kept_and_what_is_for_one_hop_is_not() {
    let (dev, listener) = by_hand("").await;
    let request = "GET http://svc/a?b HTTP/1.1\r\nHost: other\r\nX-API-Key: 1\r\nConnection: \
        x-hop\r\nX-Hop: 1\r\nKeep-Alive: 5\r\n\r\n";
    let mut client = open(dev.proxy, request).await;
    let (mut server, head) = accept(&listener).await;
    let mut lines: Vec<_> = head.trim().split("\r\n").collect();
    lines.sort();
    assert_eq!(lines, ["GET /a?b HTTP/1.1", "Host: svc", "Via: 1.1 sagamesh", "X-API-Key: 1"]);
    write(&mut server, "HTTP/1.1 200 Fine\r\nETag: 1\r\nx-lower: 1\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")
        .await;
    let head = read_head(&mut client).await;
    assert!(
        ["200 Fine", "ETag: 1", "x-lower: 1"].iter().all(|part| head.contains(part)) && !head.contains("close"),
        "{head}"
    );
}

#[tokio::test]
async fn sixty_kibibytes_of_headers_and_three_hundred_of_them_pass_both_ways() {
    let (dev, listener) = by_hand("").await;
    let fields: String = (0..300).map(|number| format!("X-{number}: {}\r\n", "v".repeat(200))).collect();
    let mut client = open(dev.proxy, format!("GET / HTTP/1.1\r\nHost: svc\r\n{fields}\r\n")).await;
    let (mut server, head) = accept(&listener).await;
    write(&mut server, &format!("HTTP/1.1 204 No Content\r\n{fields}\r\n")).await;
    assert!(fields.len() > 60 << 10 && head.contains(&fields) && read_head(&mut client).await.contains(&fields));
}

#[tokio::test]
async fn a_connection_that_dies_as_it_is_reused_fails_only_what_is_unsafe_to_resend() {
    let (dev, listener) = by_hand("").await;
    for (method, outcome) in [("PUT", "200"), ("POST", "502 upstream-failed")] {
        let serve = async {
            loop {
                // Answers a connection's first request, and closes it on its second.
                let (mut server, _) = accept(&listener).await;
                tokio::spawn(async move {
                    write(&mut server, OK).await;
                    read_head(&mut server).await;
                });
            }
        };
        let call = async {
            let mut outcomes = Vec::new();
            for _ in 0..20 {
                brief(&dev, "GET /").await;
                outcomes
                    .push(dev.call("svc", &format!("{method} /")).header("Content-Length", "0").send().await.brief());
            }
            outcomes
        };
        let outcomes = tokio::select! { outcomes = call => outcomes, () = serve => unreachable!() };
        assert_eq!(outcomes.iter().max().unwrap(), outcome);
    }
}

#[tokio::test]
async fn the_pool_closes_an_idle_connection_itself() {
    let (dev, listener) = by_hand("").await;
    let _client = open(dev.proxy, "GET / HTTP/1.1\r\nHost: svc\r\n\r\n").await;
    let (mut server, _) = accept(&listener).await;
    write(&mut server, OK).await;
    assert_eq!(read_rest(&mut server).await, "");
}

#[tokio::test(flavor = "multi_thread")]
async fn half_a_gibibyte_streams_up_in_constant_memory() {
    let (dev, listener) = by_hand(EVERYTHING).await;
    let before = dev.process.peak_memory();
    let mut client =
        open(dev.proxy, "PUT / HTTP/1.1\r\nHost: svc\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nfirst\r\n").await;
    let (mut server, _) = accept(&listener).await;
    read_until(&mut server, "first").await;
    let sending = tokio::spawn(async move {
        let chunk = format!("100000\r\n{}\r\n", "x".repeat(1 << 20));
        for _ in 0..500 {
            write(&mut client, &chunk).await;
        }
        write(&mut client, "0\r\n\r\n").await;
        read_head(&mut client).await
    });
    tokio::io::copy(&mut (&mut server).take(500 << 20), &mut tokio::io::sink()).await.unwrap();
    read_until(&mut server, "x\r\n0\r\n\r\n").await;
    write(&mut server, OK).await;
    assert!(sending.await.unwrap().starts_with("HTTP/1.1 200"));
    assert!(dev.process.peak_memory() - before < 50 << 10, "it grew by {} KiB", dev.process.peak_memory() - before);
}

#[tokio::test]
async fn each_event_of_an_endless_stream_arrives_before_the_next_is_sent() {
    let (dev, listener) = by_hand(&format!("{EVERYTHING}, fallback: {{lastGood: {{}}}}")).await;
    for start in ["GET / HTTP/1.1", "POST / HTTP/1.1\r\nIdempotency-Key: k"] {
        let mut client = open(dev.proxy, format!("{start}\r\nHost: svc\r\n\r\n")).await;
        let (mut server, _) = accept(&listener).await;
        write(&mut server, "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n").await;
        read_head(&mut client).await;
        for number in 0..50 {
            let event = format!("data: {number}\n\n");
            write(&mut server, &event).await;
            assert!(read_until(&mut client, &event).await.ends_with(&event));
        }
        drop(client);
        assert_eq!(read_rest(&mut server).await, "", "the service learns that its caller has gone");
    }
}

#[tokio::test]
async fn an_upgrade_has_no_framing_and_carries_bytes_both_ways_past_a_half_close() {
    let (dev, listener) = by_hand(EVERYTHING).await;
    let mut client = open(
        dev.proxy,
        "GET /ws HTTP/1.1\r\nHost: svc\r\nConnection: keep-alive, Upgrade\r\nUpgrade: websocket\r\n\r\nearly",
    )
    .await;
    let (mut server, head) = accept(&listener).await;
    assert!(head.contains("Upgrade: websocket") && head.contains("Connection: Upgrade"), "{head}");
    write(&mut server, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nhello")
        .await;
    let head = read_head(&mut client).await.to_lowercase();
    assert!(
        head.starts_with("http/1.1 101") && !head.contains("content-length") && !head.contains("transfer-encoding"),
        "{head}"
    );

    client.shutdown().await.unwrap();
    assert_eq!(read_rest(&mut server).await, "early");
    write(&mut server, " and goodbye").await;
    drop(server);
    assert_eq!(read_rest(&mut client).await, "hello and goodbye");
}

#[tokio::test]
async fn an_offer_of_h2c_is_passed_over_so_that_the_key_still_holds() {
    let (dev, svc) = mocked("idempotency: {}").await;
    for expected in ["200", "200 replayed"] {
        let call = dev
            .call("svc", "POST /")
            .key("k")
            .header("connection", "Upgrade, HTTP2-Settings")
            .header("upgrade", "h2c")
            .header("http2-settings", "");
        assert_eq!(call.send().await.brief(), expected);
    }
    assert!(!svc.seen()[0].headers.contains_key("upgrade"));
}

#[tokio::test]
async fn interim_responses_are_the_services_own() {
    let (dev, listener) = by_hand("").await;
    let request = "PUT / HTTP/1.1\r\nHost: svc\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n";
    let mut client = open(dev.proxy, request).await;
    let (mut server, _) = accept(&listener).await;
    write(&mut server, "HTTP/1.1 100 Continue\r\n\r\n").await;
    assert!(read_head(&mut client).await.starts_with("HTTP/1.1 100"));
    write(&mut client, "body").await;
    read_until(&mut server, "body").await;
    write(&mut server, "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n").await;
    assert_eq!(read_head(&mut client).await, "HTTP/1.1 103 Early Hints\r\nlink: </a>\r\n\r\n");
    write(&mut server, &format!("HTTP/1.1 102 Processing\r\n\r\n{OK}")).await;
    assert!(
        read_head(&mut client).await.starts_with("HTTP/1.1 102")
            && read_head(&mut client).await.starts_with("HTTP/1.1 200")
    );
}

#[tokio::test]
async fn max_forwards_counts_the_mesh_as_one_hop() {
    let (dev, svc) = mocked("").await;
    for (limit, status) in [("0", 204), ("1", 200)] {
        assert_eq!(dev.call("svc", "OPTIONS /").header("max-forwards", limit).send().await.status, status);
    }
    assert_eq!(svc.seen().iter().map(|seen| &seen.headers["max-forwards"]).collect::<Vec<_>>(), ["0"]);
}

/// The head's fields and the trailers, as one map.
async fn grpc(dev: &Dev, path: &str, key: Option<&str>) -> HeaderMap {
    let builder = hyper::client::conn::http2::Builder::new(TokioExecutor::new()).max_header_list_size(1 << 20).clone();
    let (mut sender, connection) =
        builder.handshake(TokioIo::new(TcpStream::connect(dev.proxy).await.unwrap())).await.unwrap();
    tokio::spawn(connection);
    let request =
        Request::post(format!("http://svc{path}")).header("content-type", "application/grpc").header("te", "trailers");
    let request = key.into_iter().fold(request, |request, key| request.header("idempotency-key", key));
    let (mut head, body) =
        sender.send_request(request.body(Full::new(Bytes::from_static(&[0; 5]))).unwrap()).await.unwrap().into_parts();
    head.headers.extend(body.collect().await.unwrap().trailers().cloned().unwrap_or_default());
    head.headers
}

fn grpc_reply() -> sagamesh_tests::mock::Reply {
    reply(200).header("content-type", "application/grpc")
}

#[tokio::test]
async fn twelve_kibibytes_of_trailers_pass_and_are_replayed() {
    let (dev, svc) = mocked(EVERYTHING).await;
    let details = "d".repeat(12 << 10);
    svc.on("POST /s/m", [grpc_reply().body("message").trailer("grpc-status", "0").trailer("details", &details)]);
    for key in [None, Some("k"), Some("k")] {
        assert_eq!(grpc(&dev, "/s/m", key).await["details"], details);
    }
    assert_eq!(svc.count("POST /s/m"), 2);
}

#[tokio::test]
async fn unavailable_is_retried_on_an_idempotent_route_and_counted_by_the_breaker() {
    for unavailable in [grpc_reply().header("grpc-status", "14"), grpc_reply().trailer("grpc-status", "14")] {
        let routes = "routes: [{name: read, match: {pathPrefix: /s/read}, idempotent: true}]";
        let (dev, svc) =
            mocked(&format!("retry: {{}}, breaker: {{consecutiveFailures: 3, openFor: 1h}}, {routes}")).await;
        svc.on("POST /s/read", [unavailable.clone(), grpc_reply().body("message").trailer("grpc-status", "0")])
            .on("POST /s/write", [unavailable]);
        assert_eq!(grpc(&dev, "/s/read", None).await["grpc-status"], "0");
        for _ in 0..3 {
            assert_eq!(grpc(&dev, "/s/write", None).await["grpc-status"], "14");
        }
        until("the breaker is open", async || dev.metric("sagamesh_open_breakers").await == 1.0).await;
        let refused = grpc(&dev, "/s/write", None).await;
        assert_eq!([&refused["grpc-status"], &refused["sagamesh-error"]], ["14", "circuit-open"]);
        assert_eq!([svc.count("POST /s/read"), svc.count("POST /s/write")], [2, 3]);
    }
}
