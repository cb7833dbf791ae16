//! A workload's key and certificate, and mutual TLS with them.
//!
//! Every certificate is valid for one shared DNS name, which satisfies rustls. Who the peer is stands in the
//! certificate's URI name, and is checked after the handshake, before a byte is sent.

use std::{io, sync::Arc, time::Duration};

use parking_lot::RwLock;
use rcgen::{CertificateParams, KeyPair};
use rustls::{
    ClientConfig, CommonState, ConfigBuilder, NamedGroup, RootCertStore, ServerConfig, WantsVerifier,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
    server::WebPkiClientVerifier,
};
use sagamesh_wire::{Certificate, Identity, Preface};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::{
    dial::{Stream, within},
    frames,
};

pub const SHARED_NAME: &str = "mesh.sagamesh";
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot make or read the private key: {0}")]
    Key(#[from] rcgen::Error),
    #[error("a certificate is not valid PEM: {0}")]
    Pem(#[from] rustls::pki_types::pem::Error),
    #[error("the certificate cannot be used: {0}")]
    Certificate(#[from] rustls::Error),
    #[error("the trusted roots cannot be used: {0}")]
    Roots(#[from] rustls::server::VerifierBuilderError),
}

/// The key never leaves the process and its state file. The certificate is replaced as the operator renews it.
pub struct Credentials {
    key: KeyPair,
    current: RwLock<Option<Arc<Current>>>,
}

struct Current {
    certificate: Certificate,
    client: TlsConnector,
    mutual: TlsAcceptor,
    open: TlsAcceptor,
}

impl Credentials {
    pub fn generate() -> Result<Self, Error> {
        Ok(Self { key: generate_key()?, current: RwLock::default() })
    }

    pub fn restore(key: &str, certificate: Certificate) -> Result<Self, Error> {
        let credentials = Self { key: KeyPair::from_pem(key)?, current: RwLock::default() };
        credentials.install(certificate)?;
        Ok(credentials)
    }

    pub fn key_pem(&self) -> String {
        self.key.serialize_pem()
    }

    pub fn signing_request(&self) -> Result<String, Error> {
        Ok(CertificateParams::default().serialize_request(&self.key)?.pem()?)
    }

    pub fn certificate(&self) -> Option<Certificate> {
        self.current.read().as_ref().map(|current| current.certificate.clone())
    }

    pub fn identity(&self) -> Option<Identity> {
        named_in(&CertificateDer::from_pem_slice(self.certificate()?.leaf.as_bytes()).ok()?)
    }

    pub fn install(&self, certificate: Certificate) -> Result<(), Error> {
        let roots = roots(&certificate.roots)?;
        let chain = vec![CertificateDer::from_pem_slice(certificate.leaf.as_bytes())?];
        let key = || PrivateKeyDer::Pkcs8(self.key.serialize_der().into());
        let mut client = client()?.with_root_certificates(roots.clone()).with_client_auth_cert(chain.clone(), key())?;
        // Sessions are remembered by name, and every peer has the same one.
        client.resumption = rustls::client::Resumption::disabled();
        let verifier = WebPkiClientVerifier::builder_with_provider(roots, provider()).build()?;
        let mut mutual = server()?.with_client_cert_verifier(verifier).with_single_cert(chain.clone(), key())?;
        mutual.send_tls13_tickets = 0;
        let open = server()?.with_no_client_auth().with_single_cert(chain, key())?;
        *self.current.write() = Some(Arc::new(Current {
            certificate,
            client: Arc::new(client).into(),
            mutual: Arc::new(mutual).into(),
            open: Arc::new(open).into(),
        }));
        Ok(())
    }

    fn current(&self) -> io::Result<Arc<Current>> {
        self.current.read().clone().ok_or_else(|| io::Error::other("the operator has not issued a certificate yet"))
    }

    pub async fn connect(&self, tcp: TcpStream, expected: &Identity) -> io::Result<Stream> {
        connect(&self.current()?.client, tcp, expected).await
    }

    /// Takes another sidecar's connection, up to the end of its preface.
    pub async fn accept(&self, tcp: TcpStream) -> io::Result<(Stream, Identity, Preface)> {
        within(HANDSHAKE_TIMEOUT, async {
            let mut stream = self.current()?.mutual.accept(tcp).await?;
            let identity = peer(stream.get_ref().1)?;
            let preface = frames::read(&mut stream, frames::MAX_GREETING).await?;
            Ok((Box::new(stream) as Stream, identity, preface))
        })
        .await
    }

    /// For clients that have no certificate of ours: the API server, and sidecars that come to ask for one.
    pub async fn accept_anyone(&self, tcp: TcpStream) -> io::Result<Stream> {
        let mut stream = within(HANDSHAKE_TIMEOUT, self.current()?.open.accept(tcp)).await?;
        stream.get_mut().1.set_buffer_limit(Some(frames::ONE_WRITE));
        Ok(Box::new(stream))
    }
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but it builds with nothing but a C compiler")]
pub fn provider() -> Arc<CryptoProvider> {
    let mut provider = rustls::crypto::ring::default_provider();
    provider.kx_groups.sort_by_key(|group| group.name() != NamedGroup::X25519);
    Arc::new(provider)
}

/// A server that has P-384 takes it whenever it is offered, even at the cost of another round trip.
pub fn server_provider() -> Arc<CryptoProvider> {
    let mut provider = Arc::unwrap_or_clone(provider());
    provider.kx_groups.retain(|group| group.name() != NamedGroup::secp384r1);
    Arc::new(provider)
}

/// The libraries prefer P-384, for keys and for their exchange, which in ring makes a handshake many times dearer.
pub fn generate_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

pub fn client() -> Result<ConfigBuilder<ClientConfig, WantsVerifier>, rustls::Error> {
    ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()
}

/// For servers outside the mesh: these certificates, or else the system's.
pub fn outside_roots(trusted: Option<Vec<CertificateDer<'static>>>) -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted.unwrap_or_else(|| rustls_native_certs::load_native_certs().certs));
    roots
}

pub fn outside_client(trusted: Option<Vec<CertificateDer<'static>>>) -> ClientConfig {
    client().expect("ring has TLS 1.2 and 1.3").with_root_certificates(outside_roots(trusted)).with_no_client_auth()
}

/// Starts TLS with such a server.
pub async fn connect_outside(config: Arc<ClientConfig>, tcp: TcpStream, host: &str) -> io::Result<Stream> {
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    Ok(Box::new(TlsConnector::from(config).connect(name, tcp).await?))
}

fn server() -> Result<ConfigBuilder<ServerConfig, WantsVerifier>, rustls::Error> {
    ServerConfig::builder_with_provider(server_provider()).with_protocol_versions(&[&rustls::version::TLS13])
}

pub async fn connect_to_operator(tcp: TcpStream, trusted: &str) -> io::Result<Stream> {
    let roots = roots(trusted).map_err(io::Error::other)?;
    let config = client().map_err(io::Error::other)?.with_root_certificates(roots).with_no_client_auth();
    connect(&Arc::new(config).into(), tcp, &Identity::Operator).await
}

async fn connect(connector: &TlsConnector, tcp: TcpStream, expected: &Identity) -> io::Result<Stream> {
    let stream = connector.connect(ServerName::try_from(SHARED_NAME).map_err(io::Error::other)?, tcp).await?;
    match peer(stream.get_ref().1)? {
        found if found == *expected => Ok(Box::new(stream)),
        found => Err(io::Error::other(format!("expected {expected} at this address, and found {found}"))),
    }
}

fn roots(pem: &str) -> Result<Arc<RootCertStore>, Error> {
    let mut store = RootCertStore::empty();
    for root in CertificateDer::pem_slice_iter(pem.as_bytes()) {
        store.add(root?)?;
    }
    Ok(Arc::new(store))
}

fn named_in(certificate: &CertificateDer<'_>) -> Option<Identity> {
    webpki::EndEntityCert::try_from(certificate).ok()?.valid_uri_names().find_map(Identity::from_uri)
}

fn peer(connection: &CommonState) -> io::Result<Identity> {
    let identity = connection.peer_certificates().and_then(|chain| named_in(chain.first()?));
    identity.ok_or_else(|| io::Error::other("the peer's certificate names no identity"))
}

#[cfg(test)]
mod tests {
    use rustls::HandshakeKind;

    use super::*;

    #[tokio::test]
    async fn a_handshake_takes_one_round_trip_and_the_cheap_key_exchange() {
        let credentials = Credentials::generate().unwrap();
        let leaf = CertificateParams::new([SHARED_NAME.into()]).unwrap().self_signed(&credentials.key).unwrap().pem();
        credentials.install(Certificate { roots: leaf.clone(), leaf, expires_at: u64::MAX }).unwrap();
        let current = credentials.current().unwrap();
        for acceptor in [&current.mutual, &current.open] {
            let (near, far) = tokio::io::duplex(64 << 10);
            let connecting = current.client.connect(SHARED_NAME.try_into().unwrap(), near);
            let (client, _server) = tokio::try_join!(connecting, acceptor.accept(far)).unwrap();
            let connection = client.get_ref().1;
            assert_eq!(connection.negotiated_key_exchange_group().unwrap().name(), NamedGroup::X25519);
            assert_eq!(connection.handshake_kind(), Some(HandshakeKind::Full));
        }
    }
}
