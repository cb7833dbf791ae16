//! Children that were undone, and may have left something all the same.

use super::{
    children::{RETRIES_CHILD, child, family},
    *,
};

const STANDS: &str = "settleTimeout: 1ms, compensate: {none: a fee is kept}";

#[tokio::test]
async fn no_alternative_follows_a_child_that_has_left_an_effect_or_a_call_that_may_land() {
    let choice = "{name: pay, kind: pivot, firstOf: [{name: a, action: {saga: child}}, {name: b, action: {url: 'http://svc/b'}}]}";
    for (rest, charge, refund, goes_on) in [
        (STANDS, 500, 200, false),
        (STANDS, 200, 200, false),
        (STANDS, 402, 200, true),
        ("", 200, 504, false),
        ("", 200, 500, true),
    ] {
        let steps = [step("charge", "", rest), pivot("book")];
        let (dev, svc) = family(manifest("", &[choice.into()]) + &child("", &steps)).await;
        svc.on("POST /charge", [reply(charge)]).on("POST /book", [reply(422)]);
        svc.on("DELETE /charge", [reply(refund), reply(200)]);
        let end = if goes_on { "Completed" } else { "Compensated" };
        let run = dev.run("s/1", "{}").await;
        assert_eq!((phase(&run).as_str(), svc.count("POST /b") == 1), (end, goes_on), "{rest} {charge} {refund}");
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
    for (rest, refund, end) in
        [(STANDS, 200, "Completed unconfirmed"), ("", 504, "Completed unconfirmed"), ("", 500, "Completed")]
    {
        let steps = [step("charge", "", rest), pivot("book")];
        let (dev, svc) = family(manifest("", &[RETRIES_CHILD.into()]) + &child("", &steps)).await;
        svc.on("POST /book", [reply(422), reply(200)]).on("DELETE /charge", [reply(refund), reply(200)]);
        dev.begin("s/1", "{}").await;
        dev.stuck("s/1").await;
        let is_safe = dev.cli(&["retry", "s", "--stuck"]).await.is_ok();
        assert_eq!(is_safe, end == "Completed", "{rest} {refund}");
        if !is_safe {
            dev.cli(&["retry", "s", "1"]).await.unwrap();
        }
        assert_eq!(phase(&dev.ended("s/1").await), end, "{rest} {refund}");
    }
}
