//! What a hop costs. The proxy has the second core to itself; the load and the service share the first.

use std::{net::SocketAddr, path::PathBuf};

use sagamesh_tests::{
    private_address,
    process::{Process, command, finish, succeed},
    store::TestStore,
};

use crate::{
    load::{self, Load},
    mesh::{Mesh, Shape},
    stage::{LARGE, MESSAGE, SMALL, Stage, listening, peer, pinned},
};

pub const ONE_HOP: &str = "One HTTP/1.1 hop";
pub const TWO_HOPS: &str = "Two hops with mutual TLS";
pub const CPU: &str = "CPU per request (µs)";
pub const MEMORY: &str = "Peak memory (MiB)";
pub const GATEWAY: &str = "Sagamesh's gateway";
const HAPROXY: &str = "/usr/sbin/haproxy";

pub struct Subject<'a> {
    pub stage: &'a Stage,
    pub table: &'static str,
    pub name: &'static str,
    pub address: SocketAddr,
    pub processes: &'a [Process],
}

pub async fn round(stage: &Stage) {
    stage.pin_service("0").await;
    if stage.includes("No proxy", None) {
        Subject { stage, table: ONE_HOP, name: "No proxy", address: stage.service_address(), processes: &[] }.latency();
    }
    for (table, callee) in [(ONE_HOP, false), (TWO_HOPS, true)] {
        if stage.includes("Sagamesh", None) {
            let store = TestStore::of_kind("sqlite").await;
            let mesh = Mesh::start(stage, &store, Shape { caller: true, callee, sidecar_core: Some(1) }).await;
            let subject = Subject { stage, table, name: "Sagamesh", address: mesh.proxy(), processes: &mesh.sidecars };
            subject.http1().await;
            subject.grpc().await;
            if !callee {
                let (address, gateway) = mesh.start_gateway().await;
                let subject = Subject { stage, table, name: GATEWAY, address, processes: &[gateway] };
                subject.http1().await;
                subject.grpc().await;
            }
            mesh.stop().await;
        }
        let peers = [
            ("HAProxy", PathBuf::from(HAPROXY)),
            ("nginx", "/usr/sbin/nginx".into()),
            ("Envoy", peer("envoy")),
            ("Traefik", peer("conda/bin/traefik")),
        ];
        for (name, program) in peers.into_iter().take(if callee { 1 } else { 4 }) {
            for grpc in [false, true].into_iter().filter(|grpc| !grpc || matches!(name, "HAProxy" | "Envoy")) {
                if stage.includes(name, Some(program.clone())) {
                    let (address, processes) = start_peer(stage, name, callee, grpc).await;
                    let subject = Subject { stage, table, name, address, processes: &processes };
                    if grpc { subject.grpc().await } else { subject.http1().await }
                }
            }
        }
    }
}

async fn start_peer(stage: &Stage, name: &str, paired: bool, grpc: bool) -> (SocketAddr, Vec<Process>) {
    let [address, second] = [(); 2].map(|()| SocketAddr::new(private_address(), 9000));
    let (listen, port) = (address.to_string(), if grpc { "8081" } else { "8080" });
    let haproxy = |listen: SocketAddr, bind: &str, next: &str| {
        let protocol = if grpc { "proto h2" } else { "" };
        let [bind, next] = [bind, next].map(|settings| format!("{settings} {protocol}"));
        let file = stage.configure("haproxy.cfg", &[("listen", &listen.to_string()), ("bind", &bind), ("next", &next)]);
        let mut haproxy = command(HAPROXY);
        haproxy.args(["-db", "-f"]).arg(file);
        haproxy
    };
    let service = format!("{}:{port}", stage.upstream);
    let commands = match name {
        "HAProxy" if paired => {
            let tls = mutual_tls(stage).await;
            vec![haproxy(second, &tls, &service), haproxy(address, "", &format!("{second} {tls}"))]
        }
        "HAProxy" => vec![haproxy(address, "", &service)],
        "nginx" => vec![stage.nginx("proxy.nginx", &[("listen", &listen)])],
        "Envoy" => {
            let protocol = if grpc { "http2_protocol_options" } else { "http_protocol_options" };
            let values = [("host", &*address.ip().to_string()), ("port", port), ("protocol", protocol)];
            let mut envoy = command(peer("envoy"));
            envoy.args(["--concurrency", "1", "--disable-hot-restart", "-l", "error", "-c"]);
            envoy.arg(stage.configure("envoy.yaml", &values));
            vec![envoy]
        }
        _ => {
            let mut traefik = command(peer("conda/bin/traefik"));
            traefik.args(["--global.checknewversion=false", "--global.sendanonymoususage=false"]);
            traefik.arg(format!("--entrypoints.web.address={listen}"));
            traefik.arg(format!("--providers.file.filename={}", stage.configure("traefik.yaml", &[]).display()));
            vec![traefik]
        }
    };
    let mut processes = Vec::new();
    for (command, address) in commands.iter().zip([second, address].into_iter().skip(2 - commands.len())) {
        processes.push(Process::spawn(&mut pinned(1, command)));
        listening(address).await;
    }
    (address, processes)
}

