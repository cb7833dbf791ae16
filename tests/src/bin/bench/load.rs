//! Load on a loopback address. Each kind fails unless every request was answered as it should be.

use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    path::Path,
    time::{Duration, Instant},
};

use sagamesh_tests::{
    client::open,
    process::{command, succeed},
};
use serde::Deserialize;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::Command,
};

use crate::stage::{peer_file, pinned};

/// HTTP/1.1 requests from wrk, each sent when the last on its connection has been answered.
#[derive(Clone, Copy)]
pub struct Load<'a> {
    pub address: SocketAddr,
    /// A method and a path. `{id}`, here or in a header, is random in each request.
    pub line: &'a str,
    pub headers: &'a [&'a str],
    pub body: &'a str,
    /// Text that every response must have. Without it, only statuses and sizes are checked, which costs wrk less.
    pub expect: &'a str,
    pub core: Option<u8>,
}

#[derive(Debug, Deserialize)]
pub struct Outcome {
    pub requests: u64,
    seconds: f64,
    pub bytes: u64,
    failed: u64,
    pub median_ms: f64,
}

impl Outcome {
    pub fn rate(&self) -> f64 {
        self.requests as f64 / self.seconds
    }
}

impl Load<'_> {
    pub async fn run(&self, connections: usize, seconds: u64) -> Outcome {
        let outcome = self.try_run(connections, seconds).await;
        assert!(outcome.requests > 0, "{} at {} got no response in {seconds} s", self.line, self.address);
        outcome
    }

    /// For a subject that has just started, and may not respond at all in this time.
    pub async fn try_run(&self, connections: usize, seconds: u64) -> Outcome {
        let (method, path) = self.line.split_once(' ').unwrap();
        let mut wrk = command("wrk");
        wrk.args(["-t1", &format!("-c{connections}"), &format!("-d{seconds}s"), "--timeout=30s", "-s"]);
        wrk.arg(peer_file("wrk.lua")).args(self.headers.iter().flat_map(|header| ["-H", header]));
        let seed = fastrand::u32(..).to_string();
        wrk.args([&format!("http://{}", self.address), "--", method, path, self.body, self.expect, &seed]);
        let output = on(self.core, wrk).await;
        let outcome: Outcome = serde_json::from_str(output.lines().last().unwrap()).unwrap();
        assert!(outcome.failed == 0, "{} at {}:\n{output}", self.line, self.address);
        outcome
    }

    /// Sends each of `requests` once, with `{id}` counting up. It has no body, and every response must be a 2xx.
    pub async fn each(&self, requests: usize, connections: usize) {
        let client = async |first: usize| {
            let mut stream = open(self.address, "").await;
            for id in (first..requests).step_by(connections) {
                let line = self.line.replace("{id}", &id.to_string());
                stream.write_all(format!("{line} HTTP/1.1\r\nHost: localhost\r\n\r\n").as_bytes()).await.unwrap();
                let mut response = Vec::new();
                while !response.ends_with(b"]}") {
                    assert!(stream.read_buf(&mut response).await.unwrap() > 0 && response.starts_with(b"HTTP/1.1 20"));
                }
            }
        };
        futures::future::join_all((0..connections).map(client)).await;
    }
}

async fn on(core: Option<u8>, program: Command) -> String {
    succeed(&mut core.map(|core| pinned(core, &program)).unwrap_or(program)).await
}

/// Unary calls from h2load, 32 at a time on four connections. Returns how many.
pub async fn grpc(address: SocketAddr, message: &Path, seconds: u64) -> u64 {
    let mut h2load = command("h2load");
    h2load.args(["-c4", "-m8", &format!("-D{seconds}"), "-H:authority: grpc", "-Hte: trailers"]);
    h2load
        .args(["-Hcontent-type: application/grpc", "-d"])
        .arg(message)
        .arg(format!("http://{address}/bench.Echo/Say"));
    let output = on(Some(0), h2load).await;
    let before =
        |word: &str| output.split_once(word).and_then(|(text, _)| text.rsplit(['(', ' ']).next()?.parse().ok());
    let (done, data): (u64, u64) = before(" succeeded").zip(before(") data")).unwrap();
    assert!(output.contains(" 0 failed, 0 errored") && data >= done * message.metadata().unwrap().len(), "{output}");
    done
}

/// The median and the 99th percentile, in milliseconds, at a steady 2,000 requests a second. A request that has to
/// wait for the one before it is timed from when it was due, so that a stall counts against all that it delays.
pub fn at_fixed_rate(address: SocketAddr, ending: &[u8], seconds: u64) -> [f64; 2] {
    const CONNECTIONS: u32 = 4;
    const PERIOD: Duration = Duration::from_micros(500);
    let start = Instant::now() + Duration::from_millis(50);
    let client = |number: u32| {
        let (mut stream, mut buffer) = (TcpStream::connect(address).unwrap(), [0; 4096]);
        stream.set_nodelay(true).and(stream.set_read_timeout(Some(Duration::from_secs(10)))).unwrap();
        let due = (number..).step_by(CONNECTIONS as usize).map(|request| start + PERIOD * request);
        let time = |due: Instant| {
            let began = due.checked_duration_since(Instant::now()).map_or(due, |pause| {
                std::thread::sleep(pause);
                Instant::now()
            });
            stream.write_all(b"GET /small HTTP/1.1\r\nHost: service\r\n\r\n").unwrap();
            let mut filled = 0;
            while !buffer[..filled].ends_with(ending) {
                filled += Some(stream.read(&mut buffer[filled..]).unwrap()).filter(|&bytes| bytes > 0).unwrap();
            }
            began.elapsed().as_secs_f64() * 1e3
        };
        due.take_while(|due| *due < start + Duration::from_secs(seconds)).map(time).collect::<Vec<_>>()
    };
    let mut times = std::thread::scope(|scope| {
        let clients: Vec<_> = (0..CONNECTIONS).map(|number| scope.spawn(move || client(number))).collect();
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect::<Vec<_>>()
    });
    times.sort_by(f64::total_cmp);
    [times[times.len() / 2], times[times.len() * 99 / 100]]
}
