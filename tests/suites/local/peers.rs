//! Clients and servers that others wrote, through two sidecars.

use std::net::SocketAddr;

use sagamesh_tests::{
    dev::{Dev, dev, policy},
    private_address,
    process::{Process, command, succeed},
    repository, until,
};
use tokio::{net::TcpStream, process::Command};

async fn behind_sidecars(server: &mut Command, address: SocketAddr) -> (Dev, Process) {
    let server = Process::spawn(server);
    until("the server listens", async || TcpStream::connect(address).await.is_ok()).await;
    let policy = policy(
        "svc",
        "timeout: 100s, retry: {}, breaker: {}, idempotency: {keys: generate}, routes: [{name: all, \
         match: {}, idempotent: true}]",
    );
    (dev(policy).at("svc", address).start().await, server)
}

/// Debian's, which has Debian's packages.
fn python(script: &str) -> Command {
    let mut python = command("/usr/bin/python3");
    python.arg(repository().join("tests/suites/local/peers").join(script));
    python
}

fn site() -> (tempfile::TempDir, String, SocketAddr) {
    let (directory, content) =
        (tempfile::tempdir().unwrap(), (0..400_000).map(|number| format!("{number}\n")).collect::<String>());
    std::fs::write(directory.path().join("large"), &content).unwrap();
    std::fs::write(directory.path().join("small"), "small").unwrap();
    (directory, content, (private_address(), 8080).into())
}

#[tokio::test]
async fn curl_and_an_http_1_0_server() {
    let (directory, content, address) = site();
    let mut server = command("/usr/bin/python3");
    server.args(["-m", "http.server", "--bind", &address.ip().to_string(), "8080"]).current_dir(directory.path());
    let (dev, _server) = behind_sidecars(&mut server, address).await;
    for way in ["--http1.1", "--http1.0", "--proxytunnel", "--http2"] {
        let mut curl = command("curl");
        curl.args(["-qsSf", way, "http://svc/large", "http://svc/small"])
            .env("http_proxy", format!("http://{}", dev.proxy));
        assert!(succeed(&mut curl).await == content.clone() + "small", "{way}");
    }
}

#[tokio::test]
async fn nghttp_h2load_and_nghttpd() {
    let (directory, content, address) = site();
    let mut server = command("/usr/sbin/nghttpd");
    server
        .args(["--no-tls", "--echo-upload", "--address", &address.ip().to_string(), "8080"])
        .current_dir(directory.path());
    let (dev, _server) = behind_sidecars(&mut server, address).await;
    let url = |path| format!("http://{}/{path}", dev.proxy);
    assert!(succeed(command("nghttp").args(["-H:authority: svc", &url("large")])).await == content);
    let echoed = succeed(
        command("nghttp")
            .args(["-H:authority: svc", "-H:method: PUT", "--data=large", &url("echo")])
            .current_dir(directory.path()),
    )
    .await;
    assert!(echoed == content);
    let report = succeed(command("h2load").args(["-n2000", "-c4", "-m50", "-H:authority: svc", &url("small")])).await;
    assert!(report.contains("2000 succeeded") && report.contains("2000 2xx"), "{report}");
}

#[tokio::test]
async fn a_grpc_pair_with_all_four_kinds_of_call() {
    let address = SocketAddr::new(private_address(), 8080);
    let (dev, _server) = behind_sidecars(python("grpc_pair.py").args(["serve", &address.to_string()]), address).await;
    let mut client = python("grpc_pair.py");
    client.args(["call", "svc:80"]).env("http_proxy", format!("http://{}", dev.proxy));
    assert_eq!(succeed(&mut client).await, "unary\nserver stream\nclient stream\nboth ways\nerror\n");
    until("the mesh has counted them", async || {
        dev.metric(r#"sagamesh_requests_total{class="2xx",destination="default/svc",direction="inbound""#).await >= 4.0
    })
    .await;
}

#[tokio::test]
async fn a_websocket_pair() {
    let address = SocketAddr::new(private_address(), 8080);
    let (dev, _server) =
        behind_sidecars(python("websocket_pair.py").args(["serve", &address.ip().to_string(), "8080"]), address).await;
    let mut client = python("websocket_pair.py");
    client.args(["call", &dev.proxy.ip().to_string(), &dev.proxy.port().to_string()]);
    assert_eq!(succeed(&mut client).await, "closed with 1000\n");
}
