//! When a keyed call's response is passed on, with an operator that grants every claim and never confirms a record.

use http::HeaderName;
use sagamesh_net::{frames, tls::Credentials};
use sagamesh_wire::{
    Certificate, Decision, Digest, Idempotency, Identity, OperatorReply, OperatorRequest, ServicePort, ToOperator,
    ToSidecar,
};
use tokio::{io::DuplexStream, sync::mpsc};

use super::*;
use crate::link;

struct Responds(u16);

impl Forwarder for Responds {
    async fn carry(&self, _: &mut Outgoing) -> Result<Response<Body>, NoResponse> {
        Ok(Response::builder().status(self.0).body(Body::empty()).unwrap())
    }
}

async fn operate(mut stream: DuplexStream, certificate: Certificate, records: mpsc::Sender<()>) -> std::io::Result<()> {
    frames::write(&mut stream, &ToSidecar::Certificate(certificate)).await?;
    loop {
        match frames::read(&mut stream, frames::MAX_MESSAGE).await? {
            ToOperator::Request { id, request } if matches!(*request, OperatorRequest::Claim { .. }) => {
                let reply = OperatorReply::Decision(Decision::Deliver);
                frames::write(&mut stream, &ToSidecar::Reply { id, reply }).await?;
            }
            ToOperator::Request { request, .. } if matches!(*request, OperatorRequest::Record { .. }) => {
                let _ = records.try_send(());
            }
            _ => frames::write(&mut stream, &ToSidecar::Pong).await?,
        }
    }
}

/// Whether the response of the engine's call with these headers was held back for its record.
async fn is_held_back(names: &[HeaderName], barrier: Option<Digest>, status: u16) -> bool {
    let credentials = Credentials::generate().unwrap();
    let key = rcgen::KeyPair::from_pem(&credentials.key_pem()).unwrap();
    let leaf = rcgen::CertificateParams::default().self_signed(&key).unwrap().pem();
    let certificate = Certificate { roots: leaf.clone(), leaf, expires_at: u64::MAX };
    let (link, (records, mut recorded)) = (Link::new(credentials), mpsc::channel(1));
    tokio::spawn(link.clone().maintain(move || {
        let (near, far) = tokio::io::duplex(64 << 10);
        tokio::spawn(operate(far, certificate.clone(), records.clone()));
        std::future::ready(Ok(link::Connection { stream: Box::new(near), token: String::new() }))
    }));
    link.connected().await;

    let inbound = Inbound::new(link, Memory::default(), Drain::default(), None);
    let port = ServicePort { service: ServiceName::new("shop", "pay"), port: 80 };
    let served = Served { port, target_port: 80, protocol: Protocol::Http, policy: None };
    let rules = Rules { idempotency: Some(Idempotency { barrier, ..Idempotency::default() }), ..Rules::NONE };
    let ours = names.iter().cloned().chain([headers::SAGA]).map(|name| (name, "shop/checkout".parse().unwrap()));
    let (ours, operator) = (HeaderMap::from_iter(ours), Caller::Known(Identity::Operator));
    let request = Request::post("/").header(headers::IDEMPOTENCY_KEY, "key").body(Body::empty()).unwrap();
    let keyed = Keyed::recognize(&request, &ours, &Principal::new(&operator, &ours), &served, &rules).unwrap().unwrap();

    let began = Instant::now();
    let response = keyed.deliver_once(&inbound, Arc::new(Responds(status)), request).await.unwrap();
    let is_held_back = began.elapsed() >= Duration::from_secs(1);
    assert_eq!(response.status(), status);
    assert_eq!(timeout(Duration::from_secs(1), recorded.recv()).await, Ok(Some(())), "it is recorded either way");
    is_held_back
}

#[tokio::test(start_paused = true)]
async fn only_the_success_of_a_steps_first_attempt_goes_ahead_of_its_record() {
    let first = [headers::KEY, headers::FIRST_ATTEMPT];
    assert!(!is_held_back(&first, None, 201).await);
    for status in [302, 402, 429, 500] {
        assert!(is_held_back(&first, None, status).await, "{status}");
    }
    assert!(is_held_back(&first, Some(Digest("barrier".into())), 201).await, "behind a barrier");
    assert!(is_held_back(&[headers::KEY], None, 201).await, "a resend");
    assert!(is_held_back(&[headers::FIRST_ATTEMPT], None, 201).await, "under a caller's own key");
}
