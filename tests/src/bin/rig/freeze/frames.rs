//! One of each message between a sidecar and the operator, as it goes over the wire.

use std::{sync::Arc, time::Duration};

use sagamesh_crds::circuit_policy::CircuitPolicySpec;
use sagamesh_wire::*;
use serde_json::json;

const TTL: Duration = Duration::from_hours(24);

fn port() -> ServicePort {
    ServicePort { service: ServiceName::new("shop", "payments"), port: 80 }
}

fn respond() -> StoredResponse {
    let headers = Headers(vec![("content-type".into(), "text/plain".into())]);
    StoredResponse { status: 201, headers, body: "receipt".into(), trailers: None }
}

fn policy() -> Option<Arc<Policy>> {
    let route = |name: &str, fallback| json!({"name": name, "match": {"pathPrefix": format!("/{name}")}, "fallback": {name: fallback}});
    let spec = json!({
        "targetRef": {"name": "payments"}, "timeout": "10s", "retry": {}, "breaker": {"slowCall": {"longerThan": "2s"}},
        "bulkhead": {}, "idempotency": {"keys": "required"}, "allow": [{"namespace": "shop", "saga": "checkout"}],
        "routes": [route("respond", json!({"body": "none"})), route("service", json!({"name": "backup"})), route("enqueue", json!({})),
                   {"name": "rates", "match": {"method": "GET"}, "fallback": {"lastGood": {}}}],
    });
    Some(sagamesh_server::policy::compile(&CircuitPolicySpec::read(&spec).unwrap(), &port()).into())
}

fn to_operator() -> Vec<ToOperator> {
    let (service, key, claim) = (port().service, Digest::of(["key"]), ClaimId::random());
    let caller = Caller::Known(Identity::account("shop", "orders"));
    let entry = EntryId { service: service.clone(), key: EntryKey::Client { caller, key: key.clone() } };
    let fingerprint = Fingerprint {
        request: Digest::of(["request"]),
        parts: Some(Digest::of(["parts"])),
        credential: Some(Digest::of(["credential"])),
        context: Some(Digest::of(["context"])),
    };
    let StoredResponse { headers, body, .. } = respond();
    let parcel = StoredRequest { method: "POST".into(), path: "/charges".into(), http2: false, headers, body };
    let endings =
        [Ending::Released, Ending::Died, Ending::Overran, Ending::Responded { status: 201, response: Some(respond()) }];
    let records = endings.map(|ending| OperatorRequest::Record { entry: entry.clone(), claim, ending, ttl: TTL });
    let requests = [
        OperatorRequest::Identify([192, 0, 2, 1].into()),
        OperatorRequest::Claim {
            entry,
            claim: Claim { id: claim, fingerprint, idempotent: false, ttl: TTL, barrier: None, settled_at: None },
        },
        OperatorRequest::Renew {
            entry: EntryId { service: service.clone(), key: EntryKey::Saga("u.a.0.do.0".into()) },
            claim,
        },
        OperatorRequest::Inspect { service: service.clone(), key: key.clone() },
        OperatorRequest::Divert { service, key: key.clone(), to: port(), ttl: TTL },
        OperatorRequest::Runs(parcel.clone()),
        OperatorRequest::Enqueue(Enqueue {
            port: port(),
            parcel,
            idempotent: false,
            key: Some((key.clone(), TTL)),
            credential: key,
            context: None,
        }),
    ];
    let mut messages = vec![
        ToOperator::Hello { token: "token".into(), signing_request: "request".into(), version: sagamesh_wire::VERSION },
        ToOperator::Knows(Target::new("payments", 80), Digest("digest".into())),
        ToOperator::Watch(Target::new("payments", 80)),
        ToOperator::Unwatch(Target::new("192.0.2.2", 80)),
        ToOperator::Breakers(vec![OpenBreaker {
            port: port(),
            endpoint: ([192, 0, 2, 3], 8080).into(),
            route: None,
            since: None,
        }]),
        ToOperator::Ping,
    ];
    messages.extend(
        (1..)
            .zip(requests.into_iter().chain(records))
            .map(|(id, request)| ToOperator::Request { id, request: request.into() }),
    );
    messages
}

fn to_sidecar() -> Vec<ToSidecar> {
    let identity = Identity::account("shop", "payments");
    let sidecar = Some(Sidecar { address: ([192, 0, 2, 3], 7411).into(), identity: identity.clone() });
    let endpoints = vec![Endpoint { address: ([192, 0, 2, 3], 8080).into(), pod: Some("uid".into()), sidecar }];
    let destination = Destination::new(port(), Protocol::Http, endpoints, policy());
    let decisions = [
        Decision::Deliver,
        Decision::Running,
        Decision::Replay(respond()),
        Decision::ResponseNotStored,
        Decision::OutcomeUnknown,
        Decision::Closed { diverted_to: Some(port()) },
        Decision::KeyReused,
        Decision::CredentialChanged,
        Decision::QuotaReached,
    ];
    let replies = [
        OperatorReply::Identity(Some(identity)),
        OperatorReply::Recorded { replays: true },
        OperatorReply::NoEffect(true),
        OperatorReply::Enqueued { location: "/v1".into() },
        OperatorReply::Response(respond()),
        OperatorReply::Unavailable("why".into()),
        OperatorReply::Forbidden("why".into()),
    ];
    let certificate = Some(sagamesh_wire::KeyedChain("chain".into(), "key".into()));
    let change = sagamesh_wire::EndpointChange::between(&destination, &destination).unwrap();
    let mut messages = vec![
        ToSidecar::Refused("why".into()),
        ToSidecar::Certificate(Certificate { leaf: "leaf".into(), roots: "roots".into(), expires_at: 1 }),
        ToSidecar::Served(vec![Served { port: port(), target_port: 8080, protocol: Protocol::Tcp, policy: None }]),
        ToSidecar::Resolved { target: Target::new("payments", 80), destination: Some(destination.into()) },
        ToSidecar::EndpointsChanged { target: Target::new("payments", 80), change: change.into() },
        ToSidecar::Resolved { target: Target::new("192.0.2.2", 80), destination: None },
        ToSidecar::Gateway(
            GatewaySettings { signing_secrets: Vec::new(), name: port().service, spec: "{}".into(), certificate }
                .into(),
        ),
        ToSidecar::Pong,
    ];
    let replies = decisions.map(OperatorReply::Decision).into_iter().chain(replies);
    messages.extend((1..).zip(replies).map(|(id, reply)| ToSidecar::Reply { id, reply }));
    messages
}

/// Each frame's JSON, by who reads it.
pub fn all() -> String {
    let preface = Preface { port: port(), target_port: 8080, protocol: Protocol::Http };
    format!("{:#}\n", json!({"operator": to_operator(), "sidecar": to_sidecar(), "peer": [preface]}))
}
