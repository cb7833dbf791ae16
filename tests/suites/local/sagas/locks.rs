//! Semantic locks.

use super::*;

const LOCKS: &str = "keys: ['${input.keys}'], shared: ['${input.shared}']";
const HOLD: &str = "{name: hold, await: {signal: go}}";

async fn begin(dev: &Dev, run: &str, keys: &[&str], shared: &[&str]) {
    dev.begin(run, json!({"keys": keys, "shared": shared})).await;
}

async fn holds(dev: &Dev, run: &str) {
    dev.when(run, |run| run["phase"] == "Running").await;
}

async fn release(dev: &Dev, run: &str) {
    dev.post(run, "signals/go", "").await;
    dev.ended(run).await;
}

#[tokio::test]
async fn locks_are_first_come_first_served_across_sagas_and_restarts() {
    let spec = format!("{{locks: {{{LOCKS}}}, steps: [{HOLD}]}}");
    let mut dev = dev(saga("s", &spec) + &saga("other", &spec)).start().await;
    begin(&dev, "s/reader-1", &[], &["a"]).await;
    begin(&dev, "s/reader-2", &[], &["a"]).await;
    begin(&dev, "other/writer", &["a", "b"], &["a"]).await;
    begin(&dev, "s/late-reader", &[], &["a"]).await;
    begin(&dev, "s/on-b", &["b"], &[]).await;
    begin(&dev, "s/unrelated", &["c"], &[]).await;
    for run in ["s/reader-1", "s/reader-2", "s/unrelated"] {
        holds(&dev, run).await;
    }
    release(&dev, "s/reader-1").await;
    dev.restart("TERM").await;
    assert_eq!(dev.get("other/writer").await["reason"], "the lock a is held by run reader-2 of s");

    release(&dev, "s/reader-2").await;
    holds(&dev, "other/writer").await;
    for run in ["s/late-reader", "s/on-b"] {
        assert_eq!(dev.get(run).await["phase"], "Pending");
    }
    release(&dev, "other/writer").await;
    tokio::join!(holds(&dev, "s/late-reader"), holds(&dev, "s/on-b"));
}

#[tokio::test]
async fn runs_that_want_one_key_never_overlap() {
    let steps = [
        "{name: a, kind: retriable, action: {url: 'http://svc/in'}}",
        "{name: b, kind: retriable, action: {url: 'http://svc/out'}}",
    ];
    let (dev, svc) = meshed("locks: {keys: [k]}", &steps.map(String::from)).await;
    futures::future::join_all((0..30).map(async |id| dev.run(&format!("s/{id}"), "{}").await)).await;
    assert_eq!(svc.lines(), ["POST /in", "POST /out"].repeat(30));
}

#[tokio::test]
async fn a_conflict_can_refuse_the_start() {
    let (dev, _svc) = meshed("locks: {keys: ['k/${input}'], onConflict: reject}", &[HOLD.into()]).await;
    dev.begin("s/1", "7").await;
    assert_eq!(dev.api("PUT s/runs/2").body("7.0").send().await.brief(), "409 locked");
    assert_eq!(dev.api("PUT s/runs/3").body("null").send().await.brief(), "422 invalid-input");
    dev.begin("s/1", "7").await;
    release(&dev, "s/1").await;
    dev.begin("s/2", "7").await;
}

#[tokio::test]
async fn a_run_that_never_gets_its_locks_ends_with_nothing_sent() {
    let (dev, svc) = meshed("locks: {keys: [k], timeout: 200ms}", &[HOLD.into(), simple("a")]).await;
    dev.begin("s/1", "{}").await;
    assert_eq!(dev.run("s/2", "{}").await["reason"], "the run timed out waiting for its locks, after 200ms");
    assert_eq!(svc.lines(), [""; 0]);
}

#[tokio::test]
async fn locks_outlast_a_call_that_is_still_running_and_a_stuck_run() {
    let (dev, _svc, slow) =
        held_up("locks: {keys: [k]}", &[step("a", "timeout: 1s", "settleTimeout: 100ms")], "POST /a", reply(200)).await;
    assert_eq!(phase(&dev.run("s/1", "{}").await), "Compensated unconfirmed");
    dev.begin("s/2", "{}").await;
    assert_eq!(dev.get("s/2").await["reason"], "the lock k is held by run 1 of s");
    slow.open();
    dev.stuck("s/1").await;
    assert_eq!(dev.get("s/2").await["phase"], "Pending");
    dev.post("s/1", "abandon", "").await;
    assert_eq!(phase(&dev.ended("s/2").await), "Completed");
}

#[tokio::test]
async fn a_run_that_has_let_its_locks_go_sends_no_compensation() {
    let (dev, svc) = meshed("locks: {keys: [k]}", &[step("a", "", "settleTimeout: 1ms")]).await;
    svc.on("POST /a", [reply(504), reply(200)]);
    dev.begin("s/1", "{}").await;
    let run = dev.when("s/1", |run| tells(run, "released its locks")).await;
    assert_eq!((phase(&run).as_str(), &run["remedies"]["verbs"]), ("Compensated unconfirmed", &json!(["resolve"])));
    assert!(run["remedies"]["advice"].to_string().contains("can send no compensation"), "{run}");
    assert_eq!(phase(&dev.run("s/2", "{}").await), "Completed");
    let resolve = ["resolve", "s", "1", "--step=a", "--as=succeeded"];
    for repair in [&resolve[..], &["retry", "s", "1"]] {
        let refusal = dev.cli(repair).await.unwrap_err();
        assert!(refusal.contains("released its locks"), "{refusal}");
    }
    dev.cli(&[&resolve[..], &["--call=compensation"]].concat()).await.unwrap();
    assert_eq!((phase(&dev.get("s/1").await).as_str(), svc.count("DELETE /a")), ("Compensated", 1));
}

#[tokio::test]
async fn a_new_key_does_not_hide_a_compensation_that_may_land_after_the_locks() {
    let (dev, svc) = meshed("locks: {keys: [k]}", &[step("a", "", "settleTimeout: 1ms"), pivot("z")]).await;
    svc.on("POST /z", [reply(422)]).on("DELETE /a", [reply(504), reply(422), reply(200)]);
    dev.begin("s/1", "{}").await;
    dev.stuck("s/1").await;
    dev.cli(&["retry", "s", "1"]).await.unwrap();
    let run = dev.when("s/1", |run| tells(run, "released its locks")).await;
    assert_eq!(phase(&run), "Compensated unconfirmed");
    assert!(run["remedies"]["advice"].to_string().contains("may still be working"), "{run}");
}
