//! Steps that sleep, poll, or remind.

use super::*;

const POLL: &str = "poll: {url: 'http://svc/status/${steps.pay.body.id}', every: 20ms,
    succeedWhen: \"response.body.status == 'paid'\", rejectWhen: \"response.body.status == 'failed'\"";

fn status(word: &str) -> Reply {
    reply(200).body(json!({"status": word}))
}

async fn paying(poll: &str, rest: &[String]) -> (Dev, Mock) {
    let steps = [&[simple("order"), step("pay", "", poll)], rest].concat();
    let (dev, svc) = meshed("output: '${steps.pay.poll.body}', outputOnFailure: '${run.error}'", &steps).await;
    svc.on("POST /pay", [reply(202).body(r#"{"id": 7}"#)]);
    (dev, svc)
}

#[tokio::test]
async fn a_sleep_leaves_memory_outlives_a_crash_is_never_stuck_and_can_be_cancelled() {
    let steps = [simple("a"), "{name: nap, sleep: {for: '${input.nap}'}}".into(), pivot("b")];
    let (mut dev, svc) = meshed("stuckAfter: 2s", &steps).await;
    dev.begin("s/long", r#"{"nap": "1h"}"#).await;
    let asleep = reaches(&dev, "s/long", &["Succeeded", "Sleeping", "Pending"]).await;
    until("it has left memory", async || dev.metric("sagamesh_backlog_runs").await == 0.0).await;
    dev.restart("KILL").await;

    let short = dev.run("s/short", r#"{"nap": "2500ms"}"#).await;
    let time = |field: &str| short[field].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_millisecond();
    assert!(
        phase(&short) == "Completed"
            && time("endedAt") - time("startedAt") >= 2500
            && !tells(&short, "no progress for 2s in step nap"),
        "{short}"
    );
    let long = dev.get("s/long").await;
    assert_eq!((phase(&long), &long["steps"][1]["nextAt"]), ("Running".into(), &asleep["steps"][1]["nextAt"]));
    dev.post("s/long", "cancel", "").await;
    assert_eq!(phase(&dev.ended("s/long").await), "Compensated");
    assert_eq!(svc.lines(), ["POST /a", "POST /a", "POST /b", "DELETE /a"]);
}

#[tokio::test]
async fn a_sleep_that_comes_to_zero_ends_at_once_however_it_is_spelled() {
    let (dev, svc) = meshed("", &[simple("a"), "{name: nap, sleep: {for: '${input.nap}'}}".into(), pivot("b")]).await;
    for (number, nap) in ["0s", "0.0h", "0h0m", "00ms"].into_iter().enumerate() {
        assert_eq!(phase(&dev.run(&format!("s/{number}"), json!({"nap": nap})).await), "Completed", "{nap}");
    }
    assert_eq!(phase(&dev.run("s/empty", json!({"nap": ""})).await), "Compensated");
    assert_eq!(svc.count("POST /b"), 4);
}

#[tokio::test]
async fn a_time_or_a_timeout_is_computed_and_one_that_is_none_fails_the_step() {
    let steps = [
        simple("a"),
        "{name: nap, sleep: {until: '${input.at}'}}".into(),
        "{name: none, sleep: {for: \"${timestamp(input.at) - timestamp('2030-01-01T00:00:00Z')}\"}}".into(),
        "{name: ask, await: {signal: go, timeout: '${input.patience}ms'}}".into(),
    ];
    let (dev, svc) = meshed("", &steps).await;
    for (at, reason) in [
        ("2020-01-01T02:00:00+02:00", "step ask got no signal within 30ms"),
        (
            "2020-01-01",
            "step nap cannot wait: \"2020-01-01\" is not a time with its offset before the year 9999, such as 2030-01-31T09:00:00Z",
        ),
    ] {
        assert_eq!(dev.run(&format!("s/{}", at.len()), json!({"at": at, "patience": 30})).await["reason"], reason);
    }
    assert_eq!(svc.count("DELETE /a"), 2);
}

#[tokio::test]
async fn a_poll_rides_out_failures_and_a_crash_and_its_history_does_not_grow() {
    let (mut dev, svc) = paying(&format!("{POLL}}}"), &[]).await;
    svc.on("GET /status/7", [reply(404), reply(503), hang_up(), reply(200).body("{}"), status("pending")]);
    dev.begin("s/1", "{}").await;
    let size = async |dev: &Dev| dev.store.sql("SELECT CAST(bytes AS TEXT) FROM runs").await;
    svc.gets("GET /status/7", 8).await;
    let early = size(&dev).await;
    dev.restart("KILL").await;
    svc.gets("GET /status/7", 60).await;
    let run = dev.get("s/1").await;
    assert!(states(&run) == ["Succeeded", "Polling"] && tells(&run, "response.body.status is missing"), "{run}");
    assert_eq!(size(&dev).await, early);

    svc.on("GET /status/7", [status("paid")]);
    assert_eq!(dev.ended("s/1").await["output"], json!({"status": "paid"}));
    assert_eq!(svc.count("POST /pay"), 1);
}

#[tokio::test]
async fn a_run_that_is_woken_for_one_poll_does_not_make_another_early() {
    let poll = |name: &str, every: &str| {
        format!("{{name: {name}, after: [], poll: {{url: 'http://svc/{name}', every: {every}, succeedWhen: 'false'}}}}")
    };
    let (dev, svc) = meshed("", &[poll("often", "2100ms"), poll("seldom", "30m")]).await;
    dev.begin("s/1", "{}").await;
    svc.gets("GET /often", 3).await;
    assert_eq!(svc.count("GET /seldom"), 1);
}

#[tokio::test]
async fn only_a_rejection_that_names_the_body_undoes_nothing() {
    let catch_all = POLL.replace("== 'failed'", "!= 'paid'");
    let by_status = POLL.replace("body.status == 'failed'", "status == 404");
    for (poll, response, end, undoes) in [
        (POLL, status("failed"), "Compensated", 0),
        (&catch_all, status("pending"), "Compensated unconfirmed", 1),
        (&by_status, reply(404), "Compensated unconfirmed", 1),
        (&format!("{POLL}, timeout: 100ms"), status("pending"), "Compensated unconfirmed", 1),
    ] {
        let (dev, svc) = paying(&format!("{poll}}}"), &[]).await;
        svc.on("GET /status/7", [response]);
        let run = dev.run("s/1", "{}").await;
        assert_eq!(
            (phase(&run), svc.count("DELETE /pay"), svc.count("DELETE /order")),
            (end.into(), undoes, 1),
            "{run}"
        );
        if undoes == 0 {
            assert_eq!(run["output"], json!({"step": "pay", "status": 200, "body": {"status": "failed"}}));
        }
    }
}

#[tokio::test]
async fn a_poll_that_has_shown_the_end_of_a_202_lets_it_be_undone_with_no_flag() {
    let (dev, svc) = paying(&format!("{POLL}}}"), &[pivot("ship")]).await;
    svc.on("GET /status/7", [status("paid")]).on("POST /ship", [reply(409)]);
    assert_eq!((phase(&dev.run("s/1", "{}").await), svc.count("DELETE /pay")), ("Compensated".into(), 1));
}

#[tokio::test]
async fn a_pivot_whose_poll_runs_out_is_stuck_and_a_retry_polls_again() {
    let (dev, svc) = paying(&format!("kind: pivot, {POLL}, timeout: 100ms}}"), &[]).await;
    svc.on("GET /status/7", [status("pending")]);
    dev.begin("s/1", "{}").await;
    assert!(tells(&dev.stuck("s/1").await, "did not end within 100ms"));
    svc.on("GET /status/7", [status("paid")]);
    dev.post("s/1", "retry", "").await;
    assert_eq!((phase(&dev.ended("s/1").await), svc.count("POST /pay")), ("Completed".into(), 1));
}

#[tokio::test]
async fn reminders_go_on_whatever_they_get_each_under_its_own_key_and_end_with_the_wait() {
    let remind = "remind: {every: 50ms, url: 'http://svc/remind', body: {order: '${run.id}'}}";
    let (mut dev, svc) = meshed("", &[format!("{{name: review, await: {{signal: go, {remind}}}}}")]).await;
    svc.on("POST /remind", [reply(500), reply(400), hang_up(), reply(200)]);
    dev.begin("s/1", "{}").await;
    svc.gets("POST /remind", 4).await;
    dev.restart("KILL").await;
    svc.gets("POST /remind", 8).await;
    dev.post("s/1", "signals/go", "{}").await;
    let run = dev.ended("s/1").await;
    assert!(phase(&run) == "Completed" && tells(&run, "the reminder got 500"), "{run}");
    until("nothing is on its way", async || dev.metric("sagamesh_backlog_runs").await == 0.0).await;
    let sent = svc.all("POST /remind");
    let keys =
        std::collections::BTreeSet::from_iter(sent.iter().map(|seen| seen.headers["idempotency-key"].as_bytes()));
    assert_eq!((keys.len(), sent[0].body.as_str()), (sent.len(), r#"{"order":"1"}"#));
}
