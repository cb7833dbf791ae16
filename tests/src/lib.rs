//! What the end-to-end suites share: real processes, scripted services and a plain HTTP client.
#![expect(clippy::unwrap_used, reason = "in a test's support, as in a test, a failure is a panic")]

pub mod barrier;
pub mod browser;
pub mod chaos;
pub mod client;
pub mod dev;
pub mod event_soak;
pub mod issuer;
pub mod kubernetes;
pub mod layout;
pub mod mock;
pub mod nats;
pub mod nats_account;
pub mod outbox;
pub mod postgres;
pub mod process;
pub mod prometheus;
pub mod relay;
pub mod soak;
pub mod store;

use std::{
    net::{IpAddr, Ipv4Addr},
    path::{Path, PathBuf},
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    time::Duration,
};

/// Only a test that is going to fail waits this long.
pub const TIMEOUT: Duration = Duration::from_secs(90);

/// Polls until `check` gives a value.
pub async fn eventually<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let (began, mut pause) = (tokio::time::Instant::now(), Duration::from_millis(5));
    loop {
        if let Some(value) = check().await {
            return value;
        }
        assert!(began.elapsed() < TIMEOUT, "gave up waiting until {what}");
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(200));
    }
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    eventually(what, async || holds().await.then_some(())).await;
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// One of the workspace's programs, of the same profile as this one.
pub fn binary(name: &str) -> PathBuf {
    let exe = std::env::current_exe().unwrap();
    let found = exe.ancestors().skip(1).take(2).map(|directory| directory.join(name)).find(|path| path.is_file());
    found.unwrap_or_else(|| panic!("{name} is not built; run tests/run"))
}

/// A loopback address that nothing else uses, so that a fixed port on it is free, and stays free across a restart.
pub fn private_address() -> IpAddr {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let (process, taken) = (std::process::id() % 4000 + 16, TAKEN.fetch_add(1, Relaxed) + 1);
    Ipv4Addr::from_bits(127 << 24 | process << 12 | taken).into()
}
