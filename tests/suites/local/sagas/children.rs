//! Child sagas.

use sagamesh_tests::store::TestStore;
use serde_json::Value;

use super::*;

pub const RUNS_CHILD: &str =
    "{name: sub, action: {saga: child, input: '${input}'}, compensate: {method: DELETE, url: 'http://svc/sub'}}";
pub const RETRIES_CHILD: &str = "{name: sub, kind: retriable, action: {saga: child}}";
const WAITS: &str = "{name: wait, await: {signal: go}}";

pub fn child(fields: &str, steps: &[String]) -> String {
    saga("child", &format!("{{steps: [{}], {fields}}}", steps.join(", ")))
}

pub async fn family(manifests: String) -> (Dev, Mock) {
    let (setup, svc) = setup(manifests, true).await;
    (setup.start().await, svc)
}

/// The first child of `s/1`, once its steps are in these states.
pub async fn child_at(dev: &Dev, expected: &[&str]) -> String {
    let parent = dev.when("s/1", |run| run["children"].is_array()).await;
    let name = format!("child/{}", parent["children"][0]["id"].as_str().unwrap());
    reaches(dev, &name, expected).await;
    name
}

fn body(svc: &Mock, line: &str) -> Value {
    serde_json::from_str(&svc.all(line)[0].body).unwrap()
}

#[tokio::test]
async fn its_output_is_the_response_its_failure_a_rejection_and_another_saga_undoes_it() {
    let sub =
        "{name: sub, action: {saga: child, input: '${input}'}, compensate: {saga: back, input: '${steps.sub.body}'}}";
    let (dev, svc) = family(
        manifest("outputOnFailure: '${run.error}'", &[simple("a"), sub.into(), pivot("z")])
            + &child(
                "output: '${steps.c.body}', outputOnFailure: '${run.error.body}'",
                &[step("c", "body: '${input}'", "")],
            )
            + &saga("back", &format!("steps: [{}]", step("back", "body: '${input}'", "kind: pivot"))),
    )
    .await;
    svc.on("POST /c", [reply(200).body("[19.10]"), reply(402).body("7")]).on("POST /z", [reply(409)]);
    assert_eq!(phase(&dev.run("s/1", "5").await), "Compensated");
    assert_eq!(svc.lines(), ["POST /a", "POST /c", "POST /z", "POST /back", "DELETE /a"]);
    assert_eq!((body(&svc, "POST /c"), svc.all("POST /back")[0].body.as_str()), (json!(5), "[19.10]"));

    assert_eq!(dev.run("s/2", "5").await["output"], json!({"step": "sub", "status": 422, "body": 7}));
    assert_eq!(svc.lines()[5..], ["POST /a", "POST /c", "DELETE /a"]);
}

#[tokio::test]
async fn a_cancel_reaches_it_and_the_parent_is_undone_only_after_it() {
    let (mut dev, svc) =
        family(manifest("", &[simple("a"), RUNS_CHILD.into()]) + &child("", &[simple("c"), WAITS.into()])).await;
    dev.begin("s/1", "{}").await;
    let name = child_at(&dev, &["Succeeded", "Awaiting"]).await;
    until("both sleep", async || dev.metric("sagamesh_backlog_runs").await == 0.0).await;
    dev.restart("KILL").await;
    dev.post("s/1", "cancel", "").await;
    assert_eq!(phase(&dev.ended("s/1").await), "Compensated");
    assert_eq!(svc.lines(), ["POST /a", "POST /c", "DELETE /c", "DELETE /a"]);
    assert_eq!(dev.get(&name).await["parent"], json!({"saga": "s", "id": "1"}));
}

#[tokio::test]
async fn one_that_is_past_its_pivot_is_awaited_and_then_compensated() {
    let last = "{name: wait, kind: retriable, await: {signal: go}}";
    let (dev, svc) = family(manifest("", &[RUNS_CHILD.into()]) + &child("", &[pivot("c"), last.into()])).await;
    dev.begin("s/1", "{}").await;
    let name = child_at(&dev, &["Succeeded", "Awaiting"]).await;
    dev.post("s/1", "cancel", "").await;
    assert_eq!(phase(&dev.when("s/1", |run| tells(run, "asked its child")).await), "Compensating");
    dev.post(&name, "signals/go", "{}").await;
    assert_eq!(phase(&dev.ended("s/1").await), "Compensated");
    assert_eq!(svc.lines(), ["POST /c", "DELETE /sub"]);
}

