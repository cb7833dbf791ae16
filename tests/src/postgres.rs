//! A PostgreSQL server of the test's own.

use std::{net::IpAddr, os::unix::fs::MetadataExt, path::PathBuf};

use tempfile::TempDir;
use tokio::process::Command;

use crate::{
    private_address,
    process::{Process, command, succeed},
};

const NOBODY: u32 = 65534;

pub struct Postgres {
    server: Process,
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
        let directory = tempfile::tempdir().unwrap();
        drop(std::os::unix::fs::chown(directory.path(), Some(NOBODY), Some(NOBODY)));
        let initdb = &mut unprivileged(installation().join("bin/initdb"), &directory);
        succeed(initdb.args([
            "--no-sync",
            "--auth=trust",
            "--username=postgres",
            "--encoding=UTF8",
            "--locale=C",
            "data",
        ]))
        .await;
        let host = private_address();
        let settings = vec![format!("--listen_addresses={host}"), "--unix_socket_directories=".into()];
        Self { server: Self::launch(&directory, &settings).await, host, settings, directory }
    }

    async fn launch(directory: &TempDir, settings: &[String]) -> Process {
        let mut server = Process::spawn(
            unprivileged(installation().join("bin/postgres"), directory).args(["-D", "data"]).args(settings),
        );
        server.says("ready to accept connections").await;
        server
    }

    pub fn url(&self) -> String {
        format!("postgres://postgres@{}/postgres", self.host)
    }

    /// Stops it with no checkpoint, so that it has to recover, and starts it with these further settings.
    pub async fn crash_and_restart(&mut self, settings: &[&str]) {
        self.server.stop("QUIT").await;
        self.settings.extend(settings.iter().map(|setting| setting.to_string()));
        self.server = Self::launch(&self.directory, &self.settings).await;
    }

    pub async fn run(&self, tool: &str, arguments: &[&str]) -> String {
        succeed(command(installation().join("bin").join(tool)).args(arguments).arg(self.url())).await
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // Killed outright, the server would leave its children and its shared memory behind.
        self.server.signal("QUIT");
        let pid_file = self.directory.path().join("data/postmaster.pid");
        for _ in (0..500).take_while(|_| pid_file.exists()) {
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
    }
}
