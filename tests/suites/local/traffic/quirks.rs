//! What real clients and servers do that the standards do not ask for.

use std::net::SocketAddr;

use sagamesh_tests::{
    client::Call,
    dev::{phase, resource, saga},
    private_address,
    process::{Process, attempt, command},
};
use tempfile::TempDir;

use super::*;

/// Tells the URL that it got, and refuses an upload of over 50 kB.
async fn nginx() -> (Process, SocketAddr, TempDir) {
    let (directory, address) = (tempfile::tempdir().unwrap(), SocketAddr::new(private_address(), 8080));
    let temporary =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path .;")).concat();
    let configuration = format!(
        "daemon off; master_process off; pid pid; error_log stderr; events {{}}
         http {{ access_log off; {temporary} client_max_body_size 50k; lingering_close off;
           server {{ listen {address}; location / {{ return 200 $request_uri; }} }} }}"
    );
    std::fs::write(directory.path().join("conf"), configuration).unwrap();
    let server =
        Process::spawn(command("/usr/sbin/nginx").args(["-e", "stderr", "-c", "conf", "-p"]).arg(directory.path()));
    until("nginx listens", async || TcpStream::connect(address).await.is_ok()).await;
    (server, address, directory)
}

/// The proxy, and a gateway.
async fn entrances(manifests: String, service: SocketAddr) -> (Dev, [SocketAddr; 2]) {
    let (gateway, routes) = (SocketAddr::new(private_address(), 8000), "routes: [{backends: [{name: svc}]}]");
    let setup = dev(manifests + &resource("ApiGateway", "door", routes)).at("svc", service);
    let dev = setup.argument(format!("--gateway=door={gateway}")).start().await;
    let proxy = dev.proxy;
    (dev, [proxy, gateway])
}

#[tokio::test]
async fn a_refusal_in_the_middle_of_an_upload_reaches_a_caller_and_a_step() {
    let (_nginx, address, _directory) = nginx().await;
    let step = "steps: [{name: a, kind: pivot, action: {url: 'http://svc/', body: '${[input, input, input, input]}'}}]";
    let (dev, entrances) = entrances(saga("s", step), address).await;
    let upload = tempfile::NamedTempFile::new().unwrap();
    upload.as_file().set_len(8 << 20).unwrap();
    for entrance in entrances {
        let mut curl = command("curl");
        curl.args(["-s", "-HHost: svc", "-HExpect:", "-o/dev/null", "-w%{http_code} ", "--data-binary"]);
        curl.arg(format!("@{}", upload.path().display())).arg(format!("http://{entrance}/[1-40]"));
        assert_eq!(attempt(&mut curl, "").await.unwrap().replace("413 ", ""), "");
    }
    for id in 0..10 {
        let run = dev.run(&format!("s/{id}"), serde_json::json!("x".repeat(900_000))).await;
        assert_eq!((phase(&run).as_str(), &run["reason"]), ("Compensated", &"step a was rejected: 413".into()));
    }
}

