//! The mesh's certificate authority. Pure: time comes in with each call, in seconds since the Unix epoch.
//!
//! Halfway through a root's life its successor is made and trusted. It starts to sign halfway through what is left,
//! when every sidecar and the API server have long known it. The old root is trusted until it expires.

use std::time::Duration;

use rcgen::{
    BasicConstraints, CertificateParams, CertificateSigningRequestParams, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose, SanType,
};
use sagamesh_net::tls::{self, SHARED_NAME};
use sagamesh_wire::{Certificate, Identity};
use serde::{Deserialize, Serialize};

/// Certificates are backdated, for nodes whose clocks are behind.
const SKEW: u64 = 3600;

pub type Error = rcgen::Error;

/// Oldest first, and never empty once rotated.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Roots(Vec<Root>);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Root {
    certificate: String,
    key: String,
    made_at: u64,
    expires_at: u64,
}

#[derive(PartialEq)]
pub struct Authority {
    pub roots: Roots,
    pub leaf_lifetime: Duration,
    /// By which the API server reaches the webhooks.
    pub operator_names: Vec<String>,
}

pub fn now() -> u64 {
    sagamesh_wire::time::now() as u64 / 1000
}

fn params(name: &str, now: u64, expires_at: u64) -> CertificateParams {
    let at = |seconds| rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(seconds);
    let mut params = CertificateParams::default();
    (params.not_before, params.not_after) = (at(now.saturating_sub(SKEW)), at(expires_at));
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

impl Roots {
    /// The roots that there should be now.
    pub fn rotated(&self, lifetime: Duration, now: u64) -> Result<Self, Error> {
        let mut roots: Vec<_> = self.0.iter().filter(|root| now < root.expires_at).cloned().collect();
        if roots.last().is_none_or(|newest| now >= newest.made_at.midpoint(newest.expires_at)) {
            let (key, expires_at) = (tls::generate_key()?, now + lifetime.as_secs());
            let mut params = params(&format!("Sagamesh root {now}"), now, expires_at);
            params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
            params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
            roots.push(Root {
                certificate: params.self_signed(&key)?.pem(),
                key: key.serialize_pem(),
                made_at: now,
                expires_at,
            });
        }
        Ok(Self(roots))
    }

    pub fn bundle(&self) -> String {
        self.0.iter().map(|root| root.certificate.as_str()).collect()
    }

    /// Of the newest root.
    pub fn expires_at(&self) -> u64 {
        self.0.last().map_or(0, |root| root.expires_at)
    }

    fn signer(&self, now: u64) -> Option<&Root> {
        let in_office = self.0.windows(2).find(|pair| now < pair[1].made_at.midpoint(pair[0].expires_at));
        in_office.map_or(self.0.last(), <[Root]>::first)
    }
}

impl Authority {
    /// For a process whose sidecars do not outlive it.
    pub fn ephemeral() -> Result<Self, Error> {
        let year = Duration::from_hours(24 * 365);
        Ok(Self {
            roots: Roots::default().rotated(year, now())?,
            leaf_lifetime: Duration::from_hours(24),
            operator_names: Vec::new(),
        })
    }

    /// Takes only the public key from the request. Also gives the time until the certificate should be renewed.
    pub fn issue(&self, identity: &Identity, request: &str, now: u64) -> Result<(Certificate, Duration), Error> {
        let root = self.roots.signer(now).ok_or(Error::CouldNotParseCertificate)?;
        let expires_at = root.expires_at.min(now + self.leaf_lifetime.as_secs());
        let mut params = params("Sagamesh workload", now, expires_at);
        params.subject_alt_names =
            vec![SanType::DnsName(SHARED_NAME.try_into()?), SanType::URI(identity.uri().try_into()?)];
        for name in self.operator_names.iter().filter(|_| *identity == Identity::Operator) {
            params.subject_alt_names.push(SanType::DnsName(name.as_str().try_into()?));
        }
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        params.use_authority_key_identifier_extension = true;
        let issuer = Issuer::from_ca_cert_pem(&root.certificate, KeyPair::from_pem(&root.key)?)?;
        let leaf = params.signed_by(&CertificateSigningRequestParams::from_pem(request)?.public_key, &issuer)?.pem();
        let renew_in = Duration::from_secs(expires_at.saturating_sub(now).max(2)) / 2;
        Ok((Certificate { leaf, roots: self.roots.bundle(), expires_at }, renew_in))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_root_is_trusted_well_before_it_signs_and_well_after() {
        let mut roots = Roots::default();
        for now in (0..1000).step_by(5) {
            roots = roots.rotated(Duration::from_secs(200), now).unwrap();
            let signer = roots.signer(now).unwrap();
            assert!(roots.0.len() <= 2 && signer.expires_at >= now + 50, "at {now}");
            assert!(signer.made_at == 0 || signer.made_at + 50 <= now, "at {now}");
        }
        assert!(roots.0[0].made_at >= 800);
    }
}
