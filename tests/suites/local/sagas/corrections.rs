//! A repair does what the person meant, or is refused.

use sagamesh_tests::{client::Call, process::attempt};

use super::*;

async fn resolve(dev: &Dev, arguments: &[&str]) -> Result<String, String> {
    dev.cli(&[&["resolve", "s", "1"], arguments].concat()).await
}

async fn stuck_on(dev: &Dev, words: &str) {
    dev.when("s/1", |run| run["stuck"]["reason"].to_string().contains(words)).await;
}

#[tokio::test]
async fn a_mistyped_id_can_be_corrected_and_the_refund_follows_it() {
    for (typo, end) in [(reply(404), "Compensated"), (reply(500), "Compensated unconfirmed")] {
        let (dev, svc) = meshed("stuckAfter: 1s", &[step("charge", "", REFUND_BY_ID)]).await;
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
    for repair in [&["retry"][..], &["resolve", "--step=a", "--as=succeeded"]] {
        let (dev, svc) = meshed("", &[simple("a")]).await;
        svc.on("POST /a", [reply(504)]);
        assert_eq!(phase(&dev.run("s/1", "{}").await), "Compensated unconfirmed");
        dev.cli(&[repair, &["s", "1"]].concat()).await.unwrap();
        svc.gets("DELETE /a", 2).await;
        assert_eq!(phase(&dev.ended("s/1").await), "Compensated");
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
