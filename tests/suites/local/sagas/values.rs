//! Numbers and text arrive as they were meant.

use super::*;

#[tokio::test]
async fn money_is_computed_exactly_however_it_is_written() {
    let bare = manifest("", &[step("fee", "body: '${input.price * 15 / 100}'", "")]);
    assert!(check(&bare).await.unwrap_err().contains("round("));

    let body = "body: ['${round(input.price * 15 / 100, 2)}', '${input.id > 1000 ? input.rate : 0}']";
    let (dev, svc) = meshed("", &[step("fee", body, "")]).await;
    for price in ["19.00", "19"] {
        let input = format!(r#"{{"price": {price}, "rate": 1.123456789012345678, "id": {}}}"#, "9".repeat(30));
        dev.run(&format!("s/{price}"), input).await;
    }
    assert_eq!(Vec::from_iter(svc.seen().into_iter().map(|seen| seen.body)), ["[2.85,1.123456789012345678]"; 2]);
}

#[tokio::test]
async fn a_number_that_kubernetes_would_round_is_refused() {
    let run =
        |number: &str| sagamesh_tests::dev::resource("SagaRun", "r", &format!("{{saga: s, input: {{n: [{number}]}}}}"));
    for number in ["1.123456789012345678", "12345678901234567890"] {
        assert!(check(&run(number)).await.unwrap_err().contains("spec.input.n[0]: has more digits"), "{number}");
    }
    check(&run("19.90, 9223372036854775807, 1e-7")).await.unwrap();
}

#[tokio::test]
async fn a_header_may_hold_any_letter() {
    let header = "headers: {X-Customer: '${input.name}'}";
    let undo = format!("compensate: {{method: DELETE, url: 'http://svc/a', {header}}}");
    for (dev, svc) in both("", &[step("a", header, &undo), pivot("ship")]).await {
        svc.on("POST /ship", [reply(409)]);
        assert_eq!(phase(&dev.run("s/1", json!({"name": "José"})).await), "Compensated");
        let sent = svc.seen().into_iter().filter_map(|seen| seen.headers.get("x-customer").cloned());
        assert_eq!(Vec::from_iter(sent), ["José".as_bytes(); 2]);
    }
}

#[tokio::test]
async fn a_response_is_decoded_before_it_is_read() {
    let latin =
        reply(201).bytes(&b"{\"id\": \"\xa4\"}"[..]).header("content-type", "application/json; charset=ISO-8859-15");
    for (dev, svc) in both("", &[step("charge", "", REFUND_BY_ID), pivot("ship")]).await {
        svc.on("POST /charge", [latin.clone(), reply(201).body(json!({"id": "€"})).gzipped()]);
        svc.on("POST /ship", [reply(409)]);
        for (refunds, id) in [(1, "s/latin"), (2, "s/gzip")] {
            dev.begin(id, "{}").await;
            let run = dev.when(id, |run| !run["stuck"].is_null() || !run["endedAt"].is_null()).await;
            assert_eq!((phase(&run).as_str(), svc.count("POST /refund/%E2%82%AC")), ("Compensated", refunds));
        }
    }
}

#[tokio::test]
async fn a_secret_that_is_echoed_in_a_compressed_response_is_not_stored() {
    let metadata = json!({"name": "token", "labels": {"sagamesh.io/readable": "true"}});
    let secret =
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"k": "the-sécret-token"}});
    let steps =
        [step("a", "secretHeaders: {X-Token: {name: token, key: k}}", ""), "{name: w, await: {signal: go}}".into()];
    let (setup, svc) =
        setup(format!("{}---\n{secret}\n", manifest("output: '${steps.a.body.id}'", &steps)), true).await;
    svc.on("POST /a", [reply(200).body(json!({"id": "ch-1", "by": "the-sécret-token"})).gzipped()]);
    let dev = setup.start().await;
    dev.begin("s/1", "{}").await;
    dev.when("s/1", |run| run["steps"][1]["state"] == "Awaiting").await;
    let stored = dev.store.contents().await;
    assert!(
        !stored.contains("cret-token") && stored.matches("ch-1").count() == 2 && !stored.contains("gzip"),
        "{stored}"
    );
    dev.post("s/1", "signals/go", "").await;
    assert_eq!(dev.ended("s/1").await["output"], "ch-1");
}
