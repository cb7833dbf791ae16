//! `firstOf`

use super::*;

/// The step `ship`, by air or by road, and then whatever follows.
fn shipping(fields: &str, rest: &[String]) -> Vec<String> {
    let alternative = |name: &str| {
        let undo = format!("compensate: {{method: DELETE, url: 'http://svc/{name}'}}");
        let undo = if fields.contains("kind:") { "" } else { &undo };
        format!("{{name: {name}, action: {{url: 'http://svc/{name}', retry: {{backoff: {{max: 10ms}}}}}}, {undo}}}")
    };
    let ship = format!(
        "{{name: ship, settleTimeout: 200ms, firstOf: [{}, {}], {fields}}}",
        alternative("air"),
        alternative("road")
    );
    [&[simple("pay"), ship], rest].concat()
}

#[tokio::test]
async fn the_next_is_tried_after_a_refusal_or_an_outage_and_names_itself() {
    for kind in ["", "kind: pivot", "kind: retriable"] {
        let (dev, svc) = meshed("output: '${steps.ship.chosen} ${steps.ship.body}'", &shipping(kind, &[])).await;
        svc.on("POST /air", [reply(200).body(1), reply(422), reply(429)]).on("POST /road", [reply(200).body(2)]);
        for (id, output) in ["air 1", "road 2", "road 2"].into_iter().enumerate() {
            assert_eq!(dev.run(&format!("s/{id}"), "{}").await["output"], output, "{kind}");
        }
        assert_eq!((svc.count("POST /air"), svc.count("POST /road"), svc.count("DELETE /air")), (5, 2, 0));
    }
}

#[tokio::test]
async fn only_the_one_that_took_effect_is_undone_and_the_last_refusal_is_the_error() {
    let (dev, svc) = meshed("", &shipping("", &[pivot("last")])).await;
    svc.on("POST /air", [reply(422)])
        .on("POST /road", [reply(200), reply(409).body("7")])
        .on("POST /last", [reply(400)]);
    dev.run("s/1", "{}").await;
    assert_eq!(svc.lines(), ["POST /pay", "POST /air", "POST /road", "POST /last", "DELETE /road", "DELETE /pay"]);
    let run = dev.run("s/2", "{}").await;
    assert_eq!(
        (&run["reason"], &run["error"]),
        (&json!("step ship[road] was rejected: 409"), &json!({"step": "ship", "status": 409, "body": 7}))
    );
    assert_eq!(svc.lines()[6..], ["POST /pay", "POST /air", "POST /road", "DELETE /pay"]);
}

#[tokio::test]
async fn a_doubt_never_leads_to_the_next() {
    for (dev, svc) in both("", &shipping("", &[])).await {
        svc.on("POST /air", [reply(500)]);
        assert_eq!(phase(&dev.run("s/1", "{}").await), "Compensated");
        assert_eq!(svc.lines(), ["POST /pay", "POST /air", "DELETE /air", "DELETE /pay"]);
    }
}

#[tokio::test]
async fn a_pivot_in_doubt_ships_nothing_else_and_keeps_its_payment_until_a_person_knows() {
    let (dev, svc) = meshed("", &shipping("kind: pivot", &[])).await;
    svc.on("POST /air", [hang_up()]);
    for (id, outcome, by_road) in [("1", "succeeded", 0), ("2", "rejected", 1)] {
        let run = format!("s/{id}");
        dev.begin(&run, "{}").await;
        assert!(dev.stuck(&run).await["stuck"]["reason"].to_string().contains("step ship[air] has an unknown outcome"));
        assert_eq!((svc.count("POST /road"), svc.count("DELETE /pay")), (0, 0));
        dev.cli(&["resolve", "s", id, "--step=ship", "--as", outcome]).await.unwrap();
        assert_eq!((phase(&dev.ended(&run).await), svc.count("POST /road")), ("Completed".into(), by_road));
    }
}

#[tokio::test]
async fn a_cancel_ends_the_search() {
    let ((dev, svc), gate) = (meshed("", &shipping("kind: pivot", &[])).await, Gate::default());
    svc.on("POST /air", [reply(422).after(&gate)]);
    dev.begin("s/1", "{}").await;
    svc.gets("POST /air", 1).await;
    dev.post("s/1", "cancel", "").await;
    gate.open();
    assert_eq!(phase(&dev.ended("s/1").await), "Compensated");
    assert_eq!(svc.lines(), ["POST /pay", "POST /air", "DELETE /pay"]);
}
