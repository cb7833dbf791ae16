//! The same exchanges in HTTP/2, with both ends on bare streams.

use bytes::Bytes;
use h2::{RecvStream, SendStream};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response};

use super::*;

fn to_map(fields: &Headers) -> HeaderMap {
    let field = |(name, value): &(String, Vec<u8>)| {
        (HeaderName::try_from(name).unwrap(), HeaderValue::from_bytes(value).unwrap())
    };
    fields.iter().filter(|(name, _)| name != "Host").map(field).collect()
}

fn from_map(map: &HeaderMap) -> Headers {
    let kept = map.iter().filter(|(name, _)| !["via", "date", "content-length"].contains(&name.as_str()));
    let mut fields = Vec::from_iter(kept.map(|(name, value)| (name.to_string(), value.as_bytes().to_vec())));
    fields.sort_by(|(one, _), (other, _)| one.cmp(other));
    fields
}

/// The other end may have stopped listening.
fn send(mut stream: SendStream<Bytes>, message: &Message) {
    drop(stream.send_data(message.body.clone().into(), message.trailers.is_empty()));
    if !message.trailers.is_empty() {
        drop(stream.send_trailers(to_map(&message.trailers)));
    }
}

async fn receive(start: String, headers: &HeaderMap, body: Option<RecvStream>) -> Message {
    let mut message = Message { start, fields: from_map(headers), body: Vec::new(), trailers: Vec::new() };
    let Some(mut body) = body else { return message };
    while let Some(data) = body.data().await {
        let data = data.unwrap();
        body.flow_control().release_capacity(data.len()).unwrap();
        message.body.extend(data);
    }
    message.trailers = body.trailers().await.unwrap().as_ref().map(from_map).unwrap_or_default();
    message
}

type Arrivals = tokio::sync::mpsc::UnboundedReceiver<(Request<RecvStream>, h2::server::SendResponse<Bytes>)>;

fn serve(listener: TcpListener) -> Arrivals {
    let (sender, arrivals) = tokio::sync::mpsc::unbounded_channel();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let sender = sender.clone();
            stream.set_nodelay(true).unwrap();
            tokio::spawn(async move {
                let mut connection = h2::server::handshake(stream).await.unwrap();
                while let Some(Ok(arrival)) = connection.accept().await {
                    drop(sender.send(arrival));
                }
            });
        }
    });
    arrivals
}

async fn play(exchange: &Exchange, entrance: SocketAddr, arrivals: &mut Arrivals) -> [Message; 2] {
    let ((request, _), (response, _)) = (&exchange.request, &exchange.response);
    let (method, target) = request.start.split_once(' ').unwrap();
    let client = async {
        let stream = TcpStream::connect(entrance).await.unwrap();
        stream.set_nodelay(true).unwrap();
        let (mut sender, connection) = h2::client::handshake(stream).await.unwrap();
        tokio::spawn(connection);
        let url = format!("http://svc{}", target.replace(['<', '>', '`', '"'], "_"));
        let mut head = Request::builder().method(method).uri(url).body(()).unwrap();
        *head.headers_mut() = to_map(&request.fields);
        let (coming, stream) = sender.send_request(head, false).unwrap();
        send(stream, request);
        let (head, body) = coming.await.unwrap().into_parts();
        receive(head.status.to_string(), &head.headers, Some(body)).await
    };
    let server = async {
        let (arrived, mut responder) = arrivals.recv().await.unwrap();
        let (head, body) = arrived.into_parts();
        let seen =
            receive(format!("{} {}", head.method, head.uri), &head.headers, (!exchange.is_early).then_some(body)).await;
        let mut head = Response::builder().status(&response.start[..3]).body(()).unwrap();
        *head.headers_mut() = to_map(&response.fields);
        let stream = responder.send_response(head, method == "HEAD").unwrap();
        if method != "HEAD" {
            send(stream, response);
        }
        seen
    };
    tokio::time::timeout(sagamesh_tests::TIMEOUT, async { tokio::join!(server, client).into() }).await.unwrap()
}

#[tokio::test]
async fn the_sidecars_change_nothing_but_what_is_documented() {
    for (seed, sections) in [(3, ""), (4, INERT)] {
        let (dev, service) = by_hand(sections).await;
        let (address, mut arrivals) = (service.local_addr().unwrap(), serve(service));
        let mut runner = TestRunner::new(Config { rng_seed: RngSeed::Fixed(seed), ..Config::default() });
        for case in 0..200 {
            let exchange = exchange().new_tree(&mut runner).unwrap().current();
            let (direct, meshed) =
                (play(&exchange, address, &mut arrivals).await, play(&exchange, dev.proxy, &mut arrivals).await);
            let parts = |message: &Message| {
                (message.start.clone(), message.fields.clone(), message.body.len(), message.trailers.clone())
            };
            assert_eq!(direct.each_ref().map(parts), meshed.each_ref().map(parts), "seed {seed}, case {case}");
            assert!(direct == meshed, "seed {seed}, case {case}");
        }
    }
}
