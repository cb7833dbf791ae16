//! Children that were undone, and may have left something all the same.

use super::{
    children::{RETRIES_CHILD, RUNS_CHILD, child, family},
    *,
};

const STANDS: &str = "settleTimeout: 1ms, compensate: {none: a fee is kept}";
const CHOICE: &str =
    "{name: pay, kind: pivot, firstOf: [{name: a, action: {saga: child}}, {name: b, action: {url: 'http://svc/b'}}]}";
const REFUND: &str = "{method: DELETE, url: 'http://svc/charge'}";
/// Stands for a charge that was made before the child began.
const PAID: &str = "{name: charge, compensate: {method: DELETE, url: 'http://svc/charge'}}";

/// A child's first step, the statuses of its action and of its first refund, and whether nothing is left once it is undone.
fn first_steps() -> Vec<(String, u16, u16, bool)> {
    let charge = |rest| step("charge", "", rest);
    let shown = "compensate: {method: DELETE, url: 'http://svc/charge', succeedWhen: response.body.done}";
    vec![
        (charge(STANDS), 500, 200, false),
        (charge(STANDS), 200, 200, false),
        (charge(STANDS), 402, 200, true),
        (charge(""), 200, 504, false),
        (charge(""), 200, 500, true),
        (charge(""), 200, 202, false),
        (charge(shown), 200, 202, true),
        (charge("compensate: {saga: refund}"), 200, 504, false),
        (charge("compensate: {saga: refund}"), 200, 500, true),
        (PAID.into(), 200, 200, false),
        (format!("{{name: sub, action: {{saga: keeps}}, compensate: {REFUND}}}"), 200, 200, false),
        (format!("{{name: sub, action: {{saga: paid}}, compensate: {REFUND}}}"), 200, 200, false),
        (format!("{{name: sub, action: {{saga: refund}}, compensate: {REFUND}}}"), 200, 200, true),
        (charge("compensate: {saga: keeps}"), 200, 200, false),
        (PAID.replace("name: charge", "name: charge, when: 'false'"), 200, 200, true),
    ]
}