/// HAProxy's settings for either end, with the sidecar's kind of key.
async fn mutual_tls(stage: &Stage) -> String {
    let file = stage.directory().join("identity.pem").display().to_string();
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN=bench -keyout - -out -";
    std::fs::write(&file, succeed(command("openssl").args(request.split(' '))).await).unwrap();
    format!("ssl crt {file} ca-file {file} verify required ssl-min-ver TLSv1.3")
}

impl Subject<'_> {
    fn record(&self, figure: &'static str, value: f64) {
        self.stage.report.record(self.table, self.name, figure, value);
    }

    /// Microseconds of CPU for each request that `load` says it made.
    async fn cost(&self, load: impl Future<Output = u64>) -> f64 {
        let cpu = || self.processes.iter().map(|process| process.cpu_time().as_secs_f64()).sum::<f64>();
        let before = cpu();
        let requests = load.await;
        (cpu() - before) * 1e6 / requests as f64
    }

    /// What curl gets, head and trailers included.
    async fn fetch(&self, path: &str, arguments: &[&str]) -> Vec<u8> {
        let mut curl = command("curl");
        finish(curl.args(["-si", &format!("http://{}{path}", self.address)]).args(arguments), &MESSAGE).await.stdout
    }

    async fn download(&self, line: &str, size: usize, connections: usize, seconds: u64) -> f64 {
        let body = format!("\r\n\r\n{}", "x".repeat(size));
        let is_right = async || self.fetch(&line[4..], &["-HHost: service"]).await.ends_with(body.as_bytes());
        sagamesh_tests::until("the response is right", is_right).await;
        let load =
            Load { address: self.address, line, headers: &["Host: service"], body: "", expect: "", core: Some(0) };
        self.cost(async {
            let outcome = load.run(connections, seconds).await;
            assert!(outcome.bytes > outcome.requests * size as u64, "{}'s responses were cut short", self.name);
            outcome.requests
        })
        .await
    }

    pub async fn http1(&self) {
        let seconds = self.stage.options.seconds;
        self.download("GET /small", SMALL, 32, 1).await;
        self.record(CPU, self.download("GET /small", SMALL, 32, seconds).await);
        self.record(MEMORY, self.processes.iter().map(Process::peak_memory).sum::<u64>() as f64 / 1024.0);
        self.latency();
        self.record("CPU per 1 MiB response (µs)", self.download("GET /large", LARGE, 8, seconds.div_ceil(4)).await);
    }

    fn latency(&self) {
        let [p50, p99] = load::at_fixed_rate(self.address, &[b'x'; SMALL], self.stage.options.seconds.div_ceil(2));
        self.record("p50 at 2,000/s (ms)", p50);
        self.record("p99 (ms)", p99);
    }

    async fn grpc(&self) {
        let call = ["--http2-prior-knowledge", "-HHost: grpc", "-HContent-Type: application/grpc", "-HTE: trailers"];
        let response = self.fetch("/bench.Echo/Say", &[&call[..], &["--data-binary", "@-"]].concat()).await;
        assert!(response.ends_with(&[&MESSAGE[..], b"grpc-status: 0\r\n"].concat()), "{}", response.escape_ascii());
        let (message, seconds) = (self.stage.directory().join("message"), self.stage.options.seconds.div_ceil(2));
        self.record("CPU per gRPC call (µs)", self.cost(load::grpc(self.address, &message, seconds)).await);
    }
}
