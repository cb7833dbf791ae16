//! Running the application's probes and HTTP hooks for the kubelet.
//!
//! The kubelet has no identity, so `allow` would refuse it, and a redirected TCP probe would always pass. The injector
//! therefore points each probe at the admin port, which runs exactly that probe and tells only whether it passed.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Request, Response, Version, header};
use rustls::{
    DigitallySignedStruct, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    pki_types::{CertificateDer, ServerName, UnixTime},
};
use sagamesh_net::{
    body::{Body, Buffered},
    dial::{self, Dial, Stream},
    memory::Memory,
    pool::{IDLE_AT_SERVICE, Outgoing, Pool},
    tls,
};
use sagamesh_wire::grpc;
use serde::{Deserialize, Serialize};

const MAX_REDIRECTS: usize = 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Probe {
    /// Where the admin port serves it.
    pub path: String,
    pub port: u16,
    pub kind: Kind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Tcp,
    Http { path: String, headers: Vec<(String, String)>, tls: bool },
    Grpc { service: String },
}

impl Probe {
    /// Has no timeout of its own: it ends when the kubelet hangs up.
    pub async fn run(&self, pod: IpAddr) -> io::Result<()> {
        let address = SocketAddr::new(pod, self.port);
        match &self.kind {
            Kind::Tcp => dial::tcp(address).await.map(drop),
            Kind::Http { path, headers, tls } => get(address, path, headers, *tls).await,
            Kind::Grpc { service } => check_health(address, service).await,
        }
    }
}

async fn send(dial: Dial, request: http::Result<Request<Body>>) -> io::Result<Response<Body>> {
    let outgoing = Outgoing::new(request.map_err(io::Error::other)?, false, &Memory::default());
    Pool::new(dial, IDLE_AT_SERVICE).send(&outgoing, &mut false).await.map_err(io::Error::other)
}

/// As the kubelet does, it follows redirects within the pod, and passes any status from 200 to 399.
async fn get(address: SocketAddr, path: &str, headers: &[(String, String)], tls: bool) -> io::Result<()> {
    let dial = if tls { Dial::new(move || connect_unverified(address)) } else { Dial::endpoint(address) };
    let mut path = format!("/{}", path.strip_prefix('/').unwrap_or(path));
    for _ in 0..MAX_REDIRECTS {
        let mut request = Request::get(&path);
        for (name, value) in headers {
            request = request.header(name, value.as_bytes());
        }
        let host = address.to_string();
        for (name, value) in [("host", host.as_str()), ("user-agent", "kube-probe/sagamesh"), ("accept", "*/*")] {
            if let (Some(headers), Ok(value)) = (request.headers_mut(), HeaderValue::try_from(value)) {
                headers.entry(HeaderName::from_static(name)).or_insert(value);
            }
        }
        let response = send(dial.clone(), request.body(Body::empty())).await?;
        let location = response.headers().get(header::LOCATION).and_then(|location| location.to_str().ok());
        match (response.status().as_u16(), location) {
            (300..400, Some(next)) if next.starts_with('/') && !next.starts_with("//") => path = next.into(),
            (200..400, _) => return Ok(()),
            (status, _) => return Err(io::Error::other(format!("the application answered {status}"))),
        }
    }
    Err(io::Error::other("the application redirects without end"))
}

async fn check_health(address: SocketAddr, service: &str) -> io::Result<()> {
    /// `HealthCheckResponse { status: SERVING }` in its gRPC frame.
    const SERVING: &[u8] = &[0, 0, 0, 0, 2, 0x08, 1];
    // `HealthCheckRequest { service }`: field 1, its length as a varint, and the name.
    let mut message = vec![0x0a];
    let mut length = service.len();
    while length >= 0x80 {
        message.push(length as u8 | 0x80);
        length >>= 7;
    }
    message.push(length as u8);
    message.extend(service.bytes());
    let frame = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();

    let request = Request::post(format!("http://{address}/grpc.health.v1.Health/Check"))
        .version(Version::HTTP_2)
        .header(header::CONTENT_TYPE, "application/grpc")
        .header(header::TE, "trailers")
        .body(Bytes::from(frame).into());
    let body = send(Dial::endpoint(address), request).await?.into_body();
    match Buffered::read(body, 1024, &mut Memory::default().lease()).await {
        Ok(Buffered { data, trailers: Some(trailers) }) if data == SERVING && grpc::status(&trailers) == Some(200) => {
            Ok(())
        }
        _ => Err(io::Error::other("the application is not SERVING")),
    }
}

async fn connect_unverified(address: SocketAddr) -> io::Result<Stream> {
    let config =
        tls::client().map_err(io::Error::other)?.dangerous().with_custom_certificate_verifier(Arc::new(AnyCertificate));
    let connector = tokio_rustls::TlsConnector::from(Arc::new(config.with_no_client_auth()));
    Ok(Box::new(connector.connect(address.ip().into(), dial::tcp(address).await?).await?))
}

/// The kubelet does not verify an HTTPS probe's certificate either, and this connection never leaves the pod.
#[derive(Debug)]
struct AnyCertificate;

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.verify_tls12_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        tls::provider().signature_verification_algorithms.supported_schemes()
    }
}