#[tokio::test]
async fn urls_that_are_not_escaped_are_passed_on() {
    let (_nginx, address, _directory) = nginx().await;
    let (_dev, entrances) = entrances(String::new(), address).await;
    for entrance in entrances {
        let mut connection = open(entrance, "").await;
        for (sent, passed_on) in [
            (&b"/?q=n>5"[..], "/?q=n%3E5"),
            (br#"/?f={"a":1}"#, "/?f={%22a%22:1}"),
            (b"/a<b>/`c`", "/a%3Cb%3E/%60c%60"),
            (b"/?city=K\xf6ln", "/?city=K%F6ln"),
            ("/?city=Köln&a=[1|2]".as_bytes(), "/?city=Köln&a=[1|2]"),
        ] {
            connection.write_all(&[b"GET ", sent, b" HTTP/1.1\r\nHost: svc\r\n\r\n"].concat()).await.unwrap();
            let head = read_head(&mut connection).await;
            assert!(
                head.starts_with("HTTP/1.1 200") && head.contains(&format!("Length: {}\r", passed_on.len())),
                "{passed_on}: {head}"
            );
            assert_eq!(read_until(&mut connection, passed_on).await, passed_on);
        }
    }
}

#[tokio::test]
async fn a_request_that_is_refused_before_routing_gets_a_problem_a_count_and_a_log_line() {
    let svc = Mock::start().await;
    let (mut dev, entrances) = entrances(String::new(), svc.address).await;
    let refusals = [
        ("GET /a b HTTP/1.1\r\nHost: svc".into(), 400, "bad-request"),
        ("GET / HTTP/1.1\r\nConnection: close".into(), 400, "bad-request"),
        ("GET / HTTP/1.1\r\nHost: a b\r\nConnection: close".into(), 400, "bad-request"),
        (format!("GET /{} HTTP/1.1\r\nHost: svc", "x".repeat(70_000)), 414, "too-large"),
        (format!("GET / HTTP/1.1\r\nHost: svc{}", "\r\nx: 1".repeat(1001)), 431, "too-large"),
    ];
    for (entrance, (head, status, code)) in
        entrances.iter().flat_map(|entrance| refusals.iter().map(move |each| (*entrance, each)))
    {
        // Also on a connection that has been used.
        let mut connection = open(entrance, "GET / HTTP/1.1\r\nHost: svc\r\n\r\n").await;
        read_head(&mut connection).await;
        write(&mut connection, &format!("{head}\r\n\r\n")).await;
        let response = read_rest(&mut connection).await;
        let problem: serde_json::Value =
            serde_json::from_str(response.split_once("\r\n\r\n").unwrap().1).expect(&response);
        assert!(response.starts_with(&format!("HTTP/1.1 {status}")) && problem["status"] == *status, "{response}");
        assert_eq!(problem["type"], format!("sagamesh:explain/{code}"));
    }
    assert_eq!(dev.metric("sagamesh_unrouted_requests_total").await, 10.0);
    dev.process.says("refused a request: the request line or a header is not valid").await;
}

#[tokio::test]
async fn a_message_that_says_chunked_twice_is_chunked_once() {
    let (dev, listener) = by_hand("").await;
    for said in ["chunked\r\nTransfer-Encoding: chunked", "chunked, chunked"] {
        let message =
            |line| format!("{line}\r\nConnection: close\r\nTransfer-Encoding: {said}\r\n\r\n4\r\nbody\r\n0\r\n\r\n");
        let mut client = open(dev.proxy, message("POST / HTTP/1.1\r\nHost: svc")).await;
        let (mut service, head) = accept(&listener).await;
        let request = head + &read_until(&mut service, "0\r\n\r\n").await;
        write(&mut service, &message("HTTP/1.1 200 OK")).await;
        for passed_on in [request, read_rest(&mut client).await] {
            assert!(
                passed_on.matches("chunked").count() == 1 && passed_on.ends_with("\r\n\r\n4\r\nbody\r\n0\r\n\r\n"),
                "{passed_on}"
            );
        }
    }
}

#[tokio::test]
async fn a_keyed_calls_stream_flows_and_is_replayed_once_it_has_ended() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (_dev, entrances) = entrances(policy("svc", "idempotency: {}"), listener.local_addr().unwrap()).await;
    for (entrance, kind) in entrances.into_iter().zip(["application/x-ndjson", "application/json"]) {
        let mut client =
            open(entrance, "POST / HTTP/1.1\r\nHost: svc\r\nIdempotency-Key: k\r\nContent-Length: 0\r\n\r\n").await;
        let (mut service, _) = accept(&listener).await;
        let head = format!(
            "HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n"
        );
        write(&mut service, &head).await;
        for line in ["[1]\n", "[2]\n"] {
            write(&mut service, &format!("4\r\n{line}\r\n")).await;
            assert!(read_until(&mut client, line).await.ends_with(line));
        }
        write(&mut service, "0\r\n\r\n").await;
        read_until(&mut client, "0\r\n\r\n").await;
        let repeat = Call::new(entrance, "svc", "POST /").key("k").send().await;
        assert_eq!((repeat.brief().as_str(), repeat.text()), ("200 replayed", "[1]\n[2]\n"));
    }
}