#[tokio::test]
async fn its_flags_show_on_its_parent_and_go_with_its_repair() {
    let accepted = step("c", "", "");
    let (dev, svc) = family(manifest("", &[RUNS_CHILD.into()]) + &child("", &[accepted, pivot("d")])).await;
    svc.on("POST /c", [reply(202)]).on("POST /d", [reply(500)]);
    dev.begin("s/1", "{}").await;
    assert!(
        dev.stuck("s/1").await["stuck"]["reason"]
            .to_string()
            .contains("of child, is stuck: step d has an unknown outcome")
    );
    assert!(dev.cli(&["retry", "s", "1"]).await.unwrap_err().contains("repair that run"));

    let name = child_at(&dev, &["Succeeded", "Unknown"]).await;
    dev.post(&name, "resolve", r#"{"step": "d", "as": "rejected"}"#).await;
    dev.when("s/1", |run| phase(run) == "Compensated unconfirmed").await;
    dev.post(&name, "resolve", r#"{"step": "c", "as": "rejected"}"#).await;
    dev.when("s/1", |run| phase(run) == "Compensated").await;
    assert_eq!(svc.lines(), ["POST /c", "POST /d", "DELETE /c"]);
}

#[tokio::test]
async fn abandoning_the_parent_stops_it_and_abandoning_it_flags_the_parent() {
    for (abandoned, parent) in [("parent", "Abandoned"), ("child", "Compensated unconfirmed")] {
        let (dev, svc) = family(manifest("", &[RUNS_CHILD.into()]) + &child("", &[WAITS.into(), simple("c")])).await;
        dev.begin("s/1", "{}").await;
        let name = child_at(&dev, &["Awaiting", "Pending"]).await;
        dev.post(if abandoned == "child" { &name } else { "s/1" }, "abandon", "").await;
        assert_eq!([phase(&dev.ended("s/1").await), phase(&dev.ended(&name).await)], [parent, "Abandoned"]);
        assert_eq!(svc.count("DELETE /sub"), usize::from(abandoned == "child"));
    }
}

#[tokio::test]
async fn it_shares_its_parents_locks_and_cannot_have_more_of_them() {
    let locking = child("locks: {keys: ['${input}']}", &[simple("c")]);
    let (dev, svc) = family(manifest("locks: {keys: [own], shared: [shared]}", &[RUNS_CHILD.into()]) + &locking).await;
    assert_eq!(phase(&dev.run("s/1", r#""own""#).await), "Completed");
    assert_eq!(phase(&dev.run("s/2", r#""other""#).await), "Completed");
    let refused = dev.run("s/3", r#""shared""#).await;
    assert!(refused["reason"].to_string().contains("list it in the parent's locks.keys"), "{refused}");
    assert_eq!(svc.count("POST /c"), 2);
}

#[tokio::test]
async fn a_child_that_expires_at_once_is_not_run_again_and_nesting_ends() {
    let each = RUNS_CHILD.replace("name: sub,", "name: sub, forEach: {items: [1, 2, 3], maxConcurrent: 3},");
    let endless = saga("endless", "steps: [{name: again, kind: pivot, action: {saga: endless}}]");
    let (dev, svc) =
        family(manifest("", &[each, WAITS.into()]) + &child("retention: 1ms", &[simple("c")]) + &endless).await;
    dev.begin("s/1", "{}").await;
    reaches(&dev, "s/1", &["Succeeded", "Awaiting"]).await;
    until("they have expired", async || dev.store.sql("SELECT name FROM runs").await == ["1"]).await;
    dev.post("s/1", "signals/go", "{}").await;
    assert_eq!((phase(&dev.ended("s/1").await), svc.count("POST /c")), ("Completed".into(), 3));
    assert!(dev.run("endless/1", "{}").await["reason"].to_string().contains("nested 5 deep at most"));
}

#[tokio::test]
async fn one_that_cannot_be_read_shows_on_its_parent_and_its_abandoning_is_flagged_with_nothing_to_undo() {
    let sub = "{name: sub, action: {saga: child}, compensate: {none: it undoes itself}}";
    let (dev, _svc) = family(manifest("", &[sub.into()]) + &child("", &[simple("c"), WAITS.into()])).await;
    dev.begin("s/1", "{}").await;
    let name = child_at(&dev, &["Succeeded", "Awaiting"]).await;
    until("both sleep", async || dev.metric("sagamesh_backlog_runs").await == 0.0).await;
    dev.store
        .sql("UPDATE history SET records = 'damaged' WHERE run IN (SELECT id FROM runs WHERE saga = 'child')")
        .await;
    dev.store.sql("UPDATE runs SET wake_at = 0 WHERE saga = 'child'").await;
    assert!(
        dev.stuck("s/1").await["stuck"]["reason"]
            .to_string()
            .contains("of child, is stuck: its history cannot be read")
    );
    dev.post(&name, "abandon", "").await;
    dev.when("s/1", |run| phase(run) == "Compensated unconfirmed").await;
}

#[tokio::test]
async fn the_locks_of_an_abandoned_parent_wait_for_its_childs_call() {
    let ((dev, svc), gate) = (
        family(manifest("locks: {keys: [k]}", &[RUNS_CHILD.into()]) + &child("", &[simple("c")])).await,
        Gate::default(),
    );
    svc.on("POST /c", [reply(200).after(&gate), reply(200)]);
    dev.begin("s/1", "{}").await;
    svc.gets("POST /c", 1).await;
    dev.post("s/1", "abandon", "").await;
    assert!(!tells(&dev.when("s/1", |run| tells(run, "abandoned its child")).await, "released its locks"));
    gate.open();
    assert_eq!(phase(&dev.run("s/2", "{}").await), "Completed");
}

#[tokio::test]
async fn a_repair_does_not_run_a_compensating_child_twice() {
    let undone = step("a", "", "compensate: {saga: child}");
    let (dev, svc) = family(manifest("", &[undone, pivot("z")]) + &child("", &[pivot("back")])).await;
    svc.on("POST /a", [reply(202)]).on("POST /z", [reply(409)]);
    assert_eq!(phase(&dev.run("s/1", "{}").await), "Compensated unconfirmed");
    let refusal = dev.cli(&["retry", "s", "1"]).await.unwrap_err();
    assert!(refusal.contains("may have been done once") && svc.count("POST /back") == 1, "{refusal}");
}

#[tokio::test]
async fn many_that_fail_at_once_each_keep_their_error() {
    let each = RUNS_CHILD.replace("name: sub,", "name: sub, forEach: {items: '${input}', maxConcurrent: 50},");
    let refusing = child("outputOnFailure: refused", &["{name: c, sleep: {for: '${1}'}}".into()]);
    let (dev, _svc) = family(manifest("", &[each]) + &refusing).await;
    for id in 0..3 {
        let run = dev.run(&format!("s/{id}"), json!(vec![0; 50])).await;
        assert_eq!((phase(&run), &run["error"]["body"]), ("Compensated".into(), &json!("refused")));
    }
}

#[tokio::test]
async fn children_that_need_a_lock_of_their_parents_still_take_turns_among_themselves() {
    let each = RUNS_CHILD.replace("name: sub,", "name: sub, forEach: {items: [1, 2, 3], maxConcurrent: 3},");
    let steps = [simple("in"), "{name: nap, sleep: {for: 100ms}}".into(), pivot("out")];
    let (dev, svc) = family(manifest("locks: {keys: [k]}", &[each]) + &child("locks: {keys: [k]}", &steps)).await;
    assert_eq!(phase(&dev.run("s/1", "{}").await), "Completed");
    assert_eq!(svc.lines(), ["POST /in", "POST /out"].repeat(3));
}

#[tokio::test]
async fn a_child_that_waits_for_a_turn_while_its_parent_keeps_one_is_flagged() {
    let limit = "maxConcurrentRuns: 1, stuckAfter: 2s";
    let (dev, _svc) = family(manifest(limit, &[RUNS_CHILD.into()]) + &child(limit, &[WAITS.into()])).await;
    dev.begin("child/ahead", "{}").await;
    dev.begin("s/1", "{}").await;
    dev.when("s/1", |run| run["stuck"]["reason"].to_string().contains("for its turn")).await;
    dev.post("child/ahead", "signals/go", "{}").await;
    child_at(&dev, &["Awaiting"]).await;
    dev.when("s/1", |run| phase(run) == "Running").await;
}

#[tokio::test]
async fn the_pages_of_a_parent_and_its_child_lead_to_each_other() {
    let (dev, _svc) = family(
        manifest("", &[RUNS_CHILD.into()])
            + &child("", &["{name: nap, sleep: {until: '2999-01-01T00:00:00Z'}}".into()]),
    )
    .await;
    dev.begin("s/1", "{}").await;
    let own = child_at(&dev, &["Sleeping"]).await.replace('/', "&id=");
    for (run, words) in [
        ("s&id=1", own.replace('&', "&amp;").replace('.', "%2E")),
        (&own, "saga=s&amp;id=1".into()),
        (&own, "Sleeps until 2999-01-01".into()),
    ] {
        let page =
            sagamesh_tests::client::Call::new(dev.api, "localhost", &format!("GET /run?namespace=default&saga={run}"));
        assert!(page.send().await.text().contains(&words), "{words}");
    }
}

#[tokio::test]
async fn a_parent_that_has_forgotten_its_child_hears_of_its_end_again() {
    let (mut dev, svc) = family(manifest("", &[WAITS.into(), RUNS_CHILD.into()]) + &child("", &[simple("c")])).await;
    let all_sleep =
        async |dev: &Dev| until("all sleep", async || dev.metric("sagamesh_backlog_runs").await == 0.0).await;
    dev.begin("s/1", "{}").await;
    all_sleep(&dev).await;
    for table in ["runs", "history"] {
        dev.store.sql(&format!("CREATE TABLE old_{table} AS SELECT * FROM {table}")).await;
    }
    dev.cli(&["signal", "s", "1", "go"]).await.unwrap();
    assert_eq!(phase(&dev.ended("s/1").await), "Completed");
    all_sleep(&dev).await;
    dev.store.sql("DELETE FROM history WHERE run IN (SELECT id FROM old_runs)").await;
    dev.store.sql("DELETE FROM runs WHERE saga = 's'").await;
    let with_its_id = if matches!(*dev.store, TestStore::Postgres(_)) { "OVERRIDING SYSTEM VALUE" } else { "" };
    for table in ["runs", "history"] {
        dev.store.sql(&format!("INSERT INTO {table} {with_its_id} SELECT * FROM old_{table}")).await;
    }
    dev.restart("KILL").await;
    dev.cli(&["signal", "s", "1", "go"]).await.unwrap();
    assert_eq!((phase(&dev.ended("s/1").await).as_str(), svc.count("POST /c")), ("Completed", 1));
}

/// A parent that has to be undone, by a child with these steps.
async fn undone_by(steps: &[String], line: &str, status: u16) -> (Dev, Mock) {
    let undone = step("a", "", "compensate: {saga: child}");
    let (dev, svc) = family(manifest("", &[undone, pivot("z")]) + &child("", steps)).await;
    svc.on("POST /z", [reply(409)]).on(line, [reply(status), reply(200)]);
    dev.begin("s/1", "{}").await;
    dev.stuck("s/1").await;
    (dev, svc)
}

#[tokio::test]
async fn a_compensating_child_that_went_on_without_a_step_leaves_its_parent_unconfirmed() {
    for (outcome, end) in [("rejected", "Compensated unconfirmed"), ("succeeded", "Compensated")] {
        let (dev, _svc) = undone_by(&[step("refund", "", "kind: retriable")], "POST /refund", 500).await;
        let id = dev.get("s/1").await["children"][0]["id"].as_str().unwrap().to_owned();
        dev.cli(&["resolve", "child", &id, "--step=refund", "--as", outcome, "--note=looked it up"]).await.unwrap();
        assert_eq!(phase(&dev.ended("s/1").await), end);
    }
}

#[tokio::test]
async fn a_bulk_retry_does_not_replace_a_child_that_left_an_effect() {
    for (undo, may_repeat) in [("compensate: {none: it stands}", false), ("", true)] {
        let (dev, _svc) = undone_by(&[step("refund", "", undo), pivot("book")], "POST /book", 422).await;
        assert_eq!(dev.get("s/1").await["remedies"]["advice"].to_string().contains("would repeat"), !may_repeat);
        assert_eq!(dev.cli(&["retry", "s", "--stuck"]).await.is_ok(), may_repeat);
    }
}
