//! Child processes, which end with the test.

use std::{
    ffi::OsStr,
    fs::File,
    process::{Output, Stdio},
    time::Duration,
};

use tempfile::NamedTempFile;
use tokio::{
    io::AsyncWriteExt,
    process::{Child, Command},
};

use crate::{TIMEOUT, eventually};

pub struct Process {
    child: Child,
    log: NamedTempFile,
}

/// With no proxy and no kubeconfig of the user's.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for name in ["http_proxy", "https_proxy", "all_proxy", "no_proxy"] {
        command.env_remove(name).env_remove(name.to_uppercase());
    }
    command.env("KUBECONFIG", "/dev/null").env_remove("SAGAMESH_SERVER").kill_on_drop(true).stdin(Stdio::null());
    command
}

/// With the packages that the tests need.
pub fn python() -> Command {
    command(crate::repository().join("tests/python"))
}

pub async fn finish(command: &mut Command, input: &[u8]) -> Output {
    let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = spawned.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}; run tests/run"));
    let mut stdin = child.stdin.take().unwrap();
    let feed = async move { drop(stdin.write_all(input).await) };
    let ended = tokio::time::timeout(3 * TIMEOUT, async { tokio::join!(feed, child.wait_with_output()).1 }).await;
    ended.unwrap_or_else(|_| panic!("{command:?} does not end")).unwrap()
}

/// What it printed, or what it complained of.
pub async fn attempt(command: &mut Command, input: &str) -> Result<String, String> {
    let Output { status, stdout, stderr } = finish(command, input.as_bytes()).await;
    let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    if status.success() { Ok(stdout) } else { Err(stdout + &stderr) }
}

pub async fn succeed(command: &mut Command) -> String {
    attempt(command, "").await.unwrap_or_else(|output| panic!("{:?} failed:\n{output}", command.as_std()))
}

#[derive(Default)]
struct CpuTime {
    own: Duration,
    of_ended_children: Duration,
}

fn cpu_time(id: &str) -> CpuTime {
    let Ok(stat) = std::fs::read_to_string(format!("/proc/{id}/stat")) else { return CpuTime::default() };
    let mut fields = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11);
    let mut next = || Duration::from_millis(10 * fields.next().unwrap().parse::<u64>().unwrap());
    // Each is given for user mode, and then for the kernel.
    CpuTime { own: next() + next(), of_ended_children: next() + next() }
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let file = || File::options().append(true).open(log.path()).unwrap();
        let spawned = command.stdout(file()).stderr(file()).spawn();
        Self { child: spawned.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}; run tests/run")), log }
    }

    pub fn id(&self) -> u32 {
        self.child.id().unwrap()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.log.path()).unwrap()).into()
    }

    pub async fn says(&mut self, words: &str) {
        self.says_again(words, 0).await;
    }

    /// Waits until it has said these words more than this many times.
    pub async fn says_again(&mut self, words: &str, times: usize) {
        eventually(&format!("the process says {words:?}"), async || {
            assert!(self.child.try_wait().unwrap().is_none(), "the process ended before it said {words:?}");
            (self.log().matches(words).count() > times).then_some(())
        })
        .await;
    }

    /// With the shell's own `kill`, since an image that only builds may have no other.
    pub fn signal(&self, name: &str) {
        if let Some(id) = self.child.id() {
            std::process::Command::new("sh").args(["-c", &format!("kill -s {name} {id}")]).status().unwrap();
        }
    }

    pub async fn stop(&mut self, signal: &str) {
        self.signal(signal);
        tokio::time::timeout(TIMEOUT, self.child.wait()).await.expect("the process ends").unwrap();
    }

    /// In user and kernel mode together, to a hundredth of a second.
    pub fn cpu_time(&self) -> Duration {
        cpu_time(&self.id().to_string()).own
    }

    /// The same with its children, both those that run and those that have ended.
    pub fn cpu_time_with_children(&self) -> Duration {
        let id = self.id().to_string();
        let children = std::fs::read_to_string(format!("/proc/{id}/task/{id}/children")).unwrap();
        children.split_whitespace().chain([&*id]).map(cpu_time).map(|time| time.own + time.of_ended_children).sum()
    }

    /// The most memory that it has had resident, in KiB.
    pub fn peak_memory(&self) -> u64 {
        self.memory("VmHWM:")
    }

    /// What it has resident now, without the program's own pages and other files, in KiB.
    pub fn private_memory(&self) -> u64 {
        self.memory("RssAnon:")
    }

    fn memory(&self, field: &str) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        status.lines().find_map(|line| line.strip_prefix(field)?.trim().strip_suffix(" kB")?.parse().ok()).unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            eprintln!(
                "--- the end of a process's log:\n{}",
                &log[log.floor_char_boundary(log.len().saturating_sub(2000))..]
            );
        }
    }
}
