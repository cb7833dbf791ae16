//! The file that lets a sidecar restart while the operator is away. It lives in a memory volume of the pod.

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

pub async fn keep(link: Arc<Link>, path: PathBuf) {
    loop {
        let configuration = link.next_configuration().await;
        let Some(certificate) = link.credentials.certificate() else { continue };
        if let Err(error) = write(&path, &State { key: link.credentials.key_pem(), certificate, configuration }) {
            tracing::warn!(%error, "cannot save the configuration");
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

fn write(path: &Path, state: &State) -> io::Result<()> {
    let draft = path.with_extension("new");
    let mut file = fs::OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    file.write_all(&serde_json::to_vec(state)?)?;
    fs::rename(draft, path)
}
