//! Pauses, and other time that must not count.

use std::time::Duration;

use sagamesh_tests::{
    dev::{dev, phase, saga, tells},
    mock::{Gate, Mock, reply},
    until,
};
use tokio::time::sleep;

const AWAITS: &str = "{name: w, await: {signal: go, timeout: 5s}}";

fn call(name: &str) -> String {
    format!(
        "{{name: {name}, action: {{url: 'http://svc/{name}/${{run.id}}', timeout: 5m}}, compensate: {{method: DELETE, url: 'http://svc/${{run.id}}'}}}}"
    )
}

#[tokio::test]
async fn a_pause_stops_calls_and_timeouts_and_keeps_starts_signals_and_repairs() {
    let (svc, slow) = (Mock::start().await, Gate::default());
    let manifests = saga("s", &format!("{{timeout: 6s, steps: [{}, {AWAITS}, {}]}}", call("a"), call("b")))
        + &saga("free", &format!("steps: [{}]", call("c")));
    let mut dev = dev(manifests).service("svc", &svc).start().await;
    svc.on("POST /a/out", [reply(200).after(&slow)]);
    let ids = ["out", "signalled", "late", "never", "cancelled", "abandoned"];
    for id in ids {
        dev.begin(&format!("s/{id}"), "{}").await;
        svc.gets(&format!("POST /a/{id}"), 1).await;
    }
    assert!(dev.cli(&["pause", "typo"]).await.unwrap_err().contains("default/typo has no Saga"));
    assert!(dev.cli(&["pause", "s"]).await.unwrap().starts_with("Paused default/s."));

    slow.open();
    dev.begin("s/new", "{}").await;
    for id in ["out", "signalled", "new"] {
        assert_eq!(dev.post(&format!("s/{id}"), "signals/go", "").await, "202");
    }
    assert_eq!(
        [dev.post("s/cancelled", "cancel", "").await, dev.post("s/abandoned", "abandon", "").await],
        ["202", "200"]
    );
    assert_eq!(phase(&dev.run("free/1", "{}").await), "Completed");
    dev.when("s/out", |run| tells(run, "succeeded: 200")).await;
    dev.restart("KILL").await;
    // Longer than both timeouts.
    sleep(Duration::from_secs(7)).await;
    assert_eq!(svc.seen().len(), ids.len() + 1, "{:?}", svc.lines());
    assert_eq!(dev.cli(&["runs"]).await.unwrap().matches("(paused)").count(), 6);

    assert_eq!(dev.cli(&["resume"]).await.unwrap(), "Resumed everything.\n");
    dev.when("s/late", |run| tells(run, "was paused for")).await;
    dev.post("s/late", "signals/go", "").await;
    for id in ["out", "signalled", "late", "new"] {
        assert_eq!(phase(&dev.ended(&format!("s/{id}")).await), "Completed", "{id}");
    }
    for id in ["never", "cancelled"] {
        assert_eq!(phase(&dev.ended(&format!("s/{id}")).await), "Compensated", "{id}");
    }
    assert!(svc.lines().iter().all(|line| svc.count(line) == 1));
    assert_eq!(dev.cli(&["resume", "s"]).await.unwrap(), "There was no pause of default/s.\n");
}

#[tokio::test]
async fn a_start_without_the_setting_ends_its_pause_and_not_a_persons() {
    let (svc, manifests) =
        (Mock::start().await, ["s", "held"].map(|name| saga(name, &format!("steps: [{}]", call(name)))).concat());
    let mut paused = dev(&manifests).plain("svc", &svc).argument("--paused").start().await;
    // Each start pauses everything, whatever was resumed before it.
    paused.cli(&["resume", "s"]).await.unwrap();
    paused.restart("TERM").await;
    paused.cli(&["pause", "held"]).await.unwrap();
    tokio::join!(paused.begin("s/1", "{}"), paused.begin("held/1", "{}"));
    assert_eq!(paused.get("s/1").await["paused"], "by the setting `paused`");
    paused.process.stop("TERM").await;
    assert!(svc.seen().is_empty());
    let dev = dev(&manifests).plain("svc", &svc).store(&paused.store).start().await;
    assert_eq!(phase(&dev.ended("s/1").await), "Completed");
    assert_eq!(
        (dev.get("held/1").await["paused"].as_str(), svc.lines()),
        (Some("by `sagamesh pause`"), vec!["POST /s/1".into()])
    );
}

/// Its wall clock is off by what the file says, and its monotonic one is left alone.
fn with_clock(setup: sagamesh_tests::dev::Setup, offset: &tempfile::NamedTempFile) -> sagamesh_tests::dev::Setup {
    set_clock(offset, "+0");
    let library = format!("/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", std::env::consts::ARCH);
    let setup = setup.env("LD_PRELOAD", &library).env("FAKETIME_TIMESTAMP_FILE", &offset.path().display().to_string());
    setup
        .env("FAKETIME_NO_CACHE", "1")
        .env("FAKETIME_DONT_FAKE_MONOTONIC", "1")
        .env("FAKETIME_FORCE_MONOTONIC_FIX", "0")
}

