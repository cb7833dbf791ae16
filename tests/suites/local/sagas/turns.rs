//! `maxConcurrentRuns`

use super::*;

fn steps() -> [String; 2] {
    [step("a", "body: '${run.id}'", ""), "{name: w, await: {signal: go}}".into()]
}

fn begun(svc: &Mock) -> String {
    svc.all("POST /a").iter().map(|seen| seen.body.trim_matches('"')).collect()
}

#[tokio::test]
async fn the_rest_wait_in_order_through_a_crash_and_a_cancel_gives_no_turn_away() {
    let (mut dev, svc) = meshed("maxConcurrentRuns: 2", &steps()).await;
    for id in 1..=6 {
        dev.begin(&format!("s/{id}"), "{}").await;
        svc.gets("POST /a", id.min(2)).await;
    }
    reaches(&dev, "s/2", &["Succeeded", "Awaiting"]).await;
    dev.restart("KILL").await;
    let waiting = dev.get("s/3").await;
    assert!(phase(&waiting) == "Pending" && waiting["reason"].to_string().contains("its turn"), "{waiting}");
    dev.post("s/4", "cancel", "").await;
    dev.when("s/4", |run| phase(run) == "Compensated").await;
    for (ends, expected) in [(2, "123"), (1, "1235"), (5, "12356")] {
        dev.post(&format!("s/{ends}"), "signals/go", "{}").await;
        svc.gets("POST /a", expected.len()).await;
        assert_eq!(begun(&svc), expected);
    }
}

#[tokio::test]
async fn many_runs_that_start_and_end_together_never_pass_the_limit() {
    let steps = [simple("in"), "{name: nap, sleep: {for: 20ms}}".into(), pivot("out")];
    let (dev, svc) = meshed("maxConcurrentRuns: 5", &steps).await;
    let names = Vec::from_iter((0..60).map(|id| format!("s/{id}")));
    futures::future::join_all(names.iter().map(|name| dev.run(name, "{}"))).await;
    let inside = svc.lines().into_iter().scan(0, |inside, line| {
        *inside += if line == "POST /in" { 1 } else { -1 };
        Some(*inside)
    });
    assert!((2..=5).contains(&inside.max().unwrap()) && svc.count("POST /out") == 60);
}

#[tokio::test]
async fn the_wait_for_a_turn_is_no_wait_for_a_lock() {
    let locks = "locks: {keys: ['${run.id}'], timeout: 1ms, onConflict: reject}";
    let (dev, svc) = meshed(&format!("maxConcurrentRuns: 1, {locks}"), &steps()).await;
    dev.begin("s/1", "{}").await;
    dev.begin("s/2", "{}").await;
    reaches(&dev, "s/1", &["Succeeded", "Awaiting"]).await;
    until("both sleep", async || dev.metric("sagamesh_backlog_runs").await == 0.0).await;
    dev.post("s/1", "signals/go", "{}").await;
    reaches(&dev, "s/2", &["Succeeded", "Awaiting"]).await;
    assert_eq!(begun(&svc), "12");
}

#[tokio::test]
async fn a_run_under_a_higher_limit_does_not_overtake() {
    let (mut dev, svc) = meshed("maxConcurrentRuns: 1", &steps()).await;
    dev.begin("s/1", "{}").await;
    dev.begin("s/2", "{}").await;
    dev.edit(&manifest("maxConcurrentRuns: 50", &steps())).await;
    dev.begin("s/3", "{}").await;
    for id in 1..=3 {
        reaches(&dev, &format!("s/{id}"), &["Succeeded", "Awaiting"]).await;
        dev.post(&format!("s/{id}"), "signals/go", "{}").await;
    }
    assert_eq!(begun(&svc), "123");
}

#[tokio::test]
async fn what_was_made_before_the_run_is_undone_without_a_turn() {
    let made = "{name: order, compensate: {method: DELETE, url: 'http://svc/order/${run.id}'}}".to_owned();
    for (fields, cancels) in [("timeout: 2s", false), ("", true), ("locks: {keys: ['${run.id}']}", true)] {
        let holds = "{name: w, kind: retriable, await: {signal: go}}".to_owned();
        let (dev, svc) = meshed(&format!("maxConcurrentRuns: 1, {fields}"), &[made.clone(), holds]).await;
        dev.begin("s/1", "{}").await;
        dev.begin("s/2", "{}").await;
        if cancels {
            dev.post("s/2", "cancel", "").await;
        }
        assert_eq!(
            (phase(&dev.ended("s/2").await), svc.lines()),
            ("Compensated".into(), vec!["DELETE /order/2".into()])
        );
    }
}