/// The client's and the service's ends of a keyed call whose response has got as far as its first line.
async fn begin_stream(dev: &Dev, listener: &TcpListener) -> (TcpStream, TcpStream) {
    let mut client =
        open(dev.proxy, "POST / HTTP/1.1\r\nHost: svc\r\nIdempotency-Key: k\r\nContent-Length: 0\r\n\r\n").await;
    let (mut service, _) = accept(listener).await;
    write(&mut service, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\n[1]\n\r\n").await;
    read_until(&mut client, "[1]\n").await;
    (client, service)
}

#[tokio::test]
async fn a_stream_whose_caller_hangs_up_is_read_to_its_end_and_replayed() {
    let (dev, listener) = by_hand("idempotency: {}").await;
    let (mut client, mut service) = begin_stream(&dev, &listener).await;
    client.shutdown().await.unwrap();
    read_rest(&mut client).await;
    // A call of the same way, by whose end the hang-up has reached the callee's sidecar.
    let mut other = open(dev.proxy, "GET / HTTP/1.1\r\nHost: svc\r\n\r\n").await;
    write(&mut accept(&listener).await.0, "HTTP/1.1 204 No Content\r\n\r\n").await;
    read_head(&mut other).await;

    write(&mut service, "4\r\n[2]\n\r\n0\r\n\r\n").await;
    let repeat = dev.call("svc", "POST /").key("k").send().await;
    assert_eq!((repeat.brief().as_str(), repeat.text()), ("200 replayed", "[1]\n[2]\n"));
}

#[tokio::test]
async fn a_stream_that_breaks_off_is_never_replayed_as_whole() {
    let (dev, listener) = by_hand("idempotency: {}").await;
    let (mut client, service) = begin_stream(&dev, &listener).await;
    drop(service);
    assert!(!read_rest(&mut client).await.contains("0\r\n\r\n"));
    assert_eq!(dev.call("svc", "POST /").key("k").send().await.brief(), "502 answer-not-stored");
}

#[tokio::test]
async fn an_upload_that_is_repeated_with_a_new_boundary_is_replayed() {
    let svc = Mock::start().await;
    let (_dev, entrances) = entrances(policy("svc", "idempotency: {}"), svc.address).await;
    for (uploads, entrance) in entrances.into_iter().enumerate() {
        for (amount, expected) in [(1, "200 "), (1, "200 true"), (2, "422 ")] {
            let mut curl = command("curl");
            curl.args([
                "-s",
                "-HHost: svc",
                "-HIdempotency-Key: k",
                "-o/dev/null",
                "-w%{http_code} %header{idempotent-replayed}",
            ]);
            curl.args(["-Fnote=rent", &format!("-Famount={amount}"), &format!("http://{entrance}/")]);
            assert_eq!(attempt(&mut curl, "").await.unwrap(), expected);
        }
        assert_eq!(svc.count("POST /"), uploads + 1);
    }
}

#[tokio::test]
async fn a_step_waits_as_long_as_a_502_asks() {
    let svc = Mock::start().await;
    svc.on("PUT /a", [reply(502).header("retry-after", "1.5"), reply(200)]);
    let step = "steps: [{name: a, kind: pivot, action: {method: PUT, url: 'http://svc/a', retry: {backoff: {initial: 1ms, max: 1ms}}}}]";
    let run = dev(saga("s", step)).plain("svc", &svc).start().await.run("s/1", "{}").await;
    let [began, ended] =
        ["startedAt", "endedAt"].map(|at| run[at].as_str().unwrap().parse::<jiff::Timestamp>().unwrap());
    assert!(phase(&run) == "Completed" && began.duration_until(ended).as_millis() >= 1500, "{run}");
}
