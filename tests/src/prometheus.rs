//! A Prometheus of the test's own, with the chart's alerts.

use std::net::SocketAddr;

use serde_json::json;
use tempfile::TempDir;

use crate::{
    client::Call,
    private_address,
    process::{Process, command},
    repository, until,
};

pub struct Prometheus {
    address: SocketAddr,
    _server: Process,
    _directory: TempDir,
}

impl Prometheus {
    pub async fn watching(targets: &[SocketAddr]) -> Self {
        let (directory, address) = (tempfile::tempdir().unwrap(), SocketAddr::new(private_address(), 9090));
        let settings = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [repository().join("charts/sagamesh/alerts.yaml")],
            "scrape_configs": [{"job_name": "sagamesh", "static_configs": [{"targets": targets}]}],
        });
        std::fs::write(directory.path().join("prometheus.yml"), settings.to_string()).unwrap();
        let arguments =
            ["--config.file=prometheus.yml", "--storage.tsdb.path=data", &format!("--web.listen-address={address}")];
        let mut server = Process::spawn(command("prometheus").args(arguments).current_dir(&directory));
        server.says("Server is ready").await;
        Self { address, _server: server, _directory: directory }
    }

    pub async fn fires(&self, alert: &str) {
        until(&format!("{alert} fires"), async || {
            let page = Call::new(self.address, "localhost", "GET /api/v1/alerts").send().await.json();
            let mut alerts = page["data"]["alerts"].as_array().into_iter().flatten();
            alerts.any(|found| found["labels"]["alertname"] == alert && found["state"] == "firing")
        })
        .await;
    }
}
