//! Generated exchanges, sent directly and through two sidecars, must look the same from both ends.
//!
//! What may differ: `Via` and `Date` are added, the fields of one connection are not passed on, a body may be framed
//! anew, a response with no body announces no `Trailer`, an HTTP/1.0 request goes on as HTTP/1.1, and a URL that is not
//! escaped may be.
//! Both ends here are written by hand, so that they share no code
//! with the proxy.

use std::net::SocketAddr;

use proptest::{
    prelude::*,
    strategy::ValueTree,
    test_runner::{Config, RngSeed, TestRunner},
};
use tokio::io::{AsyncBufReadExt, BufReader};

use super::*;

mod http2;

/// A policy that is in force, and changes nothing.
const INERT: &str = "timeout: 100s, retry: {statuses: []}, bulkhead: {}, idempotency: {}, breaker: \
    {consecutiveFailures: 1000, failureRate: 100}";

type Headers = Vec<(String, Vec<u8>)>;

#[derive(Clone, Debug, PartialEq)]
struct Message {
    /// The first line, less its version.
    start: String,
    fields: Headers,
    body: Vec<u8>,
    trailers: Headers,
}

#[derive(Clone, Debug)]
enum Framing {
    Length,
    Chunks(usize),
    /// For a request, no body at all.
    UntilClose,
}

#[derive(Clone, Debug)]
struct Exchange {
    request: (Message, Framing),
    response: (Message, Framing),
    is_old_client: bool,
    /// The service responds and closes when it has read the request's head.
    is_early: bool,
}

fn message(start: impl Strategy<Value = String>) -> impl Strategy<Value = (Message, Framing)> {
    let name = prop_oneof![
        "[xX]-[a-zA-Z0-9_.-]{1,12}",
        "Cookie|set-cookie|ETag|Authorization|Range|Content-Type|Accept|Location|content-encoding|Retry-After"
    ];
    let value = prop::collection::vec(prop_oneof![8 => 0x20..0x7fu8, 1 => 0x80..=0xffu8], 0..40)
        .prop_map(|bytes| bytes.trim_ascii().to_vec());
    let body = prop_oneof![
        Just(Vec::new()),
        prop::collection::vec(any::<u8>(), 1..200),
        (1..300_000usize).prop_map(|size| (0..size).map(|at| (at % 251) as u8).collect())
    ];
    let framing =
        prop_oneof![Just(Framing::Length), (100..70_000usize).prop_map(Framing::Chunks), Just(Framing::UntilClose)];
    let trailers = prop::option::of("[a-z]{1,8}")
        .prop_map(|sum| Vec::from_iter(sum.map(|sum| ("x-checksum".to_owned(), sum.into_bytes()))));
    (start, prop::collection::vec((name, value), 0..12), body, trailers, framing)
        .prop_map(|(start, fields, body, trailers, framing)| (Message { start, fields, body, trailers }, framing))
}

fn exchange() -> impl Strategy<Value = Exchange> {
    let request = "(GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS|PROPFIND) \
        /(([a-zA-Z0-9._~;=@:,+-]|%2F|%20|%c3%A9|[<>`\"{}|^é]|/|/\\.\\./){0,12})(\\?[a-z0-9=&%/?+<>`\"{}|é]{0,12})?";
    let response = "(200 OK|200 Fine By Me|201 Created|204 No Content|206 Partial Content|302 Found|304 \
        Not Modified|404 Not Found|418 Teapot|429 Slow|500 Oops|503 Service Unavailable|599 Other)";
    (
        message(request.prop_map(String::from)),
        message(response.prop_map(String::from)),
        prop::bool::weighted(0.15),
        prop::bool::weighted(0.15),
    )
        .prop_map(|(mut request, mut response, is_old_client, is_early)| {
            // A close with unread data is a reset, which drops what is unsent, and cannot mark a body's end.
            if is_early {
                response.0.body.truncate(1000);
                response.1 = Framing::Length;
            }
            if matches!(request.1, Framing::UntilClose) {
                request.0.body.clear();
            }
            if response.0.start.starts_with("204") || response.0.start.starts_with("304") {
                (response.0.body, response.1) = (Vec::new(), Framing::UntilClose);
            }
            for (message, framing) in [&mut request, &mut response] {
                match framing {
                    Framing::Chunks(_) if !is_old_client => message
                        .fields
                        .extend(message.trailers.iter().map(|(name, _)| ("Trailer".into(), name.clone().into()))),
                    Framing::Chunks(_) => (*framing, message.trailers) = (Framing::Length, Vec::new()),
                    _ => message.trailers.clear(),
                }
            }
            request
                .0
                .fields
                .extend([("Host", "svc"), ("TE", "trailers")].map(|(name, value)| (name.into(), value.into())));
            Exchange { request, response, is_old_client, is_early }
        })
}

