//! Calls through two sidecars: the caller's, which is the proxy of `sagamesh dev`, and the callee's.

mod bad_input;
mod differential;
mod doubt;
mod policy;
mod protocols;
mod quirks;

use sagamesh_tests::{
    client::{open, read_until},
    dev::{Dev, dev, policy},
    mock::{Gate, Mock, hang_up, reply, silence},
    until,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

fn manifests(sections: &str) -> String {
    if sections.is_empty() { "# no policy".into() } else { policy("svc", sections) }
}

async fn mocked(sections: &str) -> (Dev, Mock) {
    let svc = Mock::start().await;
    (dev(manifests(sections)).service("svc", &svc).start().await, svc)
}

/// The test plays the service itself, byte by byte.
async fn by_hand(sections: &str) -> (Dev, TcpListener) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    (dev(manifests(sections)).at("svc", listener.local_addr().unwrap()).start().await, listener)
}

/// The next connection, and the head of its first request.
async fn accept(listener: &TcpListener) -> (TcpStream, String) {
    let (mut stream, _) = tokio::time::timeout(sagamesh_tests::TIMEOUT, listener.accept()).await.unwrap().unwrap();
    let head = read_head(&mut stream).await;
    (stream, head)
}

async fn read_head(stream: &mut TcpStream) -> String {
    read_until(stream, "\r\n\r\n").await
}

async fn write(stream: &mut TcpStream, text: &str) {
    stream.write_all(text.as_bytes()).await.unwrap();
}

async fn read_rest(stream: &mut TcpStream) -> String {
    read_until(stream, "\0 no end but the stream's").await
}

async fn brief(dev: &Dev, line: &str) -> String {
    dev.call("svc", line).send().await.brief()
}
