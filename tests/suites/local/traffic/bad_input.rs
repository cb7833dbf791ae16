//! Bad clients and bad services are refused, and other traffic goes on.

use sagamesh_net::{drain::Drain, listener::Listener};
use tokio::net::TcpSocket;

use super::*;

#[tokio::test]
async fn malformed_ambiguous_and_oversized_requests_reach_no_service() {
    let (dev, svc) = mocked("").await;
    let many: String = (0..1001).map(|number| format!("x-{number}: 1\r\n")).collect();
    for (fields, body, status) in [
        (
            "Content-Length: 4\r\nTransfer-Encoding: chunked\r\n",
            "0\r\n\r\nGET /smuggled HTTP/1.1\r\nHost: svc\r\n\r\n",
            400,
        ),
        ("Transfer-Encoding: chunked\r\ncontent-LENGTH: 4\r\n", "0\r\n\r\n", 400),
        ("Content-Length: 1\r\nContent-Length: 2\r\n", "ab", 400),
        ("Content-Length: +1\r\n", "a", 400),
        ("Content-Length : 1\r\n", "a", 400),
        ("Transfer-Encoding: chunked, gzip\r\n", "", 400),
        ("Transfer-Encoding: chunked\r\n", "zz\r\n", 400),
        ("X-Folded: a\r\n b\r\n", "", 400),
        ("X-Nul: a\0b\r\n", "", 400),
        ("Host: second\r\nConnection: close\r\n", "", 400),
        (&format!("X-Big: {}\r\n", "x".repeat(129 << 10)), "", 431),
        (&many, "", 431),
    ] {
        let response =
            read_rest(&mut open(dev.proxy, format!("POST / HTTP/1.1\r\nHost: svc\r\n{fields}\r\n{body}")).await).await;
        assert!(
            response.starts_with(&format!("HTTP/1.1 {status}")) && response.matches("HTTP/1.1 4").count() == 1,
            "{fields:.60}: {response}"
        );
    }
    assert_eq!((brief(&dev, "GET /good").await.as_str(), svc.lines()), ("200", vec!["GET /good".into()]));
}

#[tokio::test]
async fn a_response_that_is_malformed_or_cut_short_is_never_passed_off_as_whole() {
    let (dev, listener) = by_hand("").await;
    for (response, is_refused) in [
        ("SSH-2.0-server\r\n\r\n", true),
        ("HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab", true),
        (&format!("HTTP/1.1 200 OK\r\nX-Big: {}\r\n\r\n", "x".repeat(129 << 10)), true),
        ("HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\nhalf", false),
        ("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n", false),
    ] {
        let serve = async { drop(accept(&listener).await.0.write_all(response.as_bytes()).await) };
        let (result, ()) = tokio::join!(dev.call("svc", "POST /").try_send(), serve);
        assert!(
            result.as_ref().map_or(!is_refused, |response| response.brief() == "502 upstream-failed"),
            "{response:.60}: {result:?}"
        );
    }
}

#[tokio::test]
async fn a_head_that_trickles_gets_408_while_an_idle_connection_stays_open() {
    let (dev, _svc) = mocked("").await;
    let request = "GET / HTTP/1.1\r\nHost: svc\r\n\r\n";
    let mut idle = open(dev.proxy, request).await;
    read_head(&mut idle).await;
    let (mut first, mut second) = (open(dev.proxy, "GET / HTTP/1.1\r\nHo").await, open(dev.proxy, request).await);
    read_head(&mut second).await;
    write(&mut second, "GET / HT").await;
    assert_eq!(brief(&dev, "GET /").await, "200");
    for slow in [&mut first, &mut second] {
        assert!(read_rest(slow).await.starts_with("HTTP/1.1 408"));
    }
    write(&mut idle, request).await;
    assert!(read_head(&mut idle).await.starts_with("HTTP/1.1 200"));
}

#[tokio::test]
async fn keyed_bodies_that_stall_spend_a_bounded_budget_and_other_calls_go_on() {
    let (dev, svc) = mocked("idempotency: {}").await;
    let mut stalled = Vec::new();
    for number in 0..18 {
        let head =
            format!("POST / HTTP/1.1\r\nHost: svc\r\nIdempotency-Key: {number}\r\nContent-Length: {}\r\n\r\n", 4 << 20);
        stalled.push(open(dev.proxy, head + &"x".repeat((4 << 20) - 1)).await);
    }
    until("one is refused", async || {
        dev.metric(r#"sagamesh_errors_total{code="overloaded",destination="default/svc",direction="inbound""#).await
            > 0.0
    })
    .await;
    assert_eq!((brief(&dev, "GET /").await.as_str(), svc.lines()), ("200", vec!["GET /".into()]));
    drop(stalled);
    until("there is room again", async || {
        dev.call("svc", "POST /")
            .key("k")
            .body("x".repeat(4 << 20))
            .try_send()
            .await
            .is_ok_and(|response| response.status == 200)
    })
    .await;
}

#[tokio::test]
async fn one_source_cannot_take_every_connection() {
    let listener = Listener::bind("127.0.0.1:0".parse().unwrap()).unwrap().limit(4);
    let address = listener.address().unwrap();
    listener.spawn(&Drain::default(), async |mut stream, _| {
        write(&mut stream, "welcome").await;
        read_rest(&mut stream).await;
    });
    let connect = async |source: u8| {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, source], 0).into()).unwrap();
        let mut stream = socket.connect(address).await.ok()?;
        (read_until(&mut stream, "welcome").await == "welcome").then_some(stream)
    };
    let mut held = Vec::new();
    for (source, is_admitted) in [(2, true), (2, true), (2, false), (3, true), (4, true), (5, false)] {
        let stream = connect(source).await;
        assert_eq!(stream.is_some(), is_admitted, "connection {} from source {source}", held.len());
        held.push(stream);
    }
    held.clear();
    until("there is room again", async || connect(2).await.is_some()).await;
}
