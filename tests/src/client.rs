//! An HTTP/1.1 client with one connection for each call, so that tests share nothing.

use std::net::SocketAddr;

use bytes::Bytes;
use http::{HeaderMap, Request, request::Builder};
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use crate::TIMEOUT;

pub struct Call {
    address: SocketAddr,
    request: Builder,
    body: Bytes,
}

#[derive(Debug)]
pub struct StoredResponse {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Call {
    /// `line` is a method and a path.
    pub fn new(address: SocketAddr, host: &str, line: &str) -> Self {
        let (method, path) = line.split_once(' ').unwrap();
        Self { address, request: Request::builder().method(method).uri(path).header("host", host), body: Bytes::new() }
    }

    pub fn header(self, name: &str, value: &str) -> Self {
        Self { request: self.request.header(name, value.as_bytes()), ..self }
    }

    pub fn key(self, key: &str) -> Self {
        self.header("idempotency-key", key)
    }

    pub fn body(self, body: impl ToString) -> Self {
        Self { body: body.to_string().into(), ..self }
    }

    pub async fn try_send(self) -> anyhow::Result<StoredResponse> {
        let exchange = async {
            let stream = TcpStream::connect(self.address).await?;
            stream.set_nodelay(true)?;
            let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
            tokio::spawn(connection);
            let (head, body) = sender.send_request(self.request.body(Full::new(self.body))?).await?.into_parts();
            Ok(StoredResponse {
                status: head.status.as_u16(),
                headers: head.headers,
                body: body.collect().await?.to_bytes(),
            })
        };
        timeout(TIMEOUT, exchange).await?
    }

    pub async fn send(self) -> StoredResponse {
        self.try_send().await.unwrap()
    }
}

impl StoredResponse {
    /// Empty where it is absent.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    /// The status, and what Sagamesh says about it: `200`, `200 replayed`, `200 respond`, `503 circuit-open`.
    pub fn brief(&self) -> String {
        let replayed = if self.headers.contains_key("idempotent-replayed") { "replayed" } else { "" };
        let words =
            [&self.status.to_string(), self.header("sagamesh-error"), self.header("sagamesh-fallback"), replayed];
        words.into_iter().filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
    }
}

/// Reads up to and including `end`, and not a byte more. Stops early if the stream does.
pub async fn read_until(stream: &mut TcpStream, end: &str) -> String {
    let mut bytes = Vec::new();
    while !bytes.ends_with(end.as_bytes())
        && let Ok(byte) = timeout(TIMEOUT, stream.read_u8()).await.expect("more bytes come")
    {
        bytes.push(byte);
    }
    String::from_utf8_lossy(&bytes).into()
}

/// Opens a connection and writes these bytes. A server may refuse before it has read them all.
pub async fn open(address: SocketAddr, bytes: impl AsRef<[u8]>) -> TcpStream {
    let mut stream = TcpStream::connect(address).await.unwrap();
    drop(stream.write_all(bytes.as_ref()).await);
    stream
}

/// The sum of the series in a metrics page that start with this text.
pub fn metric(page: &str, series: &str) -> f64 {
    page.lines()
        .filter(|line| line.starts_with(series))
        .filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok())
        .sum()
}