fn encode(first_line: String, (message, framing): &(Message, Framing), with_body: bool) -> Vec<u8> {
    let block = |fields: &Headers| {
        fields.iter().flat_map(|(name, value)| [name.as_bytes(), b": ", value, b"\r\n"].concat()).collect::<Vec<_>>()
    };
    let (header, body) = match framing {
        Framing::Length => (format!("Content-Length: {}\r\n", message.body.len()), message.body.clone()),
        Framing::UntilClose => (String::new(), message.body.clone()),
        Framing::Chunks(size) => {
            let chunks = message
                .body
                .chunks(*size)
                .flat_map(|chunk| [format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
            (
                "Transfer-Encoding: chunked\r\n".into(),
                chunks.chain(*b"0\r\n").chain(block(&message.trailers)).chain(*b"\r\n").collect(),
            )
        }
    };
    [
        first_line.as_bytes(),
        b"\r\n",
        &block(&message.fields),
        header.as_bytes(),
        b"\r\n",
        if with_body { &body } else { &[] },
    ]
    .concat()
}

async fn line(stream: &mut BufReader<TcpStream>) -> Vec<u8> {
    let mut line = Vec::new();
    stream.read_until(b'\n', &mut line).await.unwrap();
    line.strip_suffix(b"\r\n").expect("a whole line").to_vec()
}

async fn fields(stream: &mut BufReader<TcpStream>) -> Headers {
    let mut fields = Headers::new();
    while let line = line(stream).await
        && let Some(colon) = line.iter().position(|&byte| byte == b':')
    {
        fields.push((String::from_utf8(line[..colon].to_vec()).unwrap(), line[colon + 1..].trim_ascii().to_vec()));
    }
    // Only the order of fields with the same name has a meaning.
    fields.sort_by_key(|(name, _)| name.to_lowercase());
    fields
}

/// `method` is that of the request, when reading its response.
async fn decode(stream: &mut BufReader<TcpStream>, method: Option<&str>, is_head_only: bool) -> Message {
    let start = String::from_utf8(line(stream).await)
        .unwrap()
        .replace("HTTP/1.1", "")
        .replace("HTTP/1.0", "")
        .trim()
        .to_owned();
    let mut message = Message { start, fields: fields(stream).await, body: Vec::new(), trailers: Vec::new() };
    let field = |name: &str| {
        message
            .fields
            .iter()
            .find(|(own, _)| own.eq_ignore_ascii_case(name))
            .map(|(_, value)| String::from_utf8_lossy(value).into_owned())
    };
    let (is_chunked, length) =
        (field("transfer-encoding").is_some(), field("content-length").map(|length| length.parse().unwrap()));
    if is_head_only {
        message.fields.retain(|(name, _)| name != "Trailer");
    } else if method == Some("HEAD") || message.start.starts_with("204") || message.start.starts_with("304") {
        message.body = length.map(|length: u64| length.to_string().into()).unwrap_or_default();
        message.fields.retain(|(name, _)| name != "Trailer");
    } else if is_chunked {
        while let size @ 1.. = u64::from_str_radix(str::from_utf8(&line(stream).await).unwrap(), 16).unwrap() {
            stream.take(size).read_to_end(&mut message.body).await.unwrap();
            line(stream).await;
        }
        message.trailers = fields(stream).await.into_iter().map(|(name, value)| (name.to_lowercase(), value)).collect();
    } else {
        stream
            .take(length.unwrap_or(if method.is_some() { u64::MAX } else { 0 }))
            .read_to_end(&mut message.body)
            .await
            .unwrap();
    }
    let documented = ["via", "date", "connection", "transfer-encoding", "content-length"];
    message.fields.retain(|(name, _)| !documented.contains(&name.to_lowercase().as_str()));
    message
}

/// What the service and the client each saw.
async fn play(exchange: &Exchange, entrance: SocketAddr, service: &TcpListener) -> (Message, Message) {
    let method = exchange.request.0.start.split(' ').next().unwrap();
    let client = async {
        let first_line = format!("{} HTTP/1.{}", exchange.request.0.start, u8::from(!exchange.is_old_client));
        decode(
            &mut BufReader::new(open(entrance, encode(first_line, &exchange.request, true)).await),
            Some(method),
            false,
        )
        .await
    };
    let server = async {
        let mut stream = BufReader::new(service.accept().await.unwrap().0);
        stream.get_ref().set_nodelay(true).unwrap();
        let request = decode(&mut stream, None, exchange.is_early).await;
        let first_line = format!("HTTP/1.1 {}\r\nConnection: close", exchange.response.0.start);
        stream.write_all(&encode(first_line, &exchange.response, method != "HEAD")).await.unwrap();
        request
    };
    tokio::time::timeout(sagamesh_tests::TIMEOUT, async { tokio::join!(server, client) }).await.unwrap()
}

fn unescaped(line: &str) -> String {
    let escapes = [("%22", "\""), ("%3C", "<"), ("%3E", ">"), ("%60", "`"), ("%C3%A9", "é")];
    escapes.iter().fold(line.into(), |line, (escape, plain)| line.replace(escape, plain))
}

#[tokio::test]
async fn the_sidecars_change_nothing_but_what_is_documented() {
    for (seed, sections) in [(1, ""), (2, INERT)] {
        let (dev, service) = by_hand(sections).await;
        let mut runner = TestRunner::new(Config { rng_seed: RngSeed::Fixed(seed), ..Config::default() });
        let strategy = exchange();
        for case in 0..400 {
            let exchange = strategy.new_tree(&mut runner).unwrap().current();
            let (direct, meshed) = (
                play(&exchange, service.local_addr().unwrap(), &service).await,
                play(&exchange, dev.proxy, &service).await,
            );
            for (direct, meshed) in [(direct.0, meshed.0), (direct.1, meshed.1)] {
                let parts = |message: &Message| {
                    (unescaped(&message.start), message.fields.clone(), message.body.len(), message.trailers.clone())
                };
                assert_eq!(parts(&direct), parts(&meshed), "seed {seed}, case {case}: {}", exchange.request.0.start);
                assert!(direct.body == meshed.body, "seed {seed}, case {case}");
            }
        }
    }
}