/// The child is undone the first time, and completes the second.
async fn undone_once(sub: &str, first: &str, charge: u16, refund: u16) -> (Dev, Mock) {
    let refund_step = format!("{{name: refund, kind: retriable, action: {REFUND}}}");
    let below = [("refund", refund_step), ("keeps", step("fee", "", STANDS)), ("paid", PAID.into())];
    let below = below.map(|(name, step)| saga(name, &format!("steps: [{step}]"))).concat();
    let (dev, svc) = family(manifest("", &[sub.into()]) + &child("", &[first.into(), pivot("book")]) + &below).await;
    let book = if charge == 200 { vec![reply(422), reply(200)] } else { vec![reply(200)] };
    svc.on("POST /charge", [reply(charge), reply(200)]).on("POST /book", book);
    svc.on("DELETE /charge", [reply(refund).body(r#"{"done": true}"#), reply(200)]);
    (dev, svc)
}

#[tokio::test]
async fn no_alternative_follows_a_child_that_has_left_an_effect_or_a_call_that_may_land() {
    for (first, charge, refund, goes_on) in first_steps() {
        let (dev, svc) = undone_once(CHOICE, &first, charge, refund).await;
        let end = if goes_on { "Completed" } else { "Compensated" };
        let run = dev.run("s/1", "{}").await;
        assert_eq!((phase(&run).as_str(), svc.count("POST /b") == 1), (end, goes_on), "{first} {charge} {refund}");
    }
}

#[tokio::test]
async fn a_charge_of_an_undone_child_that_lands_after_a_repair_flags_the_parent() {
    let manifests = manifest("", &[RETRIES_CHILD.into()]) + &child("", &[step("charge", "timeout: 1s", STANDS)]);
    let written_off = ["resolve", "s", "1", "--step=sub", "--as=rejected", "--note=no trace of it"];
    for (repair, end) in [(&["retry", "s", "1"][..], "Completed unconfirmed"), (&written_off, "Completed")] {
        let (dev, _svc, slow, run) = eventually("the call arrives before its timeout", async || {
            let ((dev, svc), slow) = (family(manifests.clone()).await, Gate::default());
            svc.on("POST /charge", [reply(201).after(&slow), reply(201)]);
            dev.begin("s/1", "{}").await;
            let run = dev.stuck("s/1").await;
            (svc.count("POST /charge") > 0).then_some((dev, svc, slow, run))
        })
        .await;
        assert!(run["remedies"]["advice"].to_string().contains("may still be working"), "{run}");
        dev.cli(repair).await.unwrap();
        assert_eq!(phase(&dev.ended("s/1").await), end);
        slow.open();
        stuck_on(&dev, "late-effect").await;
    }
}

#[tokio::test]
async fn a_new_child_leaves_its_parent_unconfirmed_if_it_repeats_a_step_or_could_be_undone_by_the_old_one() {
    for (first, charge, refund, is_safe) in first_steps() {
        let (dev, _svc) = undone_once(RETRIES_CHILD, &first, charge, refund).await;
        dev.begin("s/1", "{}").await;
        let advice = dev.stuck("s/1").await["remedies"]["advice"].to_string();
        assert_eq!(
            advice.contains("Mend the cause") && !advice.contains("may still be working"),
            is_safe,
            "{first} {refund}"
        );
        assert_eq!(dev.cli(&["retry", "s", "--stuck"]).await.is_ok(), is_safe, "{first} {charge} {refund}");
        if !is_safe {
            dev.cli(&["retry", "s", "1"]).await.unwrap();
        }
        let end = if is_safe { "Completed" } else { "Completed unconfirmed" };
        assert_eq!(phase(&dev.ended("s/1").await), end, "{first} {charge} {refund}");
    }
}

#[tokio::test]
async fn what_a_child_has_left_is_not_forgotten_when_the_next_one_leaves_nothing() {
    for (rest, refund) in [(STANDS, 200), ("", 504), ("", 202), ("compensate: {saga: refund}", 504)] {
        let (dev, svc) = undone_once(RETRIES_CHILD, &step("charge", "", rest), 200, refund).await;
        svc.on("POST /charge", [reply(200), reply(422), reply(200)]);
        dev.begin("s/1", "{}").await;
        dev.stuck("s/1").await;
        dev.cli(&["retry", "s", "1"]).await.unwrap();
        let run = stuck_on(&dev, "step charge was rejected").await;
        let advice = run["remedies"]["advice"].to_string();
        assert!(advice.contains("an earlier child"), "{advice}");
        let is_warned = advice.contains("may still be working");
        assert_eq!((&run["unconfirmed"], is_warned), (&json!(true), refund != 200), "{rest} {refund}");
        dev.cli(&["retry", "s", "--stuck"]).await.unwrap_err();
        dev.cli(&["retry", "s", "1", "--note=once more"]).await.unwrap();
        assert_eq!(phase(&dev.ended("s/1").await), "Completed unconfirmed", "{rest} {refund}");
    }
}

#[tokio::test]
async fn no_alternative_follows_unflagged_while_a_compensation_of_a_completed_grandchild_may_land() {
    let down = RUNS_CHILD.replace("saga: child", "saga: grandchild");
    let grandchild =
        saga("grandchild", &format!("steps: [{}]", step("seat", "", "optional: true, settleTimeout: 1ms")));
    for (refund, goes_on) in [(504, false), (202, false), (500, true)] {
        let manifests = manifest("", &[CHOICE.into()]) + &child("", &[down.clone(), pivot("book")]) + &grandchild;
        let (dev, svc) = family(manifests).await;
        svc.on("POST /seat", [reply(500)])
            .on("DELETE /seat", [reply(refund), reply(200)])
            .on("POST /book", [reply(422)]);
        dev.begin("s/1", "{}").await;
        let run = dev.when("s/1", |run| run["stuck"].is_object() || run["endedAt"].is_string()).await;
        assert_eq!((phase(&run) == "Completed", svc.count("POST /b") == 1), (goes_on, goes_on), "{refund} {run}");
    }
}

#[tokio::test]
async fn a_new_child_leaves_its_parent_unconfirmed_if_an_abandoned_one_has_undone_work_from_before_its_start() {
    let steps =
        ["{name: order, compensate: {url: 'http://svc/cancel', idempotent: true}}".into(), PAID.into(), pivot("book")];
    let (dev, svc) = family(manifest("", &[RETRIES_CHILD.into()]) + &child("", &steps)).await;
    svc.on("POST /book", [reply(422), reply(200)]).on("POST /cancel", [reply(422)]);
    dev.begin("s/1", "{}").await;
    let id = dev.stuck("s/1").await["children"][0]["id"].as_str().unwrap().to_owned();
    dev.cli(&["abandon", "child", &id]).await.unwrap();
    stuck_on(&dev, "its child was abandoned").await;
    dev.cli(&["retry", "s", "1"]).await.unwrap();
    assert_eq!((phase(&dev.ended("s/1").await).as_str(), svc.count("DELETE /charge")), ("Completed unconfirmed", 1));
}
