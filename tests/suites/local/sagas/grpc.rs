//! Steps that call gRPC's own Python server.

use std::net::SocketAddr;

use base64::prelude::*;
use sagamesh_tests::{
    private_address,
    process::{Process, python, succeed},
    repository,
};

use super::*;

const PEERS: &str = "tests/suites/local/peers";
const REFUND: &str =
    "compensate: {url: 'grpc://bank/bank.v1.Bank/Refund', body: {orderId: '${run.id}'}, idempotent: true}";

async fn bank(reflection: &str) -> (Process, SocketAddr) {
    let address = SocketAddr::new(private_address(), 50051);
    let script = repository().join(PEERS).join("grpc_bank.py");
    let mut server = Process::spawn(python().arg(script).args([&address.to_string(), reflection]));
    server.says("serving").await;
    (server, address)
}

fn charge(action: &str, rest: &str) -> String {
    let action = format!("{{url: 'grpc://bank/bank.v1.Bank/Charge', body: '${{input}}', {action}}}");
    format!("{{name: charge, action: {action}, {rest}}}")
}

fn count(server: &Process, line: &str) -> usize {
    server.log().lines().filter(|own| *own == line).count()
}

#[tokio::test]
async fn every_code_has_the_outcome_that_the_manual_gives_it() {
    let manual = std::fs::read_to_string(repository().join("docs/reference/calls.md")).unwrap();
    let names = "OK CANCELLED UNKNOWN INVALID_ARGUMENT DEADLINE_EXCEEDED NOT_FOUND ALREADY_EXISTS PERMISSION_DENIED \
        RESOURCE_EXHAUSTED FAILED_PRECONDITION ABORTED OUT_OF_RANGE UNIMPLEMENTED INTERNAL UNAVAILABLE DATA_LOSS UNAUTHENTICATED";
    let ((server, address), step) =
        (bank("reflection").await, charge("retry: {attempts: 2}", &format!("settleTimeout: 100ms, {REFUND}")));
    for option in ["service", "plain"] {
        let dev =
            dev(manifest("", std::slice::from_ref(&step))).argument(format!("--{option}=bank={address}")).start().await;
        for (code, name) in names.split(' ').enumerate() {
            let row = manual.lines().find(|line| line.starts_with('|') && line.contains(&format!("`{name}`"))).unwrap();
            let [_, _, status, outcome, ..] = Vec::from_iter(row.split('|').map(str::trim))[..] else {
                panic!("{row}")
            };
            let id = format!("{option}-{code}");
            let run = dev.run(&format!("s/{id}"), json!({"order_id": id, "code": code})).await;
            let expected = match outcome {
                "Succeeded" => ("Completed", 1, 0),
                "Rejected" => ("Compensated", 1, 0),
                "Declined" => ("Compensated", 2, 0),
                "Unknown" => ("Compensated", 1, 1),
                "Unknown, and may still be running" => ("Compensated unconfirmed", 1, 1),
                other => panic!("{other}"),
            };
            let calls = |verb| count(&server, &format!("{verb} {id}"));
            assert_eq!((phase(&run).as_str(), calls("charge"), calls("refund")), expected, "{name}: {run}");
            assert!(code == 0 || run["error"]["status"] == status.parse::<u16>().unwrap(), "{name}: {run}");
            assert!(
                outcome != "Rejected" || run["error"]["body"] == json!({"code": name, "message": "100% no"}),
                "{run}"
            );
        }
    }
}

