//! A real HTTP server that answers from a script and remembers what it was sent.

use std::{collections::HashMap, io::Write, net::SocketAddr, sync::Arc};

use bytes::Bytes;
use futures::{FutureExt, stream};
use http::{HeaderMap, HeaderName, Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, Either, Full, StreamBody};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use parking_lot::Mutex;
use tokio::{net::TcpListener, sync::watch};

use crate::until;

#[derive(Clone)]
pub struct Mock {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    scripts: HashMap<String, Vec<Reply>>,
    seen: Vec<Seen>,
}

#[derive(Clone, Debug)]
pub struct Seen {
    /// The method and the path.
    pub line: String,
    pub headers: HeaderMap,
    pub body: String,
}

#[derive(Clone, Default)]
pub struct Reply {
    /// 0 closes the connection.
    status: u16,
    headers: HeaderMap,
    body: Bytes,
    trailers: Option<HeaderMap>,
    gate: Option<Gate>,
}

/// Holds replies back until it is opened.
#[derive(Clone, Default)]
pub struct Gate(watch::Sender<bool>);

impl Gate {
    pub fn open(&self) {
        self.0.send_replace(true);
    }

    pub fn is_open(&self) -> bool {
        *self.0.borrow()
    }
}

pub fn reply(status: u16) -> Reply {
    Reply { status, ..Reply::default() }
}

pub fn hang_up() -> Reply {
    Reply::default()
}

/// Never answers.
pub fn silence() -> Reply {
    reply(200).after(&Gate::default())
}

impl Reply {
    pub fn body(self, body: impl ToString) -> Self {
        Self { body: body.to_string().into(), ..self }
    }

    pub fn bytes(self, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self }
    }

    pub fn gzipped(self) -> Self {
        let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        packer.write_all(&self.body).unwrap();
        self.bytes(packer.finish().unwrap()).header("content-encoding", "gzip")
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.append(HeaderName::try_from(name).unwrap(), value.parse().unwrap());
        self
    }

    pub fn trailer(mut self, name: &str, value: &str) -> Self {
        self.trailers.get_or_insert_default().append(HeaderName::try_from(name).unwrap(), value.parse().unwrap());
        self
    }

    pub fn after(self, gate: &Gate) -> Self {
        Self { gate: Some(gate.clone()), ..self }
    }
}

impl Mock {
    pub async fn start() -> Self {
        Self::start_at("127.0.0.1:0".parse().unwrap()).await
    }

    pub async fn start_at(address: SocketAddr) -> Self {
        let listener = TcpListener::bind(address).await.unwrap();
        let mock = Self { address: listener.local_addr().unwrap(), state: Arc::default() };
        let server = mock.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                stream.set_nodelay(true).unwrap();
                let server = server.clone();
                tokio::spawn(async move {
                    let mut builder = auto::Builder::new(TokioExecutor::new());
                    builder.http1().max_headers(1000).http2().max_header_list_size(1 << 20);
                    // The handler is a task of its own: like most services, it goes on when its caller hangs up.
                    let service = service_fn(|request| {
                        tokio::spawn(server.clone().respond(request))
                            .map(|response| response.ok().flatten().ok_or("hung up"))
                    });
                    drop(builder.serve_connection(TokioIo::new(stream), service).await);
                });
            }
        });
        mock
    }

    /// The replies to a method and a path, in order; the last one repeats. Anything unscripted gets 200.
    pub fn on(&self, line: &str, replies: impl IntoIterator<Item = Reply>) -> &Self {
        self.state.lock().scripts.insert(line.into(), replies.into_iter().collect());
        self
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.state.lock().seen.clone()
    }

    pub fn lines(&self) -> Vec<String> {
        self.seen().into_iter().map(|seen| seen.line).collect()
    }

    pub fn all(&self, line: &str) -> Vec<Seen> {
        self.state.lock().seen.iter().filter(|seen| seen.line == line).cloned().collect()
    }

    pub fn count(&self, line: &str) -> usize {
        self.all(line).len()
    }

    pub async fn gets(&self, line: &str, times: usize) {
        until(&format!("{line} has come {times} times"), async || self.count(line) >= times).await;
    }

    async fn respond(
        self,
        request: Request<Incoming>,
    ) -> Option<Response<impl http_body::Body<Data = Bytes, Error: Into<BoxError>>>> {
        let (head, body) = request.into_parts();
        let line = format!("{} {}", head.method, head.uri.path_and_query()?);
        let body = String::from_utf8_lossy(&body.collect().await.ok()?.to_bytes()).into();
        let Reply { status, headers, body, trailers, gate } = {
            let mut state = self.state.lock();
            state.seen.push(Seen { line: line.clone(), headers: head.headers, body });
            match state.scripts.get_mut(&line) {
                Some(script) if script.len() > 1 => script.remove(0),
                Some(script) => script[0].clone(),
                None => reply(200),
            }
        };
        if let Some(gate) = gate {
            gate.0.subscribe().wait_for(|is_open| *is_open).await.ok()?;
        }
        let body = match trailers {
            None => Either::Left(Full::new(body)),
            Some(trailers) => {
                let frames =
                    (!body.is_empty()).then(|| Frame::data(body)).into_iter().chain([Frame::trailers(trailers)]);
                Either::Right(StreamBody::new(stream::iter(frames.map(Ok::<_, BoxError>))))
            }
        };
        let mut response = Response::builder().status(status).body(body).ok()?;
        *response.headers_mut() = headers;
        Some(response)
    }
}

type BoxError = Box<dyn std::error::Error + Send + Sync>;