fn set_clock(offset: &tempfile::NamedTempFile, text: &str) {
    let draft = offset.path().with_extension("draft");
    std::fs::write(&draft, text).and_then(|()| std::fs::rename(&draft, offset)).unwrap();
}

#[tokio::test]
async fn certificates_are_renewed_when_a_laptop_wakes_after_a_weekend() {
    let (svc, offset) = (Mock::start().await, tempfile::NamedTempFile::new().unwrap());
    let steps = "steps: [{name: a, kind: retriable, action: {url: 'http://svc/a'}}]";
    let dev = with_clock(dev(saga("s", steps)).service("svc", &svc), &offset).start().await;
    let expiry = async || dev.metric("sagamesh_certificate_expiry_timestamp_seconds").await;
    let before = expiry().await;
    set_clock(&offset, "+3d");
    sagamesh_tests::until("there are new certificates", async || expiry().await > before + 86_400.0).await;
    assert_eq!((phase(&dev.run("s/1", "{}").await).as_str(), svc.all("POST /a").len()), ("Completed", 1));
}

#[tokio::test]
async fn retries_go_on_when_the_clock_is_set_back_an_hour() {
    let (svc, offset) = (Mock::start().await, tempfile::NamedTempFile::new().unwrap());
    // One is in memory between its attempts, and the other in the store.
    let retries = |name, wait| {
        saga(
            name,
            &format!(
                "steps: [{{name: a, kind: retriable, action: {{url: 'http://svc/{name}', retry: {{backoff: {{initial: {wait}, max: {wait}}}}}}}}}]"
            ),
        )
    };
    let dev =
        with_clock(dev(retries("quick", "200ms") + &retries("slow", "6s")).plain("svc", &svc), &offset).start().await;
    for name in ["quick", "slow"] {
        svc.on(&format!("POST /{name}"), [reply(429)]);
        dev.begin(&format!("{name}/1"), "{}").await;
        dev.when(&format!("{name}/1"), |run| tells(run, "declined")).await;
    }
    set_clock(&offset, "-3600");
    for name in ["quick", "slow"] {
        dev.when(&format!("{name}/1"), |run| tells(run, "the clock was set back")).await;
        svc.on(&format!("POST /{name}"), [reply(200)]);
        assert_eq!(phase(&dev.ended(&format!("{name}/1")).await), "Completed");
    }
}

#[tokio::test]
async fn ended_runs_follow_a_retention_that_is_shortened() {
    let (svc, kept_for) = (Mock::start().await, |name, retention| {
        saga(name, &format!("{{retention: {retention}, steps: [{{name: w, await: {{signal: go}}}}]}}"))
    });
    let mut dev = dev(kept_for("s", "24h") + &kept_for("other", "24h")).plain("svc", &svc).start().await;
    for id in ["s/waiting", "s/1", "s/2", "other/1"] {
        dev.begin(id, "{}").await;
    }
    tokio::join!(
        dev.post("s/1", "signals/go", ""),
        dev.post("s/2", "cancel", ""),
        dev.post("other/1", "signals/go", "")
    );
    dev.edit(&(kept_for("s", "1s") + &kept_for("other", "23h"))).await;
    until("they are gone", async || {
        dev.store.sql("SELECT saga || name FROM runs ORDER BY 1").await == ["other1", "swaiting"]
    })
    .await;
}

#[tokio::test]
async fn a_paused_run_that_has_yet_to_tell_of_its_end_is_marked_and_can_do_without() {
    let svc = Mock::start().await;
    let steps = "steps: [{name: w, await: {signal: go}}], onEnd: {url: 'http://svc/ended/${run.id}'}";
    let dev = dev(saga("s", &format!("{{{steps}}}"))).plain("svc", &svc).argument("--paused").start().await;
    for id in ["silent", "told"] {
        dev.begin(&format!("s/{id}"), "{}").await;
        dev.cli(&["abandon", "s", id]).await.unwrap();
    }
    let marked = async || dev.cli(&["runs"]).await.unwrap().matches("Abandoned (paused)").count();
    assert_eq!(marked().await, 2);
    let skip = ["resolve", "s", "silent", "--step=onEnd", "--as=succeeded"];
    assert!(dev.cli(&skip).await.unwrap_err().contains("needs a note"));
    dev.cli(&[&skip[..], &["--note=it had completed, and said so"]].concat()).await.unwrap();
    assert_eq!(marked().await, 1);
    dev.cli(&["resume"]).await.unwrap();
    dev.when("s/told", |run| tells(run, "succeeded: 200")).await;
    assert_eq!(
        (phase(&dev.get("s/silent").await).as_str(), svc.lines()),
        ("Abandoned", vec!["POST /ended/told".into()])
    );
}