#[tokio::test]
async fn a_lost_reply_is_settled_by_the_ledger_with_its_message_and_without_its_secret() {
    let ((server, address), directory) = (bank("reflection").await, tempfile::tempdir().unwrap());
    let action = "secretHeaders: {Authorization: {name: token, key: header}}";
    let refund = REFUND.replace("run.id", "steps.charge.body.chargeId");
    let steps = [charge(action, &refund), "{name: w, await: {signal: go}}".into()];
    let manifests =
        manifest("output: '${steps.charge.body}'", &steps) + &readable_secret("token", "header: Bearer very-hush-hush");
    let timed = saga("timed", &format!("steps: [{}]", charge(&format!("timeout: 300ms, {action}"), &refund)));
    let resent =
        saga("resent", &format!("steps: [{}]", charge("timeout: 300ms, retry: {attempts: 100}", "kind: pivot")));
    let dev = dev(manifests + &timed + &resent).at("bank", address).start().await;

    dev.begin("s/1", json!({"orderId": "1", "amount": 9007199254740993u64})).await;
    dev.post("s/1", "signals/go", "{}").await;
    let receipt = json!({"chargeId": "ch-1", "amount": 9007199254740993u64, "isFlagged": false, "at": "1970-01-01T00:00:00Z", "seenToken": "Bearer **************"});
    assert_eq!(dev.ended("s/1").await["output"], receipt);

    let labels = serde_json::Map::from_iter((0..20).map(|number| (number.to_string(), json!("x"))));
    for (name, words, end) in
        [("timed", "the ledger shows that it succeeded", "Compensated"), ("resent", "the ledger replayed", "Completed")]
    {
        let (run, gate) = (format!("{name}/1"), directory.path().join(name));
        dev.begin(
            &run,
            json!({"orderId": name, "gate": gate, "labels": labels, "extra": {"in": [labels]}, "amount": 300}),
        )
        .await;
        dev.when(&run, |run| tells(run, "outcome unknown") && count(&server, &format!("charge {name}")) > 0).await;
        std::fs::write(gate, "").unwrap();
        let run = dev.ended(&run).await;
        assert!(phase(&run) == end && tells(&run, words) && !tells(&run, "differs"), "{run}");
        assert_eq!(count(&server, &format!("charge {name}")), 1);
    }
    assert_eq!(count(&server, "refund ch-timed"), 1);
    assert!(!dev.store.contents().await.contains("hush"));
}

#[tokio::test]
async fn descriptors_stand_in_for_reflection_and_a_probe_may_be_a_grpc_call() {
    let ((server, address), file) = (bank("").await, tempfile::NamedTempFile::new().unwrap());
    let mut protoc = python();
    protoc.args(["-m", "grpc_tools.protoc", "-I.", "--include_imports", "bank.proto", "-o"]).arg(file.path());
    succeed(protoc.current_dir(repository().join(PEERS))).await;
    let set = BASE64_STANDARD.encode(std::fs::read(&file).unwrap());
    let map = format!(
        "---\n{{apiVersion: v1, kind: ConfigMap, metadata: {{name: protos}}, binaryData: {{bank: '{set}'}}}}\n"
    );
    let descriptors = "descriptors: {configMap: protos, key: bank}";
    let probe = format!(
        "kind: pivot, probe: {{url: 'grpc://bank/bank.v1.Bank/Find', body: {{orderId: '${{run.id}}'}}, {descriptors}}}"
    );
    let other = |name: &str, step: String| saga(name, &format!("steps: [{step}]"));
    let manifests = manifest("output: '${steps.charge.body.chargeId}'", &[charge(descriptors, &probe)])
        + &other("blind", charge("timeout: 2s", "kind: pivot"))
        + &other("stream", charge(&format!("timeout: 2s, {descriptors}"), "kind: pivot").replace("Charge", "Watch"));
    let dev = dev(manifests + &map).at("bank", address).start().await;

    assert_eq!(dev.run("s/1", json!({"orderId": "1", "code": 13})).await["output"], "found-1");
    for (run, input, why) in [
        ("s/2", json!({"amuont": 1}), "does not fit bank.v1.Request: unrecognized field name 'amuont'"),
        ("s/3", json!({"amount": 1.5}), "does not fit bank.v1.Request: amount: "),
        ("blind/1", json!({}), "the server has no reflection"),
        ("stream/1", json!({}), "Watch is a streaming method"),
    ] {
        let run = dev.run(run, input).await;
        assert!(phase(&run) == "Compensated" && run["reason"].to_string().contains(why), "{run}");
    }
    assert_eq!(server.log().matches("charge").count(), 1);
}
