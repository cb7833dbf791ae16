//! A PostgreSQL server of the test's own.

use std::{net::IpAddr, os::unix::fs::MetadataExt, path::PathBuf, time::Duration};

use tempfile::TempDir;
use tokio::process::Command;

use crate::{
    private_address,
    process::{Process, attempt, command, succeed},
    relay::Relay,
    until,
};

const NOBODY: u32 = 65534;

pub struct Postgres {
    pub server: Process,
    pub host: IpAddr,
    settings: Vec<String>,
    pub directory: TempDir,
}

/// Where Debian puts the newest server that is installed.
pub fn installation() -> PathBuf {
    let versions = std::fs::read_dir("/usr/lib/postgresql").expect("PostgreSQL is installed; run tests/run");
    versions.map(|version| version.unwrap().path()).max().unwrap()
}

/// PostgreSQL refuses to run as root.
pub fn unprivileged(program: impl Into<PathBuf>, directory: &TempDir) -> Command {
    let mut command = command(program.into());
    if directory.path().metadata().unwrap().uid() == NOBODY {
        command.uid(NOBODY).gid(NOBODY);
    }
    command.current_dir(directory.path());
    command
}

impl Postgres {
    pub async fn start() -> Self {
        Self::start_with(&[]).await
    }

    pub async fn start_with(settings: &[&str]) -> Self {
        let initdb = ["--no-sync", "--auth=trust", "--username=postgres", "--encoding=UTF8", "--locale=C", "data"];
        Self::made_by("initdb", &initdb, settings).await
    }

    /// It streams from this one through the relay, and so lags once that is cut.
    pub async fn standby(&self) -> (Self, Relay) {
        let relay = self.at_a_distance(0);
        let host = format!("--host={}", relay.address.ip());
        let further =
            Vec::from_iter(self.settings.iter().map(String::as_str).filter(|setting| setting.starts_with("--max_")));
        let backup =
            ["--no-sync", "--write-recovery-conf", "--checkpoint=fast", "--username=postgres", "--pgdata=data", &host];
        (Self::made_by("pg_basebackup", &backup, &further).await, relay)
    }

    async fn made_by(tool: &str, arguments: &[&str], further: &[&str]) -> Self {
        let directory = tempfile::tempdir().unwrap();
        drop(std::os::unix::fs::chown(directory.path(), Some(NOBODY), Some(NOBODY)));
        succeed(unprivileged(installation().join("bin").join(tool), &directory).args(arguments)).await;
        let host = private_address();
        let mut settings = vec![format!("--listen_addresses={host}"), "--unix_socket_directories=".into()];
        settings.extend(further.iter().map(|setting| setting.to_string()));
        Self { server: Self::launch(&directory, &settings).await, host, settings, directory }
    }

    async fn launch(directory: &TempDir, settings: &[String]) -> Process {
        let mut server = Process::spawn(
            unprivileged(installation().join("bin/postgres"), directory).args(["-D", "data"]).args(settings),
        );
        server.says("ready to accept").await;
        server
    }

    /// Milliseconds each way.
    pub fn at_a_distance(&self, delay: u64) -> Relay {
        Relay::start((self.host, 5432).into(), Duration::from_millis(delay))
    }

    pub async fn catch_up_with(&self, primary: &Self) {
        let written = primary.sql("SELECT pg_current_wal_flush_lsn()").await;
        until("it has caught up", async || {
            self.sql(&format!("SELECT pg_last_wal_replay_lsn() >= '{written}'")).await == "t"
        })
        .await;
    }

    pub async fn promote(&self) {
        assert_eq!(self.sql("SELECT pg_promote()").await, "t");
    }

    /// Stops it with no checkpoint.
    pub async fn crash(&mut self) {
        self.server.stop("QUIT").await;
    }

    pub async fn sql(&self, sql: &str) -> String {
        self.run("psql", &["-XAtq", "-c", sql]).await.trim_end().into()
    }

    pub fn url(&self) -> String {
        format!("postgres://postgres@{}/postgres", self.host)
    }

    /// It has to recover, and starts with these further settings.
    pub async fn crash_and_restart(&mut self, settings: &[&str]) {
        self.crash().await;
        self.settings.extend(settings.iter().map(|setting| setting.to_string()));
        self.server = Self::launch(&self.directory, &self.settings).await;
    }

    pub async fn run(&self, tool: &str, arguments: &[&str]) -> String {
        self.try_run(tool, arguments).await.unwrap()
    }

    pub async fn try_run(&self, tool: &str, arguments: &[&str]) -> Result<String, String> {
        attempt(command(installation().join("bin").join(tool)).args(arguments).arg(self.url()), "").await
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // Killed outright, the server would leave its children and its shared memory behind.
        self.server.signal("QUIT");
        let pid_file = self.directory.path().join("data/postmaster.pid");
        for _ in (0..500).take_while(|_| pid_file.exists()) {
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}
