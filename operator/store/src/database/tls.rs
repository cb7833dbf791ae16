//! TLS to a PostgreSQL server, and how far its certificate is verified.

use std::{error::Error as StdError, io, sync::Arc};

use rustls::{
    CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime},
    server::ParsedCertificate,
};
use sagamesh_net::tls;
use tokio_postgres_rustls::MakeRustlsConnect;

type Certificates = Vec<CertificateDer<'static>>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verify {
    /// The issuer, and the server's name.
    Name,
    Issuer,
    Nothing,
}

/// Trusts the `named` certificates, or else the system's.
pub fn connector(
    verify: Verify,
    named: Option<Certificates>,
    identity: Option<(Certificates, PrivateKeyDer<'static>)>,
) -> Result<MakeRustlsConnect, Error> {
    let verifier = Verifier {
        // Anyone can get a certificate from a public CA, so that alone shows nothing.
        verify: if verify == Verify::Issuer && named.is_none() { Verify::Name } else { verify },
        roots: tls::outside_roots(named.clone()),
        named: named.unwrap_or_default(),
        algorithms: tls::provider().signature_verification_algorithms,
    };
    let builder = tls::client()?.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    Ok(MakeRustlsConnect::new(match identity {
        Some((chain, key)) => builder.with_client_auth_cert(chain, key)?,
        None => builder.with_no_client_auth(),
    }))
}

/// What would get past this failure, if it is that of a server's certificate.
pub fn remedy(cause: &(dyn StdError + 'static)) -> Option<&'static str> {
    let Error::InvalidCertificate(fault) = cause.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref()? else {
        return None;
    };
    Some(match fault {
        CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. } => {
            "with the server's CA named, sslmode=verify-ca leaves its name unchecked"
        }
        CertificateError::Other(other) if other.0.downcast_ref() == Some(&webpki::Error::UnsupportedCertVersion) => {
            "the server needs an X.509 version 3 certificate"
        }
        CertificateError::UnsupportedSignatureAlgorithmContext { .. }
        | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => {
            "have it signed with SHA-256, or use sslmode=no-verify, which only encrypts"
        }
        _ if is_out_of_date(fault) => "renew it, or use sslmode=no-verify, which only encrypts",
        _ => "name the server's CA, or use sslmode=no-verify, which only encrypts",
    })
}

fn is_out_of_date(fault: &CertificateError) -> bool {
    use CertificateError::{Expired, ExpiredContext, NotValidYet, NotValidYetContext};
    matches!(fault, Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. })
}

#[derive(Debug)]
struct Verifier {
    verify: Verify,
    roots: RootCertStore,
    named: Certificates,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let parsed = ParsedCertificate::try_from(shown)?;
        let issued =
            verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, self.algorithms.all);
        match (self.verify, issued) {
            (Verify::Nothing, _) => {}
            (_, Err(Error::InvalidCertificate(fault))) if is_out_of_date(&fault) => return Err(fault.into()),
            // The very certificate that was named. One that signs itself mostly says that it is a CA, and has no name.
            _ if self.named.contains(shown) => {}
            (Verify::Issuer, issued) => issued?,
            (Verify::Name, issued) => issued.and_then(|()| verify_server_name(&parsed, name))?,
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, shown, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, shown, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
