//! Whom the engine trusts outside the cluster, and which certificate it shows there.

use std::{
    io,
    path::{Path, PathBuf},
    sync::{Arc, LazyLock},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use sagamesh_net::tls;

/// The files are read again this often, so that a renewed certificate needs no restart.
const REREAD: Duration = Duration::from_secs(10);

static SYSTEM_ROOTS: LazyLock<RootCertStore> = LazyLock::new(|| tls::outside_roots(None));

#[derive(Clone, Default, clap::Args)]
pub struct Trust {
    /// Certificates in PEM that outside hosts may be signed by, beside the system's.
    #[arg(long = "egress-ca", value_name = "FILE")]
    ca: Option<PathBuf>,
    /// A directory with tls.crt and tls.key, for the outside hosts that ask for a client's certificate.
    #[arg(long = "egress-client-certificate", value_name = "DIRECTORY")]
    client_certificate: Option<PathBuf>,
    #[arg(skip)]
    latest: Arc<Mutex<Option<Configs>>>,
}

struct Configs {
    http1: Arc<ClientConfig>,
    http2: Arc<ClientConfig>,
    read_at: Instant,
}

fn unreadable(path: &Path, cause: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("{} cannot be used: {cause}", path.display()))
}

fn certificates(path: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(all) if all.is_empty() => Err(unreadable(path, "it has no certificate in PEM")),
        read => read.map_err(|error| unreadable(path, error)),
    }
}

impl Trust {
    /// Fails if the files cannot be used.
    pub fn check(&self) -> io::Result<()> {
        if self.ca.is_none() && self.client_certificate.is_none() { Ok(()) } else { self.config(false).map(drop) }
    }

    pub(super) fn config(&self, is_http2: bool) -> io::Result<Arc<ClientConfig>> {
        let mut latest = self.latest.lock();
        let configs = match latest.take().filter(|configs| configs.read_at.elapsed() < REREAD) {
            Some(configs) => configs,
            None => self.read()?,
        };
        let Configs { http1, http2, .. } = latest.insert(configs);
        Ok(if is_http2 { http2.clone() } else { http1.clone() })
    }

    fn read(&self) -> io::Result<Configs> {
        let mut roots = SYSTEM_ROOTS.clone();
        if let Some(path) = &self.ca {
            certificates(path)?
                .into_iter()
                .try_for_each(|root| roots.add(root))
                .map_err(|error| unreadable(path, error))?;
        }
        let builder = tls::client().map_err(io::Error::other)?.with_root_certificates(roots);
        let http1 = match &self.client_certificate {
            Some(directory) => {
                let key = directory.join("tls.key");
                let key = PrivateKeyDer::from_pem_file(&key).map_err(|error| unreadable(&key, error))?;
                let chain = certificates(&directory.join("tls.crt"))?;
                builder.with_client_auth_cert(chain, key).map_err(|error| unreadable(directory, error))?
            }
            None => builder.with_no_client_auth(),
        };
        let mut http2 = http1.clone();
        http2.alpn_protocols = vec![b"h2".into()];
        Ok(Configs { http1: http1.into(), http2: http2.into(), read_at: Instant::now() })
    }
}
