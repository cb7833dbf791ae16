//! A saga's steps behind a barrier.

use sagamesh_tests::dev::{phase, saga, tells};

use super::*;

/// A charge, and then a pivot that is refused.
fn undone(action: &str) -> String {
    let charge = format!(
        "{{name: charge, settleTimeout: 200ms, action: {{url: 'http://pay/charge', {action}}},
          compensate: {{url: 'http://other/refund/${{steps.charge.body.id}}', idempotent: false}}}}"
    );
    saga("s", &format!("steps: [{charge}, {{name: ship, kind: pivot, action: {{url: 'http://other/ship'}}}}]"))
}

async fn start(service: &Service, manifests: &str) -> (Dev, Mock) {
    let other = Mock::start().await;
    other.on("POST /ship", [reply(422)]);
    (service.setup(manifests).service("other", &other).start().await, other)
}

#[tokio::test]
async fn a_step_that_fails_after_its_commit_is_undone_with_the_stored_response() {
    for (failure, attempts) in [(reply(500), 3), (hang_up(), 1), (reply(408), 3), (reply(504), 1)] {
        let (service, committed) = (Service::start().await, Gate::default());
        let (dev, other) = start(&service, &undone(&format!("retry: {{attempts: {attempts}}}"))).await;
        service.mock.on(CHARGE, [failure.after(&committed)]);
        dev.begin("s/1", "{}").await;
        service.commit(1, Some(r#"{"id": "ch-1"}"#)).await;
        committed.open();
        assert_eq!(phase(&dev.ended("s/1").await), "Compensated");
        assert_eq!(
            (service.mock.count(CHARGE), other.lines()),
            (1, ["POST /ship", "POST /refund/ch-1"].map(String::from).into())
        );
    }
}

#[tokio::test]
async fn a_step_that_may_still_be_running_is_fenced_and_needs_no_undoing() {
    let service = Service::start().await;
    let (dev, other) = start(&service, &undone("timeout: 2s, retry: {attempts: 1}")).await;
    for (number, response) in (1..).zip([silence(), reply(408), reply(504), hang_up()]) {
        service.mock.on(CHARGE, [response]);
        let run = dev.run(&format!("s/{number}"), "{}").await;
        assert!(phase(&run) == "Compensated" && tells(&run, "the barrier shows that nothing was committed"), "{run:#}");
        assert!(service.begin(number, None).await.is_err());
    }
    assert_eq!((other.lines().len(), service.charges().await), (0, 0));
}

#[tokio::test]
async fn an_open_transaction_is_waited_for_past_the_settle_timeout() {
    let (service, begun) = (Service::start().await, Gate::default());
    let (dev, other) = start(&service, &(undone("retry: {attempts: 1}") + "  stuckAfter: 1s\n")).await;
    service.mock.on(CHARGE, [hang_up().after(&begun)]);
    dev.begin("s/1", "{}").await;
    let open = service.begin(1, Some(r#"{"id": "ch-1"}"#)).await.unwrap();
    begun.open();
    dev.when("s/1", |run| run["stuck"].is_object() && tells(run, "waiting for its barrier")).await;
    open.batch_execute("COMMIT").await.unwrap();
    assert_eq!((phase(&dev.ended("s/1").await).as_str(), other.count("POST /refund/ch-1")), ("Compensated", 1));
}

#[tokio::test]
async fn a_refusal_that_was_committed_with_its_status_stays_a_refusal() {
    let (service, committed) = (Service::start().await, Gate::default());
    service.postgres.sql("ALTER TABLE sagamesh_barrier ADD status smallint").await;
    let (dev, other) = start(&service, &undone("")).await;
    service.mock.on(CHARGE, [hang_up().after(&committed)]);
    dev.begin("s/1", "{}").await;
    let token = service.token(1).await;
    service
        .postgres
        .sql(&format!("INSERT INTO sagamesh_barrier (token, response, status) VALUES ('{token}', '{{}}', 402)"))
        .await;
    committed.open();
    let run = dev.ended("s/1").await;
    assert_eq!((phase(&run).as_str(), other.lines().len()), ("Compensated", 0), "{run:#}");
    assert!(run["reason"].as_str().unwrap().contains("402"), "{run:#}");
}

#[tokio::test]
async fn a_success_in_spite_of_its_tombstone_flags_the_run() {
    let (service, late) = (Service::start().await, Gate::default());
    let (mut dev, other) = start(&service, &undone("timeout: 2s")).await;
    service.mock.on(CHARGE, [reply(201).body(r#"{"id": "ch-1"}"#).after(&late)]);
    assert_eq!(phase(&dev.run("s/1", "{}").await), "Compensated");
    late.open();
    assert_eq!(dev.stuck("s/1").await["stuck"]["reason"], "late-effect");
    dev.process.says("though a tombstone had its token").await;

    assert_eq!(dev.post("s/1", "resolve", r#"{"step": "charge", "as": "succeeded", "call": "action"}"#).await, "202");
    other.gets("POST /refund/ch-1", 1).await;
}

#[tokio::test]
async fn a_credential_in_a_stored_response_stays_out_of_the_run() {
    const KEY: &str = "sk-0123456789";
    let (service, committed) = (Service::start().await, Gate::default());
    let action = "retry: {attempts: 1}, secretHeaders: {X-Api-Key: {name: psp, key: url}}";
    let (dev, other) = start(&service, &(undone(action) + &secret("psp", KEY))).await;
    service.mock.on(CHARGE, [hang_up().after(&committed)]);
    dev.begin("s/1", "{}").await;
    service.commit(1, Some(&format!(r#"{{"id": "ch-1", "key": "{KEY}"}}"#))).await;
    committed.open();
    let run = dev.ended("s/1").await.to_string();
    assert!(other.count("POST /refund/ch-1") == 1 && !run.contains(KEY), "{run}");
}

#[tokio::test]
async fn a_condition_is_not_judged_by_what_a_row_lacks() {
    for (condition, body, expected) in [
        ("has(response.body.error)", None, "Running stuck"),
        ("has(response.body.error)", Some(r#"{"id": 1}"#), "Completed"),
        ("has(response.body.error)", Some(r#"{"error": 1}"#), "Compensated"),
        ("has(response.headers.failure)", Some("{}"), "Running stuck"),
        ("response.status == 204", Some("{}"), "Running stuck"),
    ] {
        let (service, committed) = (Service::start().await, Gate::default());
        let step =
            format!("{{name: charge, kind: pivot, action: {{url: 'http://pay/charge', rejectWhen: '{condition}'}}}}");
        let dev = service.setup(&saga("s", &format!("steps: [{step}]"))).start().await;
        service.mock.on(CHARGE, [hang_up().after(&committed)]);
        dev.begin("s/1", "{}").await;
        service.commit(1, body).await;
        committed.open();
        let run = dev.when("s/1", |run| phase(run) != "Running").await;
        assert_eq!((phase(&run).as_str(), service.mock.count(CHARGE)), (expected, 1), "{condition}: {run:#}");
    }
}

#[tokio::test]
async fn a_success_in_spite_of_the_tombstone_that_a_resend_left_flags_the_run_too() {
    let (service, late, committed) = (Service::start().await, Gate::default(), Gate::default());
    let step = "{name: charge, kind: pivot, action: {url: 'http://pay/charge', timeout: 2s, retry: {attempts: 50}}}";
    let manifests = manifests(&service.postgres.url(), "", "").replace("wait: 300ms", "maxRun: 2s");
    let dev = dev(manifests + &saga("s", &format!("steps: [{step}]"))).service("pay", &service.mock).start().await;
    service.mock.on(CHARGE, [reply(201).after(&late), reply(201).after(&committed)]);
    dev.begin("s/1", "{}").await;
    service.commit(2, None).await;
    committed.open();
    assert_eq!(phase(&dev.ended("s/1").await), "Completed");
    late.open();
    assert_eq!(dev.stuck("s/1").await["stuck"]["reason"], "late-effect");
}

#[tokio::test]
async fn a_step_that_always_fails_is_given_up_in_the_end() {
    let service = Service::start().await;
    let action =
        "{url: 'http://pay/charge', idempotent: false, retry: {attempts: 1, backoff: {initial: 1ms, max: 1ms}}}";
    let dev = service
        .setup(&saga("s", &format!("steps: [{{name: charge, kind: retriable, action: {action}}}]")))
        .start()
        .await;
    service.mock.on(CHARGE, [reply(500)]);
    dev.begin("s/1", "{}").await;
    assert!(dev.stuck("s/1").await["stuck"]["reason"].as_str().unwrap().contains("did not happen, says its barrier"));
    assert_eq!(service.mock.count(CHARGE), 50);
}

#[tokio::test]
async fn a_run_that_keeps_its_locks_for_an_open_transaction_says_so() {
    let (service, begun, committed) = (Service::start().await, Gate::default(), Gate::default());
    let step =
        "{name: charge, kind: pivot, settleTimeout: 200ms, action: {url: 'http://pay/charge', idempotent: true}}";
    let dev =
        service.setup(&saga("s", &format!("{{locks: {{keys: [k]}}, stuckAfter: 1s, steps: [{step}]}}"))).start().await;
    service.mock.on(CHARGE, [reply(504).after(&begun), reply(200).after(&committed)]);
    dev.begin("s/1", "{}").await;
    let open = service.begin(1, None).await.unwrap();
    begun.open();
    service.commit(2, None).await;
    committed.open();
    dev.when("s/1", |run| phase(run) == "Completed stuck").await;
    open.batch_execute("ROLLBACK").await.unwrap();
    dev.when("s/1", |run| phase(run) == "Completed").await;
}

#[tokio::test]
async fn without_a_barrier_a_condition_is_not_judged_by_a_body_that_broke_off() {
    let step =
        "{name: charge, kind: pivot, action: {url: 'http://pay/charge', rejectWhen: 'has(response.body.error)'}}";
    let dev =
        dev(saga("s", &format!("steps: [{step}]"))).at("pay", cut_short(&Mock::start().await).await).start().await;
    dev.begin("s/1", "{}").await;
    assert_eq!(phase(&dev.when("s/1", |run| phase(run) != "Running").await), "Running stuck");
}
