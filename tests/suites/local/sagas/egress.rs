//! Calls to hosts outside the cluster.

use std::{net::IpAddr, path::Path};

use sagamesh_tests::{
    private_address,
    process::{Process, command, succeed},
};
use tempfile::TempDir;

use super::*;

/// OpenSSL's own server, and a directory with its certificate as `tls.crt`, which is good for a client too.
async fn outside_host(options: &str) -> (Process, IpAddr, TempDir) {
    let (directory, host) = (tempfile::tempdir().unwrap(), private_address());
    let openssl = |arguments: String| {
        let mut openssl = command("openssl");
        openssl.args(arguments.split_whitespace()).current_dir(directory.path());
        openssl
    };
    let names = format!("-addext subjectAltName=IP:{host} -addext basicConstraints=CA:FALSE");
    succeed(&mut openssl(format!(
        "req -x509 -newkey ed25519 -nodes -keyout tls.key -out tls.crt -subj /CN=shop {names}"
    )))
    .await;
    let mut server =
        Process::spawn(&mut openssl(format!("s_server -www -key tls.key -cert tls.crt -accept {host}:8443 {options}")));
    server.says("ACCEPT").await;
    (server, host, directory)
}

fn calling(url: &str) -> Setup {
    let action = format!("{{method: GET, url: '{url}', timeout: 3s, retry: {{attempts: 1}}}}");
    dev(manifest("output: '${steps.a.body}'", &[format!("{{name: a, action: {action}}}")]))
}

fn option(name: &str, path: &Path) -> String {
    format!("--egress-{name}={}", path.display())
}

async fn outcome(setup: Setup) -> String {
    let run = setup.start().await.run("s/1", "{}").await;
    format!("{} {} {}", phase(&run), run["reason"], run["output"])
}

#[tokio::test]
async fn a_host_is_called_over_https_only_if_it_is_listed_and_trusted() {
    let (_server, host, directory) = outside_host("").await;
    let (unlisted, roots) = (calling(&format!("https://{host}:8443/")), directory.path().join("tls.crt"));
    let listed = unlisted.clone().argument(format!("--egress={host}"));
    let cases = [
        (listed.clone().env("SSL_CERT_FILE", roots.to_str().unwrap()), "Completed"),
        (listed.clone().argument(option("ca", &roots)), "Completed"),
        (listed, "invalid peer certificate"),
        (unlisted.argument(option("ca", &roots)), "egress.allow"),
    ];
    for (setup, expected) in cases {
        let outcome = outcome(setup).await;
        assert!(outcome.contains(expected), "{outcome}");
    }
}

#[tokio::test]
async fn a_client_certificate_is_shown_to_a_host_behind_a_proxy_that_wants_a_password() {
    let (_server, host, directory) = outside_host("-Verify 1 -verify_return_error -CAfile tls.crt").await;
    let (at, settings) = (private_address(), directory.path().join("proxy.conf"));
    std::fs::write(&settings, format!("Listen {at}\nPort 3128\nBasicAuth shop hush\nLogLevel Info\n")).unwrap();
    let mut proxy = Process::spawn(command("tinyproxy").args(["-d", "-c"]).arg(settings));
    proxy.says("Accepting connections").await;

    let trusting = calling(&format!("https://{host}:8443/"))
        .argument(format!("--egress={host}"))
        .argument(option("ca", &directory.path().join("tls.crt")));
    let through =
        |password: &str| trusting.clone().argument(format!("--egress-proxy=http://shop:{password}@{at}:3128"));
    let certificate = option("client-certificate", directory.path());
    let tunnels = || proxy.log().matches(&format!("CONNECT {host}:8443")).count();

    assert!(
        outcome(through("hush").argument(&certificate).argument(format!("--egress-no-proxy={host}")))
            .await
            .starts_with("Completed")
    );
    assert_eq!(tunnels(), 0);
    assert!(outcome(through("hush").argument(&certificate)).await.contains("Subject: CN=shop"));
    assert_eq!(tunnels(), 1);
    assert!(outcome(through("hush")).await.starts_with("Compensated"));
    let refused = outcome(through("w%72ong").argument(&certificate)).await;
    assert!(refused.contains(&format!("the proxy {at}:3128: it answered 40")) && !refused.contains("ong"), "{refused}");
}

#[tokio::test]
async fn a_local_process_stands_in_for_a_host() {
    let psp = Mock::start().await;
    assert!(
        outcome(calling("https://api.psp.example/ping").plain("api.psp.example", &psp)).await.starts_with("Completed")
    );
    assert_eq!(psp.all("GET /ping")[0].headers["host"], "api.psp.example");
}
