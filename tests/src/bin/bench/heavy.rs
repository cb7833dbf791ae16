//! Loads that would fill the memory, each at its size and at ten times that, under the chart's limit as a control
//! group's cap. Each fails unless the process lives, `/readyz` keeps answering, and all that was accepted gets done.

use std::{cell::Cell, net::SocketAddr, time::Duration};

use axum::{Router, body::Bytes, routing::any};
use futures::{StreamExt, stream};
use sagamesh_sidecar::pod::ADMIN_PORT;
use sagamesh_tests::{
    client::{Call, read_until},
    layout::Service,
    private_address,
    process::Process,
    store::TestStore,
};
use serde_json::{Value, json};
use tokio::{
    io::AsyncWriteExt,
    net::{TcpListener, TcpSocket, TcpStream},
    time::{Instant, sleep},
};

use crate::{
    cap::Cap,
    mesh::{Mesh, Shape},
    stage::Stage,
};

const HEAVY: &str = "Heavy loads";
const RUNS: &str = "/v1/namespaces/default/sagas";
const OPERATOR_LIMIT: u64 = 1 << 30;
const GATEWAY_LIMIT: u64 = 512 << 20;
const LONGEST: Duration = Duration::from_mins(20);

/// An operator with a store of its own, and a service whose `/slow` takes two seconds and whose `/large` gives 1 MB.
struct Trial<'a> {
    stage: &'a Stage,
    store: TestStore,
    mesh: Mesh,
    cap: Cap,
}

/// About this many bytes of small objects, which is what takes the most room once it is parsed.
fn dense(bytes: usize) -> String {
    json!({"items": vec![json!({"n": 1}); bytes / 8]}).to_string()
}

fn step(name: &str, action: Value) -> Value {
    json!({"name": name, "action": action, "compensate": {"method": "DELETE", "url": "http://service/step/undo"}})
}

