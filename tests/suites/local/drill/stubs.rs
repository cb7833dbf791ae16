//! Drills with none of the saga's services.

use super::*;

async fn drill(manifests: &str, stubs: &str, arguments: &[&str]) -> Result<String, String> {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("all.yaml"), manifests).unwrap();
    std::fs::write(directory.path().join("stubs"), stubs).unwrap();
    let mut drill = command(binary("sagamesh"));
    attempt(drill.current_dir(directory.path()).args(["drill", "-f", "all.yaml", "--stubs=stubs"]).args(arguments), "")
        .await
}

fn of_shop(file: &str) -> String {
    std::fs::read_to_string(repository().join("examples/shop").join(file)).unwrap()
}

#[tokio::test]
async fn the_shops_sagas_pass_and_a_refund_of_the_wrong_order_or_to_no_route_is_found() {
    let (sagas, stubs, input) =
        (of_shop("manifests/sagas.yaml"), of_shop("drill/stubs.yaml"), of_shop("drill/order.json"));
    let order = [
        "order",
        "--input",
        &input,
        r#"--signal=reviewed={"approved": true}"#,
        r#"--signal=paid={"status": "succeeded"}"#,
    ];
    let quick = [&order[..], &["--fault=undone,rejected,reply-lost,probe-before,probe-after,cancelled"]].concat();
    assert!(drill(&sagas, &stubs, &quick).await.unwrap().contains("0 failed, 0 not tried"));
    drill(&sagas, &stubs, &["return", r#"--input={"order": "{id}"}"#, "--signal=arrived", "--fault=rejected,twice"])
        .await
        .unwrap();

    for (right, wrong, words) in [
        (r#"input: {order: "${run.id}"}"#, "input: {order: another}", "the stubs still hold payment drill-"),
        (
            "url: http://provider/refunds\n",
            "url: http://provider/refund\n",
            "it sent POST provider/refund, and no stub takes it",
        ),
        ("storefront/reminders", "storefront/remind", "no stub takes it"),
    ] {
        let report =
            drill(&sagas.replace(right, wrong), &stubs, &[&order[..], &["--fault=undone"]].concat()).await.unwrap_err();
        assert!(report.contains(words), "{report}");
    }
}

#[tokio::test]
async fn an_outside_host_and_topics_need_no_network_and_no_broker() {
    let steps = "steps:
  - name: charge
    action: {url: 'https://api.psp.example/charges', idempotent: true, oauth2: {tokenUrl: 'https://id.psp.example/token', secret: psp}}
    compensate: {method: DELETE, url: 'https://api.psp.example/charges/${steps.charge.body.id}'}
  - name: reserve
    action: {publish: {topic: stock, type: Reserve, data: {order: '${run.id}'}}}
    await: {event: {topic: replies, types: [Reserved], runId: '${event.data.order}'}}
    compensate: {publish: {topic: stock, type: Release, data: {order: '${run.id}'}}}";
    let stubs = "\u{feff}# As an editor on Windows saves it.\r
- {request: POST api.psp.example/charges, creates: charge, body: {id: 7}}\r
- {request: DELETE api.psp.example/charges/7, deletes: charge}\r
---\r
- {request: PUBLISH stock/Reserve, creates: 'stock ${request.body.order}'}\r
- {request: PUBLISH stock/Release, deletes: 'stock ${request.body.order}'}\r\n";
    let (manifest, event) = (saga("s", steps), r#"--event=Reserved={"order": "{id}"}"#);
    let at_most_one_event = r#"--check=[ "$(grep -o '"path":"/Reserve"' | wc -l)" -le 1 ]"#;
    let report = drill(&manifest, stubs, &[event, at_most_one_event]).await.unwrap();
    assert_eq!(
        rows(&report, "reserve "),
        ["reserve rejected", "reserve reply-lost", "reserve restart", "reserve cancelled"],
        "{report}"
    );
    assert!(report.contains("0 not tried"), "{report}");

    for (manifest, stubs, arguments, words) in [
        (&manifest, stubs, &[][..], "pass --event TYPE=JSON"),
        (&manifest, stubs, &[r#"--event=Reserved={"order": 1}"#], "put {id} there"),
        (
            &manifest.replace("type: Release", "type: Relaese"),
            stubs,
            &[event, "--fault=undone"],
            "the stubs still hold stock",
        ),
        (&manifest, "[]", &[event], "a stand-in with --plain api.psp.example="),
        (&manifest, "- {request: GET a/b, bdoy: 1}", &[event], "unknown field `bdoy`"),
    ] {
        let report = drill(manifest, stubs, arguments).await.unwrap_err();
        assert!(report.contains(words), "{report}");
    }
}
