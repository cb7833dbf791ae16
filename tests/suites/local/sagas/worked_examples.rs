//! The checkout, in the ways in which it most often goes wrong.

use sagamesh_tests::private_address;

use super::*;

const REFUND: &str = "compensate: {url: 'http://svc/charge/${steps.charge.body.id}/refund', idempotent: true}";

fn checkout(charge: &str) -> [String; 4] {
    [simple("order"), simple("coupon"), step("charge", charge, REFUND), step("courier", "", "kind: pivot")]
}

#[tokio::test]
async fn a_rejected_charge_returns_the_coupon_then_cancels_the_order_and_refunds_nothing() {
    let (dev, svc) = meshed("", &checkout("")).await;
    svc.on("POST /charge", [reply(402)]);
    let run = dev.run("s/1", "{}").await;
    assert_eq!(svc.lines(), ["POST /order", "POST /coupon", "POST /charge", "DELETE /coupon", "DELETE /order"]);
    assert_eq!((phase(&run).as_str(), &run["reason"]), ("Compensated", &json!("step charge was rejected: 402")));
    assert_eq!(states(&run), ["Compensated", "Compensated", "Rejected", "Pending"]);
}

#[tokio::test]
async fn a_rejected_courier_undoes_everything_in_reverse() {
    let (dev, svc) = meshed("", &checkout("")).await;
    svc.on("POST /charge", [reply(201).body(json!({"id": "ch-7"}))]).on("POST /courier", [reply(422)]);
    assert_eq!(phase(&dev.run("s/1", "{}").await), "Compensated");
    assert_eq!(svc.lines()[4..], ["POST /charge/ch-7/refund", "DELETE /coupon", "DELETE /order"]);
}

#[tokio::test]
async fn a_release_is_retried_through_an_outage_and_frees_the_unit_once() {
    let release =
        "compensate: {url: 'http://inventory/release', idempotent: false, retry: {backoff: {initial: 5ms, max: 20ms}}}";
    let (setup, svc) = setup(manifest("", &[step("stock", "", release), simple("charge")]), true).await;
    let address = (private_address(), 8080).into();
    let dev = setup.at("inventory", address).start().await;
    svc.on("POST /charge", [reply(402)]);
    dev.begin("s/1", "{}").await;
    // Far more often than the three attempts that an action would get.
    let refusals = r#"sagamesh_step_attempts_total{direction="compensate",outcome="declined""#;
    until("the release has failed many times", async || dev.metric(refusals).await >= 30.0).await;

    let inventory = Mock::start_at(address).await;
    assert_eq!(phase(&dev.ended("s/1").await), "Compensated");
    assert_eq!(inventory.lines(), ["POST /release"]);
}

#[tokio::test]
async fn a_charge_that_timed_out_but_went_through_is_refunded_by_its_real_id() {
    let (dev, svc, slow) =
        held_up("", &checkout("timeout: 1s"), "POST /charge", reply(201).body(json!({"id": "ch-7"}))).await;
    dev.when("s/1", |run| tells(run, "still working")).await;
    assert_eq!(svc.lines().len(), 3, "nothing is undone while the charge is on its way");

    slow.open();
    let run = dev.ended("s/1").await;
    assert_eq!((phase(&run).as_str(), &run["reason"]), ("Compensated", &json!("step charge timed out")));
    assert_eq!(svc.lines()[2..], ["POST /charge", "POST /charge/ch-7/refund", "DELETE /coupon", "DELETE /order"]);
}
