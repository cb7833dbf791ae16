//! What every measurement shares: a directory on disk, the service behind it all, and the peers that are installed.

use std::{
    cell::RefCell,
    collections::BTreeSet,
    fs,
    net::{IpAddr, SocketAddr},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use sagamesh_tests::{
    client::Call,
    private_address,
    process::{Process, attempt, command},
    repository, until,
};
use tempfile::TempDir;
use tokio::{net::TcpStream, process::Command};

use crate::{Options, report::Report};

pub const SMALL: usize = 256;
pub const LARGE: usize = 1 << 20;
/// One gRPC message of 251 bytes.
pub const MESSAGE: [u8; SMALL] = {
    let mut message = [b'x'; SMALL];
    (message[0], message[1], message[2], message[3], message[4]) = (0, 0, 0, 0, 251);
    message
};

pub struct Stage {
    pub options: Options,
    pub report: Report,
    /// HTTP/1.1 on port 8080, and HTTP/2 on 8081.
    pub upstream: IpAddr,
    service: Option<Process>,
    missing: RefCell<BTreeSet<String>>,
    directory: TempDir,
}

pub fn peer(name: &str) -> PathBuf {
    Path::new(&std::env::var("SAGAMESH_PEERS").unwrap_or("/var/tmp/sagamesh-peers".into())).join(name)
}

pub fn peer_file(name: &str) -> PathBuf {
    repository().join("tests/peers").join(name)
}

pub async fn listening(address: SocketAddr) {
    until(&format!("{address} listens"), async || TcpStream::connect(address).await.is_ok()).await;
}

/// The same command, kept to one core.
pub fn pinned(core: u8, original: &Command) -> Command {
    let (original, mut pinned) = (original.as_std(), command("taskset"));
    pinned.args(["-c", &core.to_string()]).arg(original.get_program()).args(original.get_args());
    pinned.envs(original.get_envs().filter_map(|(name, value)| Some((name, value?))));
    pinned
}

impl Stage {
    pub async fn set(options: Options) -> Self {
        let directory = tempfile::tempdir().unwrap();
        fs::set_permissions(&directory, fs::Permissions::from_mode(0o755)).unwrap();
        fs::write(directory.path().join("large"), "x".repeat(LARGE)).unwrap();
        fs::File::create(directory.path().join("large-file")).and_then(|file| file.set_len(256 << 20)).unwrap();
        fs::write(directory.path().join("message"), MESSAGE).unwrap();
        let (report, missing) = Default::default();
        let mut stage = Self { options, report, upstream: private_address(), service: None, missing, directory };
        let mut nginx = stage.nginx("upstream.nginx", &[("small", &"x".repeat(SMALL))]);
        stage.service = Some(Process::spawn(&mut nginx));
        listening(stage.service_address()).await;
        stage
    }

    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    pub fn service_address(&self) -> SocketAddr {
        (self.upstream, 8080).into()
    }

    /// Lets the service run on these cores.
    pub async fn pin_service(&self, cores: &str) {
        let service = self.service.as_ref().unwrap().id().to_string();
        attempt(command("taskset").args(["-pc", cores, &service]), "").await.unwrap();
    }

    /// How many requests have reached the service.
    pub async fn served(&self) -> u64 {
        let page = Call::new(self.service_address(), "service", "GET /count").send().await;
        page.text().lines().nth(2).and_then(|line| line.split_whitespace().nth(2)?.parse().ok()).unwrap()
    }

    /// Copies one of the peers' files, with each `@name@` replaced.
    pub fn configure(&self, name: &str, values: &[(&str, &str)]) -> PathBuf {
        let text = fs::read_to_string(peer_file(name)).unwrap().replace("@upstream@", &self.upstream.to_string());
        let text = values.iter().fold(text, |text, (name, value)| text.replace(&format!("@{name}@"), value));
        let path = self.directory().join(format!("{}-{name}", fastrand::u32(..)));
        fs::write(&path, text).unwrap();
        path
    }

    pub fn nginx(&self, name: &str, values: &[(&str, &str)]) -> Command {
        let mut nginx = command("/usr/sbin/nginx");
        nginx.args(["-e", "stderr", "-p"]).arg(self.directory()).arg("-c").arg(self.configure(name, values));
        nginx
    }

    /// Whether the subject was asked for, and what it needs is installed.
    pub fn includes(&self, subject: &str, needs: Option<PathBuf>) -> bool {
        let only = &self.options.only;
        let is_wanted =
            only.is_empty() || only.iter().any(|word| subject.to_lowercase().contains(&word.to_lowercase()));
        let is_installed = needs.is_none_or(|program| program.exists());
        if is_wanted && !is_installed {
            self.note_missing(subject);
        }
        is_wanted && is_installed
    }

    pub fn note_missing(&self, subject: &str) {
        self.missing.borrow_mut().insert(subject.into());
    }

    /// The hardware, the versions, and what was left out.
    pub async fn conditions(&self) -> String {
        let script = r#"
            peers=$1
            say() { found=$(eval "$2" 2>&1 | grep -oE '[0-9]+(\.[0-9]+)+' | head -n 1); echo -n "${found:+, $1 $found}"; }
            echo -n "$(nproc) cores of $(sed -n 's/^model name\s*: //p;T;q' /proc/cpuinfo), "
            echo -n "$(awk '/MemTotal/ {printf "%.0f", $2 / 2^20}' /proc/meminfo) GiB, $(findmnt -no FSTYPE -T .)"
            say Linux 'uname -r'; say HAProxy '/usr/sbin/haproxy -v'; say nginx '/usr/sbin/nginx -v'
            say Envoy '$peers/envoy --version'; say Traefik '$peers/conda/bin/traefik version'
            say Restate '$peers/restate-server --version'; say 'on Node' '$peers/conda/bin/node --version'
            say Temporal '$peers/conda/bin/temporal --version | grep -o Server.*'
            say DBOS '$peers/python/bin/pip list | grep ^dbos'
            say NATS '/usr/sbin/nats-server -v'; say PostgreSQL 'psql --version'"#;
        let mut shell = command("bash");
        shell.args(["-c", script, "-"]).arg(peer("")).current_dir(self.directory());
        let Options { rounds, seconds, .. } = self.options;
        let machine = attempt(&mut shell, "").await.unwrap();
        let mut text = format!("\nMedians of {rounds} rounds of {seconds} s.\n{machine}.\n");
        if let missing @ [_, ..] = &Vec::from_iter(self.missing.take())[..] {
            text += &format!("\n**Missing:** {}. `tests/peers/install` installs the peers.\n", missing.join(", "));
        }
        text
    }
}