fn sagas() -> [(&'static str, Value); 5] {
    let slow = |body: &str| step("slow", json!({"url": "http://heavy/slow", "timeout": "5m", "body": body}));
    let large = step("large", json!({"url": "http://heavy/large", "timeout": "5m"}));
    let mut each = large.clone();
    each["forEach"] = json!({"items": "${input}"});
    let wait = json!({"name": "wait", "await": {"signal": "go", "timeout": "24h"}});
    [
        ("input", json!({"steps": [slow("${size(input.items)}")]})),
        ("response", json!({"steps": [large, slow("${steps.large.status}")]})),
        ("sleeper", json!({"steps": [step("first", json!({"url": "http://service/step/first"})), wait]})),
        ("wide", json!({"steps": [each]})),
        ("template", json!({"steps": [slow("${input.template.replace('{n}', input.name)}")]})),
    ]
}

pub async fn measure(stage: &Stage) {
    let Some(_) = Cap::new(OPERATOR_LIMIT) else { return stage.note_missing("the heavy loads, which need root") };
    rlimit::increase_nofile_limit(1 << 16).unwrap();
    stage.pin_service("0-1023").await;
    let (service, large) = (SocketAddr::new(private_address(), 8080), Bytes::from(dense(1_000_000)));
    let routes =
        Router::new().route("/slow", any(|| sleep(Duration::from_secs(2)))).route("/large", any(async move || large));
    let serving = tokio::spawn(axum::serve(TcpListener::bind(service).await.unwrap(), routes).into_future());
    let template = json!({"template": "{n}".repeat(21_000), "name": "x".repeat(65_000)}).to_string();
    for times in [1, 10] {
        let row = |load: &str, size: usize| {
            let row = &*format!("{} {load}", crate::report::number((size * times) as f64)).replace(".0 ", " ").leak();
            stage.includes(row, None).then_some((row, size * times))
        };
        for (load, size, saga, input, end) in [
            ("runs that read a 99 KB input", 400, "input", dense(99_000), "Completed"),
            ("runs with a 1 MB response", 800, "response", "{}".into(), "Completed"),
            ("runs whose expression would build 1.3 GB", 100, "template", template.clone(), "Compensated"),
        ] {
            let Some((row, runs)) = row(load, size) else { continue };
            let trial = Trial::start(stage, service).await;
            trial
                .watch(row, async { trial.until_ended(trial.start_all(saga, runs, &input).await, runs, end).await })
                .await;
        }
        if let Some((row, runs)) = row("sleeping runs of 1 MB time out together", 500) {
            Trial::start(stage, service).await.time_out_together(row, runs).await;
        }
        if let Some((row, readers)) = row("GETs of a run that was to have 400 responses of 1 MB", 10) {
            Trial::start(stage, service).await.read_wide_run(row, readers).await;
        }
        if let Some((row, uploads)) = row("uploads of 1 MB", 850) {
            Trial::start(stage, service).await.upload(row, uploads).await;
        }
        if let Some((row, downloads)) = row("downloads through a gateway that are not read", 850) {
            Trial::start(stage, service).await.leave_unread(row, downloads).await;
        }
    }
    serving.abort();
}

/// From one of several addresses, since one may have only so many.
async fn connect(to: SocketAddr, number: usize, head: &str) -> TcpStream {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(4096).and(socket.bind(([127, 0, 1, 1 + (number % 4) as u8], 0).into())).unwrap();
    let mut stream = socket.connect(to).await.unwrap();
    stream.write_all(head.as_bytes()).await.unwrap();
    stream
}

async fn is_accepted(stream: &mut TcpStream) -> bool {
    let head = read_until(stream, "\r\n").await;
    assert!(["HTTP/1.1 20", "HTTP/1.1 429"].iter().any(|start| head.starts_with(start)), "{head}");
    head.starts_with("HTTP/1.1 20")
}

impl<'a> Trial<'a> {
    async fn start(stage: &'a Stage, service: SocketAddr) -> Self {
        let (store, cap) = (TestStore::of_kind("sqlite").await, Cap::new(OPERATOR_LIMIT).unwrap());
        let mesh = Mesh::start_on(stage, store.location(), Shape::default(), |layout| {
            layout.services.push(Service {
                name: "heavy".into(),
                pods: vec![service],
                has_sidecars: false,
                policy: None,
            });
            layout.sagas.extend(sagas().map(|(name, spec)| (name.into(), spec)));
        })
        .await;
        cap.put(&mesh.operator);
        Self { stage, store, mesh, cap }
    }

    /// `work` gives the share of its requests that were accepted.
    async fn watch(&self, row: &'static str, work: impl Future<Output = f64>) {
        self.watch_process(row, &self.mesh.operator, self.mesh.api(), work).await;
    }

    async fn watch_process(
        &self,
        row: &'static str,
        process: &Process,
        address: SocketAddr,
        work: impl Future<Output = f64>,
    ) {
        let (began, is_over) = (Instant::now(), std::sync::Arc::new(std::sync::atomic::AtomicBool::new(false)));
        let ended = is_over.clone();
        // On a thread of its own, so that the load does not delay it.
        let prober = std::thread::spawn(move || {
            let mut slowest = Duration::ZERO;
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            while !ended.load(std::sync::atomic::Ordering::Relaxed) {
                let (asked, call) =
                    (Instant::now(), Call::new((address.ip(), ADMIN_PORT).into(), "localhost", "GET /readyz"));
                assert_eq!(runtime.block_on(call.send()).status, 200);
                slowest = slowest.max(asked.elapsed());
                std::thread::sleep(Duration::from_millis(100));
            }
            slowest
        });
        let accepted = tokio::time::timeout(LONGEST, work).await.expect("the work ends");
        is_over.store(true, std::sync::atomic::Ordering::Relaxed);
        let record = |figure, value| self.stage.report.record(HEAVY, row, figure, value);
        record("Peak memory (MiB)", process.peak_memory() as f64 / 1024.0);
        record("Got 429 (%)", 100.0 * (1.0 - accepted));
        record("Slowest `/readyz` (ms)", prober.join().unwrap().as_secs_f64() * 1e3);
        record("Seconds", began.elapsed().as_secs_f64());
    }

    async fn start_one(&self, saga: &str, id: usize, input: &str) -> bool {
        let response =
            Call::new(self.mesh.api(), "localhost", &format!("PUT {RUNS}/{saga}/runs/{id}")).body(input).send().await;
        assert!([200, 202, 429].contains(&response.status), "{response:?}");
        response.status != 429
    }

    /// Returns how many were accepted.
    async fn start_all(&self, saga: &str, runs: usize, input: &str) -> usize {
        let starts = stream::iter(0..runs).map(|id| self.start_one(saga, id, input)).buffer_unordered(400);
        starts.filter(|&is_accepted| async move { is_accepted }).count().await
    }

    async fn until_counted(&self, runs: usize, which: &str) {
        while self.store.sql(&format!("SELECT count(*) FROM runs WHERE {which}")).await != [runs.to_string()] {
            sleep(Duration::from_millis(500)).await;
        }
    }

    async fn until_ended(&self, accepted: usize, offered: usize, phase: &str) -> f64 {
        self.until_counted(accepted, &format!("phase = '{phase}' AND stuck = 0 AND unconfirmed = 0")).await;
        accepted as f64 / offered as f64
    }

    async fn time_out_together(mut self, row: &'static str, runs: usize) {
        let input = dense(1_000_000);
        let start = async |id| {
            while !self.start_one("sleeper", id, &input).await {
                sleep(Duration::from_millis(50)).await;
            }
        };
        stream::iter(0..runs).for_each_concurrent(8, start).await;
        self.until_counted(runs, "steps = ' wait ' AND owner IS NULL").await;
        self.mesh.operator.stop("KILL").await;
        // As if the operator had been away for the day.
        self.store.sql("UPDATE definitions SET spec = replace(spec, '24h', '1ms')").await;
        self.store.sql("UPDATE runs SET wake_at = 0").await;
        self.mesh.start_operator_again();
        self.cap.put(&self.mesh.operator);
        self.mesh.operator.says("ready").await;
        self.watch(row, self.until_ended(runs, runs, "Compensated")).await;
    }

    async fn read_wide_run(self, row: &'static str, readers: usize) {
        let work = async {
            assert!(self.start_one("wide", 0, &json!(vec![0; 400]).to_string()).await);
            self.until_ended(1, 1, "Compensated").await;
            let get = async |number| {
                let head = format!("GET {RUNS}/wide/runs/0 HTTP/1.1\r\nHost: localhost\r\n\r\n");
                is_accepted(&mut connect(self.mesh.api(), number, &head).await).await
            };
            let answers = futures::future::join_all((0..readers).map(get)).await;
            answers.iter().filter(|is_accepted| **is_accepted).count() as f64 / readers as f64
        };
        self.watch(row, work).await;
    }

    /// All are under way before any is whole.
    async fn upload(self, row: &'static str, uploads: usize) {
        let (input, accepted) = (format!(r#"{{"items": [], "text": "{}"}}"#, "x".repeat(1_000_000)), Cell::new(0));
        let (most, rest) = input.split_at(input.len() - 1);
        let begin = async |number| {
            let head = format!(
                "PUT {RUNS}/input/runs/{number} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n",
                input.len()
            );
            let mut stream = connect(self.mesh.api(), number, &head).await;
            // One that has been refused may be closed before this is through.
            drop(stream.write_all(most.as_bytes()).await);
            stream
        };
        let finish = async |mut stream: TcpStream| {
            drop(stream.write_all(rest.as_bytes()).await);
            let is_accepted = is_accepted(&mut stream).await;
            accepted.set(accepted.get() + usize::from(is_accepted));
        };
        let work = async {
            let streams: Vec<_> = stream::iter(0..uploads).map(begin).buffer_unordered(850).collect().await;
            stream::iter(streams).for_each_concurrent(None, finish).await;
            self.until_ended(accepted.get(), uploads, "Completed").await
        };
        self.watch(row, work).await;
    }

    async fn leave_unread(self, row: &'static str, downloads: usize) {
        let ((address, gateway), cap) = (self.mesh.start_gateway().await, Cap::new(GATEWAY_LIMIT).unwrap());
        cap.put(&gateway);
        let download = async |number| {
            let mut stream = connect(address, number, "GET /large-file HTTP/1.1\r\nHost: service\r\n\r\n").await;
            (is_accepted(&mut stream).await, stream)
        };
        let work = async {
            let streams: Vec<_> = stream::iter(0..downloads).map(download).buffer_unordered(200).collect().await;
            sleep(Duration::from_secs(5)).await;
            streams.iter().filter(|(is_accepted, _)| *is_accepted).count() as f64 / downloads as f64
        };
        self.watch_process(row, &gateway, address, work).await;
    }
}
