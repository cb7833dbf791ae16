//! A repair does what the person meant, or is refused.

use sagamesh_tests::{client::Call, process::attempt};

use super::*;

async fn resolve(dev: &Dev, arguments: &[&str]) -> Result<String, String> {
    dev.cli(&[&["resolve", "s", "1"], arguments].concat()).await
}

#[tokio::test]
async fn a_mistyped_id_can_be_corrected_and_the_refund_follows_it() {
    for (typo, fields, end) in
        [(reply(404), "", "Compensated"), (reply(500), "stuckAfter: 1s", "Compensated unconfirmed")]
    {
        let (dev, svc) = meshed(fields, &[step("charge", "", REFUND_BY_ID)]).await;
        svc.on("POST /charge", [reply(500)]).on("POST /refund/typo", [typo]);
        dev.begin("s/1", "{}").await;
        stuck_on(&dev, "cannot be sent").await;
        resolve(&dev, &["--step=charge", "--as=succeeded", r#"--body={"id": "typo"}"#]).await.unwrap();
        svc.gets("POST /refund/typo", 1).await;
        dev.stuck("s/1").await;
        let vague = resolve(&dev, &["--step=charge", "--as=succeeded", "--note=it did happen"]).await.unwrap_err();
        assert!(vague.contains("--call"), "{vague}");
        resolve(&dev, &["--step=charge", "--as=succeeded", r#"--body={"id": "ch-1"}"#]).await.unwrap();
        assert_eq!((phase(&dev.ended("s/1").await).as_str(), svc.count("POST /refund/ch-1")), (end, 1));
        if resolve(&dev, &["--step=charge", "--as=succeeded"]).await.is_ok() {
            assert_eq!((phase(&dev.ended("s/1").await).as_str(), svc.count("POST /refund/ch-1")), ("Compensated", 2));
        }
    }
}

#[tokio::test]
async fn a_refund_is_skipped_only_by_name_and_with_a_note() {
    let (dev, svc) = meshed("", &[step("charge", "", REFUND_BY_ID), pivot("ship")]).await;
    svc.on("POST /charge", [reply(201).body("{}")]).on("POST /ship", [reply(409)]);
    dev.begin("s/1", "{}").await;
    dev.stuck("s/1").await;
    for (further, words) in [("--note=why", "steps.charge.body.id is missing"), ("--call=compensation", "would skip")] {
        let refusal = resolve(&dev, &["--step=charge", "--as=succeeded", further]).await.unwrap_err();
        assert!(refusal.contains(words), "{refusal}");
    }
    assert_eq!(phase(&dev.get("s/1").await), "Compensating stuck");
    resolve(&dev, &["--step=charge", "--as=succeeded", "--call=compensation", "--note=by hand"]).await.unwrap();
    let run = dev.ended("s/1").await;
    assert!(phase(&run) == "Compensated" && tells(&run, "skips the call"), "{run}");
    assert_eq!(svc.lines(), ["POST /charge", "POST /ship"]);
}

#[tokio::test]
async fn the_page_offers_to_correct_the_step_that_gave_the_response() {
    let mail = "{name: mail, kind: retriable, action: {url: 'http://svc/mail/${steps.ship.body.id}'}}";
    let (dev, svc) = meshed("", &[pivot("ship"), mail.into()]).await;
    dev.begin("s/1", "{}").await;
    dev.stuck("s/1").await;
    let call = |method| Call::new(dev.api, "localhost", &format!("{method} /run?namespace=default&saga=s&id=1"));
    let page = call("GET").send().await;
    let between = |start: &str, end: char| page.text().split_once(start).unwrap().1.split(end).next().unwrap();
    let (situation, step) = (between(r#"name="situation" value=""#, '"'), between("<option selected>", '<'));
    assert_eq!(step, "ship");

    let wrong = resolve(&dev, &["--step=mail", "--as=succeeded", r#"--body={"id": 7}"#, "--note=n"]).await.unwrap_err();
    assert!(wrong.contains("step ship"), "{wrong}");
    let form = call("POST").header("content-type", "application/x-www-form-urlencoded");
    let fields = format!(r#"verb=resolve&situation={situation}&step={step}&outcome=succeeded&body={{"id":7}}"#);
    assert_eq!(form.header("origin", "http://localhost").body(fields).send().await.status, 303);
    assert_eq!(phase(&dev.ended("s/1").await), "Completed");
    assert_eq!(svc.lines(), ["POST /ship", "POST /mail/7"]);
}

#[tokio::test]
async fn the_body_that_resolves_an_await_is_its_signal() {
    let review = "{name: review, kind: retriable, await: {signal: reviewed, timeout: 1ms}}";
    let mail = "{name: mail, kind: retriable, action: {url: 'http://svc/mail/${steps.review.signal.by}'}}";
    let (dev, svc) = meshed("", &[review.into(), mail.into()]).await;
    dev.begin("s/1", "{}").await;
    dev.stuck("s/1").await;
    dev.post("s/1", "resolve", json!({"step": "review", "as": "succeeded", "body": {"name": "risk"}})).await;
    stuck_on(&dev, "steps.review.signal.by is missing").await;
    dev.post("s/1", "resolve", json!({"step": "review", "as": "succeeded", "body": {"by": "risk"}})).await;
    assert_eq!((phase(&dev.ended("s/1").await).as_str(), svc.lines()), ("Completed", vec!["POST /mail/risk".into()]));
}

#[tokio::test]
async fn a_hurried_retry_clears_no_flag_and_progress_does() {
    let (dev, svc) =
        meshed("stuckAfter: 1s", &[step("a", "retry: {backoff: {initial: 1h, max: 1h}}", "kind: retriable")]).await;
    svc.on("POST /a", [reply(429), reply(429), reply(200)]);
    dev.begin("s/1", "{}").await;
    let since = dev.stuck("s/1").await["stuck"]["since"].take();
    dev.post("s/1", "retry", "").await;
    let run = dev.when("s/1", |run| run["history"].to_string().matches("declined with 429").count() >= 3).await;
    assert_eq!((&run["stuck"]["since"], tells(&run, "no longer stuck")), (&since, false));
    dev.post("s/1", "retry", "").await;
    assert_eq!((phase(&dev.ended("s/1").await).as_str(), svc.count("POST /a")), ("Completed", 3));
}

#[tokio::test]
async fn an_unconfirmed_step_that_did_take_effect_is_undone_again() {
    for (repair, end) in
        [(&["retry"][..], "Compensated unconfirmed"), (&["resolve", "--step=a", "--as=succeeded"], "Compensated")]
    {
        let (dev, svc) = meshed("", &[simple("a")]).await;
        svc.on("POST /a", [reply(504)]);
        assert_eq!(phase(&dev.run("s/1", "{}").await), "Compensated unconfirmed");
        dev.cli(&[repair, &["s", "1"]].concat()).await.unwrap();
        svc.gets("DELETE /a", 2).await;
        assert_eq!(phase(&dev.ended("s/1").await), end);
    }
}

#[tokio::test]
async fn ending_many_runs_at_once_shows_their_count_and_asks() {
    for (verb, end) in [("abandon", "Abandoned"), ("cancel", "Compensated")] {
        let (dev, _svc) = meshed("", &["{name: a, await: {signal: go}}".into()]).await;
        let all = async |further: &[&str], typed: &str| {
            attempt(dev.command(&[verb, "s", "--phase=Running"]).args(further), typed).await
        };
        tokio::join!(dev.begin("s/1", "{}"), dev.begin("s/2", "{}"));
        for typed in ["", "n\n"] {
            assert!(all(&[], typed).await.unwrap_err().contains("2 runs"));
        }
        assert_eq!(phase(&dev.get("s/1").await), "Running");
        all(&[], "y\r\n").await.unwrap();
        dev.begin("s/3", "{}").await;
        all(&["--yes"], "").await.unwrap();
        for id in ["s/1", "s/2", "s/3"] {
            assert_eq!(phase(&dev.ended(id).await), end);
        }
    }
}

#[tokio::test]
async fn a_retry_risks_acting_twice_only_on_the_call_that_was_shown_and_never_in_bulk() {
    let steps =
        [pivot("ship"), step("confirm", "", "kind: retriable"), step("capture", "", "kind: retriable, after: [ship]")];
    let (dev, svc) = meshed("", &steps).await;
    svc.on("POST /confirm", [reply(422), reply(200)]).on("POST /capture", [reply(500), reply(200)]);
    dev.begin("s/1", "{}").await;
    dev.when("s/1", |run| states(run) == ["Succeeded", "Rejected", "Unknown"]).await;
    dev.cli(&["retry", "s", "1"]).await.unwrap();
    stuck_on(&dev, "step capture has an unknown outcome").await;
    dev.when("s/1", |run| states(run)[1] == "Succeeded").await;
    assert!(dev.cli(&["retry", "s", "--stuck"]).await.unwrap_err().contains("could take effect twice"));
    assert_eq!((svc.count("POST /confirm"), svc.count("POST /capture")), (2, 1));
}

#[tokio::test]
async fn items_in_doubt_are_resolved_one_by_one() {
    let undo = "forEach: {items: [a, b], maxConcurrent: 2}, compensate: {method: DELETE, url: 'http://svc/${steps.pay[index].body.id}'}";
    let (dev, svc) = meshed("", &[step("pay", "", undo)]).await;
    svc.on("POST /pay", [reply(500)]);
    dev.begin("s/1", "{}").await;
    dev.when("s/1", |run| run["history"].to_string().matches("\"cannot be sent").count() == 2).await;
    assert!(resolve(&dev, &["--step=pay", "--as=rejected"]).await.unwrap_err().contains("--item"));
    resolve(&dev, &["--step=pay", "--as=rejected", "--item=0"]).await.unwrap();
    resolve(&dev, &["--step=pay", "--as=succeeded", r#"--body={"id": "ch-1"}"#]).await.unwrap();
    assert_eq!((phase(&dev.ended("s/1").await).as_str(), svc.count("DELETE /ch-1")), ("Compensated", 1));
}

#[tokio::test]
async fn a_late_effect_is_resolved_by_naming_its_call() {
    for (call, undone) in [("--call=action", 2), ("--call=compensation", 1)] {
        let (dev, svc, slow) =
            held_up("", &[step("a", "timeout: 1s", "settleTimeout: 1ms")], "POST /a", reply(200)).await;
        dev.run("s/1", "{}").await;
        slow.open();
        stuck_on(&dev, "late-effect").await;
        assert!(resolve(&dev, &["--step=a", "--as=succeeded"]).await.unwrap_err().contains("--call"));
        resolve(&dev, &["--step=a", "--as=succeeded", call]).await.unwrap();
        assert_eq!((phase(&dev.ended("s/1").await).as_str(), svc.count("DELETE /a")), ("Compensated", undone));
    }
}

#[tokio::test]
async fn giving_an_optional_step_back_after_the_timeout_undoes_nothing_else() {
    let steps = [simple("a"), step("charge", "", &format!("optional: true, {REFUND_BY_ID}"))];
    let (dev, svc) = eventually("a run completes before its timeout", async || {
        let (dev, svc) = meshed("timeout: 1s", &steps).await;
        svc.on("POST /charge", [reply(500)]);
        let run = dev.run("s/1", "{}").await;
        (!tells(&run, "timed out")).then_some((dev, svc))
    })
    .await;
    assert_eq!(phase(&dev.get("s/1").await), "Completed unconfirmed");
    svc.on("POST /a", [silence()]);
    dev.begin("s/clock", "{}").await;
    dev.when("s/clock", |run| tells(run, "timed out")).await;
    resolve(&dev, &["--step=charge", "--as=succeeded", r#"--body={"id": 1}"#]).await.unwrap();
    assert_eq!(phase(&dev.ended("s/1").await), "Completed");
    assert_eq!((svc.count("POST /refund/1"), svc.count("DELETE /a")), (1, 0));
}

#[tokio::test]
async fn a_correction_cannot_change_what_a_later_step_has_already_decided() {
    let gift = step("gift", "", "kind: retriable, when: steps.ship.body.gift");
    let mail = "{name: mail, kind: retriable, action: {url: 'http://svc/mail/${steps.ship.body.id}'}}";
    let (dev, svc) = meshed("", &[pivot("ship"), gift, mail.into()]).await;
    svc.on("POST /ship", [reply(200).body(json!({"gift": false}))]);
    dev.begin("s/1", "{}").await;
    dev.stuck("s/1").await;
    let correct = async |gift| {
        resolve(&dev, &["--step=ship", "--as=succeeded", &format!("--body={}", json!({"id": 7, "gift": gift}))]).await
    };
    assert!(correct(true).await.unwrap_err().contains("step gift has already"));
    correct(false).await.unwrap();
    dev.ended("s/1").await;
    assert_eq!(svc.lines(), ["POST /ship", "POST /mail/7"]);
}

#[tokio::test]
async fn a_refund_in_doubt_that_went_to_a_mistyped_id_leaves_the_run_unconfirmed() {
    let (dev, svc) = plain("", &[step("charge", "", &REFUND_BY_ID.replace("true", "false"))]).await;
    svc.on("POST /charge", [reply(500)]).on("POST /refund/typo", [reply(500)]);
    dev.begin("s/1", "{}").await;
    for (reason, id) in [("cannot be sent", "typo"), ("unknown outcome", "ch-1")] {
        stuck_on(&dev, reason).await;
        let body = format!("--body={}", json!({"id": id}));
        resolve(&dev, &["--step=charge", "--as=succeeded", &body]).await.unwrap();
    }
    dev.cli(&["retry", "s", "1"]).await.unwrap();
    assert_eq!(
        (phase(&dev.ended("s/1").await).as_str(), svc.count("POST /refund/ch-1")),
        ("Compensated unconfirmed", 1)
    );
}

#[tokio::test]
async fn where_both_calls_are_unknown_a_resolution_names_one() {
    let (dev, svc) = plain("", &[step("charge", "", &REFUND_BY_ORDER.replace("true", "false"))]).await;
    svc.on("POST /charge", [reply(500)]).on("POST /refund", [reply(500)]);
    dev.begin("s/1", "{}").await;
    stuck_on(&dev, "unknown outcome").await;
    let refusal = resolve(&dev, &["--step=charge", "--as=succeeded"]).await.unwrap_err();
    assert!(refusal.contains("say which with --call"), "{refusal}");
    resolve(&dev, &["--step=charge", "--as=succeeded", "--call=compensation"]).await.unwrap();
    assert_eq!(phase(&dev.ended("s/1").await), "Compensated");
}

#[tokio::test]
async fn a_pivot_that_took_effect_and_failed_its_review_is_flagged_until_it_is_undone_by_hand() {
    let review = "kind: pivot, await: {signal: review, rejectWhen: '!signal.ok'}";
    let (dev, _svc) = plain("", &[simple("a"), step("charge", "", review)]).await;
    dev.begin("s/1", "{}").await;
    reaches(&dev, "s/1", &["Succeeded", "Awaiting"]).await;
    dev.cli(&["signal", "s", "1", "review", r#"--body={"ok": false}"#]).await.unwrap();
    let run = stuck_on(&dev, "rejected by what it awaited").await;
    assert_eq!(run["remedies"]["verbs"], json!(["resolve", "abandon"]));
    assert_eq!(dev.post("s/1", "retry", "").await, "409 conflict");
    for (note, end) in [("--note=the review stands", "Compensated unconfirmed"), ("--note=refunded", "Compensated")] {
        resolve(&dev, &["--step=charge", "--as=rejected", note]).await.unwrap();
        assert_eq!(phase(&dev.ended("s/1").await), end);
    }
}

#[tokio::test]
async fn a_pivot_that_was_accepted_and_never_got_its_reply_may_still_land_when_it_is_written_off() {
    let (dev, svc) = plain("", &[step("charge", "", "kind: pivot, await: {signal: paid, timeout: 1ms}")]).await;
    svc.on("POST /charge", [reply(202)]);
    dev.begin("s/1", "{}").await;
    stuck_on(&dev, "got no signal").await;
    resolve(&dev, &["--step=charge", "--as=rejected"]).await.unwrap();
    assert_eq!(phase(&dev.ended("s/1").await), "Compensated unconfirmed");
}
