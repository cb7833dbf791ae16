//! The files that let a sidecar start again.
//!
//! Its state, with its key, lets it do so while the operator is away, and lives in a memory volume of the pod. A reboot of
//! the node empties that, so what is no secret is on disk too: the roots, since those that the pod was created with may have
//! expired, and what the pod serves, since the operator may be gone for good.

use std::{
    fs,
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use sagamesh_net::tls::Credentials;
use sagamesh_wire::Certificate;
use serde::{Deserialize, Serialize};

use crate::link::{Configuration, Link};

const ROOTS: &str = "roots.pem";
const SERVED: &str = "served.json";
/// An application that starts before its sidecar has a certificate is refused by every `allow`.
const OPERATOR_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Serialize, Deserialize)]
struct State {
    key: String,
    certificate: Certificate,
    configuration: Configuration,
}

pub fn restore(path: &Path) -> io::Result<Arc<Link>> {
    let read = || {
        let state: State = serde_json::from_slice(&fs::read(path)?)?;
        let link = Link::new(Credentials::restore(&state.key, state.certificate).map_err(io::Error::other)?);
        link.restore(state.configuration);
        io::Result::Ok(link)
    };
    read().or_else(|error| {
        if error.kind() != io::ErrorKind::NotFound {
            tracing::warn!(%error, "the saved state cannot be read; waiting for the operator");
        }
        Ok(Link::new(Credentials::generate().map_err(io::Error::other)?))
    })
}

pub fn saved_roots(disk: &Path) -> String {
    fs::read_to_string(disk.join(ROOTS)).unwrap_or_default()
}

/// Lets the pod start with its last `allow` and no identity, if the operator stays away.
pub async fn do_without_operator(link: Arc<Link>, disk: PathBuf) {
    tokio::time::sleep(OPERATOR_TIMEOUT).await;
    if !link.is_configured()
        && let Some(served) = fs::read(disk.join(SERVED)).ok().and_then(|json| serde_json::from_slice(&json).ok())
    {
        tracing::warn!("starting without the operator, and so without a certificate");
        link.restore(Configuration { served, destinations: Vec::new() });
    }
}

pub async fn keep(link: Arc<Link>, state_file: PathBuf, disk: Option<PathBuf>) {
    let mut on_disk = [Vec::new(), Vec::new()];
    loop {
        let configuration = link.next_configuration().await;
        let Some(certificate) = link.credentials.certificate() else { continue };
        let state = State { key: link.credentials.key_pem(), certificate, configuration };
        let mut save = || {
            write(&state_file, &serde_json::to_vec(&state)?)?;
            let lasting =
                [state.certificate.roots.clone().into_bytes(), serde_json::to_vec(&state.configuration.served)?];
            if let Some(disk) = disk.as_ref().filter(|_| lasting != on_disk) {
                write(&disk.join(ROOTS), &lasting[0])?;
                write(&disk.join(SERVED), &lasting[1])?;
                on_disk = lasting;
            }
            io::Result::Ok(())
        };
        if let Err(error) = save() {
            tracing::warn!(%error, "cannot save the configuration");
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

fn write(path: &Path, content: &[u8]) -> io::Result<()> {
    let draft = path.with_extension("new");
    let mut file = fs::OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    file.write_all(content)?;
    file.sync_data()?;
    fs::rename(draft, path)
}
