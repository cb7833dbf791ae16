//! Weights, keys and mirrors.

use futures::future::join_all;

use super::*;

fn split(percent: u32, further: &str) -> String {
    let backends =
        format!("[{{name: old, weight: {}}}, {{name: new, weight: {percent}, replacePrefix: /v2}}]", 100 - percent);
    gateway(&format!("{JWT}\nroutes: [{{match: {{pathPrefix: /notes}}, backends: {backends}, {further}}}]"))
}

#[tokio::test]
async fn a_keyed_post_takes_effect_once_across_weights_tokens_and_a_restart_and_users_do_not_collide() {
    let mut door = door(split(0, "")).await;
    door.old.on("POST /notes", [reply(201).body("first").header("sagamesh-fallback", "respond"), hang_up()]);
    let post =
        async |door: &Door, subject, key| door.call_as(subject, "POST /notes").await.key(key).body("text").send().await;
    assert_eq!(
        [post(&door, "u1", "k").await.brief(), post(&door, "u1", "lost").await.brief()],
        ["201 respond", "502 upstream-failed"]
    );

    door.edit(&split(100, "")).await;
    door.dev.restart("KILL").await;
    let repeat = post(&door, "u1", "k").await;
    assert_eq!((repeat.brief().as_str(), repeat.text()), ("201 respond replayed", "first"));
    assert_eq!(post(&door, "u1", "lost").await.brief(), "502 outcome-unknown");
    assert_eq!(door.call_as("u1", "POST /notes").await.key("k").body("other").send().await.brief(), "422 key-reused");
    assert_eq!(door.new.lines().len(), 0);

    let at_once = join_all((0..10).map(|_| post(&door, "u2", "k"))).await;
    assert!(at_once.iter().all(|response| response.status == 200));
    assert_eq!((door.old.count("POST /notes"), door.new.lines()), (2, vec!["POST /v2".to_owned()]));
    assert_ne!(door.old.seen()[0].headers["idempotency-key"], door.new.seen()[0].headers["idempotency-key"]);
}

#[tokio::test]
async fn a_keyed_post_that_timed_out_gets_the_response_that_the_backends_sidecar_recorded() {
    let (door, slow) =
        (door(split(100, "") + &policy("new", "timeout: 300ms, idempotency: {}")).await, Gate::default());
    door.new.on("POST /v2", [reply(201).body("late").after(&slow)]);
    let post = async || door.call_as("u1", "POST /notes").await.key("k").body("text").send().await;
    until("it has timed out after it was sent", async || {
        let response = post().await;
        assert_eq!(response.brief(), "504 timeout");
        response.header("sagamesh-effect").is_empty()
    })
    .await;
    door.new.gets("POST /v2", 1).await;
    slow.open();
    until("the repeat has the response", async || post().await.text() == "late").await;
    assert_eq!(door.new.count("POST /v2"), 1);
}

#[tokio::test]
async fn a_mirrored_write_is_copied_once_and_never_to_the_mirrors_fallback() {
    let mirrored = split(0, "public: true, mirror: {name: new, methods: [POST]}");
    let door = door(mirrored + &policy("new", "fallback: {service: {name: old}}")).await;
    door.new.on("POST /notes/declined", [reply(503).header("retry-after", "1")]);
    for call in
        [door.call("POST /notes").key("k"), door.call("POST /notes").key("k"), door.call("POST /notes/declined")]
    {
        call.send().await;
    }
    until("all three are counted", async || door.dev.metric("sagamesh_gateway_mirrored_total").await == 3.0).await;
    assert_eq!((door.old.lines().len(), door.new.lines().len()), (2, 2));
}

#[tokio::test]
async fn a_client_stays_with_its_backend_and_moves_only_towards_the_one_whose_weight_rises() {
    let sticky = "public: true, stickyBy: '${request.query.user}'";
    let mut door = door(split(10, sticky)).await;
    let moved = async |door: &Door| {
        let before = door.new.lines().len();
        for user in 0..300 {
            assert_eq!(door.call(&format!("GET /notes?user={user}")).send().await.status, 200);
        }
        door.new.lines().split_off(before)
    };
    let tenth = moved(&door).await;
    assert!((15..45).contains(&tenth.len()) && tenth == moved(&door).await, "{}", tenth.len());
    door.edit(&split(50, sticky)).await;
    let half = moved(&door).await;
    assert!((120..180).contains(&half.len()) && tenth.iter().all(|line| half.contains(line)), "{}", half.len());
}

#[tokio::test]
async fn the_mirror_counts_and_samples_differences_and_neither_delays_a_client_nor_copies_a_write() {
    let mut door = door(split(0, "public: true, mirror: {name: new, ignore: [at]}")).await;
    for (path, new) in [
        ("same", r#"{"at": 2, "items": [{"b": 2, "a": "secret"}]}"#),
        ("other", r#"{"items": [{"a": "SECRET", "b": 2}]}"#),
    ] {
        door.old.on(&format!("GET /notes/{path}"), [reply(200).body(r#"{"items":[{"a":"secret","b":2}],"at":1}"#)]);
        door.new.on(&format!("GET /notes/{path}"), [reply(200).body(new)]);
    }
    door.new.on("GET /notes/slow", [silence()]).on("GET /notes/broken", [hang_up()]);
    for line in ["POST /notes", "GET /notes/same", "GET /notes/other", "GET /notes/slow", "GET /notes/broken"] {
        assert_eq!(door.call(line).send().await.status, 200);
    }
    for outcome in ["same", "different", "failed"] {
        let series = format!(r#"sagamesh_gateway_mirrored_total{{gateway="default/door",outcome="{outcome}""#);
        until(outcome, async || door.dev.metric(&series).await >= 1.0).await;
    }
    door.dev.process.says("body.items[0].a").await;
    assert!(!door.dev.process.log().to_lowercase().contains("secret") && door.new.count("POST /notes") == 0);
}
