//! Where calls go while the operator is away.

use sagamesh_wire::{Allowed, Idempotency, Identity, Sidecar};

use super::*;

const PLAIN: u16 = 80;

/// A Service of two pods, whose caller has no stream. Endpoints are told apart by their ports.
struct Orphan {
    outbound: Arc<Outbound>,
    pods: Script,
    plain: Script,
}

impl Orphan {
    fn new(has_sidecars: bool, rules: Rules, of_pods: &[Act], of_plain: &[Act]) -> Self {
        let (pods, plain) = (Script::default(), Script::default());
        pods.acts.lock().extend(of_pods);
        plain.acts.lock().extend(of_plain);
        let scripts = (pods.clone(), plain.clone());
        let link = Link::with_connector(Connector {
            credentials: Credentials::generate().unwrap().into(),
            service: Box::new(move |endpoint, _| {
                Box::new(if endpoint.address.port() == PLAIN { scripts.1.clone() } else { scripts.0.clone() })
            }),
        });
        let endpoint = |port| {
            let address = ([127, 0, 0, 1], port).into();
            let sidecar = has_sidecars.then(|| Sidecar { address, identity: Identity::account("shop", "svc") });
            Endpoint { address, pod: None, sidecar }
        };
        let (port, policy) = (
            ServicePort { service: ServiceName::new("shop", "svc"), port: 80 },
            Policy { routes: Vec::new(), otherwise: rules },
        );
        let destination = Destination {
            plain: Some(([127, 0, 0, 1], PLAIN).into()),
            ..Destination::new(port, Protocol::Http, vec![endpoint(1), endpoint(2)], Some(policy.into()))
        };
        link.restore(Configuration {
            served: [].into(),
            destinations: vec![(Target::new("svc", 80), destination.into())],
        });
        Self { outbound: Outbound::new(link, Memory::default(), Drain::default()), pods, plain }
    }

    /// The statuses of three POSTs with a key, and the attempts at the pods and at the plain address.
    async fn call_thrice(&self) -> ([u16; 3], usize, usize) {
        let (watched, mut statuses) = (self.outbound.link.watch(&Target::new("svc", 80)).await, [0; 3]);
        for status in &mut statuses {
            let request = Request::post("/").header(headers::IDEMPOTENCY_KEY, "k").body(Body::empty()).unwrap();
            *status = self.outbound.send(&watched, request).await.status().as_u16();
        }
        (statuses, self.pods.attempts.lock().len(), self.plain.attempts.lock().len())
    }
}

#[tokio::test(start_paused = true)]
async fn pods_with_sidecars_are_called_until_one_is_lost_and_others_not_at_all() {
    let (fine, impatient) = ([Respond(200)], Rules { timeout: Some(SECOND), ..Rules::NONE });
    assert_eq!(Orphan::new(true, impatient, &[RespondAfter(HOUR)], &fine).call_thrice().await, ([504; 3], 3, 0));
    assert_eq!(Orphan::new(true, Rules::NONE, &[Respond(500)], &fine).call_thrice().await, ([500; 3], 3, 0));
    assert_eq!(
        Orphan::new(true, Rules::NONE, &[Respond(200), RefuseConnection], &fine).call_thrice().await,
        ([200; 3], 2, 2)
    );
    assert_eq!(Orphan::new(false, Rules::NONE, &fine, &fine).call_thrice().await, ([200; 3], 0, 3));
}

#[tokio::test(start_paused = true)]
async fn where_the_plain_address_is_closed_the_other_pods_go_on_serving() {
    let orphan = Orphan::new(true, Rules::NONE, &[RefuseConnection, Respond(200)], &[RefuseConnection]);
    assert_eq!(orphan.call_thrice().await, ([200; 3], 4, 1));
}

#[tokio::test(start_paused = true)]
async fn the_plain_address_is_tried_again_after_it_led_to_a_pod_that_had_gone() {
    let plain = [Respond(200), RefuseConnection, Respond(200)];
    let orphan = Orphan::new(true, Rules::NONE, &[RefuseConnection], &plain);
    assert_eq!(orphan.call_thrice().await, ([200; 3], 2, 4));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_needs_a_key_or_an_identity_never_goes_to_the_plain_address() {
    let allowed = Allowed { namespace: "shop".into(), service_account: None, saga: None };
    for rules in [
        Rules { allow: Some(vec![allowed]), ..Rules::NONE },
        Rules { idempotency: Some(Idempotency::default()), ..Rules::NONE },
    ] {
        assert_eq!(
            Orphan::new(true, rules, &[RefuseConnection], &[Respond(200)]).call_thrice().await,
            ([502; 3], 6, 0)
        );
    }
}
