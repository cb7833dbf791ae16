//! Finding a run, and repairing many at once.

use super::*;

fn sorted_bodies(mock: &Mock, line: &str) -> Vec<String> {
    let mut bodies = Vec::from_iter(mock.all(line).into_iter().map(|seen| seen.body));
    bodies.sort();
    bodies
}

#[tokio::test]
async fn support_finds_a_run_by_its_label_and_only_an_exact_id_opens_one() {
    let ((dev, mock), browser) = tokio::join!(shop(), Browser::start());
    mock.on("POST /shipments", [reply(422), reply(500)]);
    begin(&dev, "order-8812", "a+b@shop.example", 2500).await;
    dev.ended("checkout/order-8812").await;
    begin(&dev, "order-18812", "c@shop.example", 900).await;
    dev.stuck("checkout/order-18812").await;

    browser.open(&format!("http://{}/", dev.api)).await;
    browser.press(&format!("/8812{ENTER}")).await;
    browser.shows("#total", "2 runs").await;
    browser.fits_a_phone("search", "td").await;
    browser.press(&format!("/a+b@shop.example{ENTER}")).await;
    browser.shows("#total", "1 run.").await;
    browser.choose("#runs td.id a").await;
    browser.shows("#summary", "Compensated").await;
    let charged = &mock.all("POST /charges")[1].body;
    assert_eq!((charged.as_str(), mock.count("POST /charges/ch-5021/refund")), (r#"{"amount":2500}"#, 1));
    let ended_at = dev.get("checkout/order-8812").await["endedAt"].as_str().unwrap()[11..19].to_owned();
    for words in [charged, "/charges/ch-5021/refund", &ended_at] {
        browser.shows("#timeline", words).await;
    }
    browser.screenshot("compensated").await;
    assert_eq!(browser.complaints().await, [""; 0]);
}

#[tokio::test]
async fn an_outages_runs_are_repaired_as_a_group_and_no_other_is_touched() {
    const RUNS: usize = 300;
    let steps = "steps: [{name: confirm, kind: retriable, action: {url: 'http://orders/${input}', body: '${run.id}'}}]";
    let (mock, browser) = tokio::join!(Mock::start(), Browser::start());
    mock.on("POST /confirmations", [reply(404)]).on("POST /other", [reply(422)]);
    let dev = dev(saga("checkout", steps)).service("orders", &mock).start().await;
    for number in 0..RUNS {
        dev.begin(&format!("checkout/order-{number}"), json!("confirmations")).await;
    }
    dev.begin("checkout/odd", json!("other")).await;
    browser.open(&format!("http://{}/", dev.api)).await;
    browser.shows("#stuck", "301 runs need a person").await;
    browser.shows("#stuck .groups", "300 runs").await;
    browser.fits_a_phone("causes", "#stuck td").await;

    let refused = sorted_bodies(&mock, "POST /confirmations");
    mock.on("POST /confirmations", [reply(200)]);
    browser.choose(".groups a").await;
    browser.shows("#retry summary", "Retry 300 runs").await;
    browser.choose("#retry summary").await;
    browser.fits_a_phone("group", "#retry button, #runs td").await;
    browser.choose("#retry button").await;
    browser.shows("h1", "made to 300 runs").await;
    for number in 0..RUNS {
        assert_eq!(phase(&dev.ended(&format!("checkout/order-{number}")).await), "Completed");
    }
    let twice = Vec::from_iter(refused.iter().flat_map(|id| [id.clone(), id.clone()]));
    assert_eq!((refused.len(), sorted_bodies(&mock, "POST /confirmations")), (RUNS, twice));
    assert_eq!((phase(&dev.get("checkout/odd").await), mock.count("POST /other")), ("Running stuck".into(), 1));
    assert_eq!(browser.complaints().await, [""; 0]);
}

#[tokio::test]
async fn a_mended_compensation_reaches_its_stuck_runs() {
    let ((mut dev, mock), browser) = tokio::join!(shop(), Browser::start());
    let ids = ["1", "2", "3"];
    mock.on("POST /charges", ids.map(|id| reply(201).body(json!({"id": id})))).on("POST /shipments", [reply(422)]);
    for id in ids {
        mock.on(&format!("POST /charges/{id}/refund"), [reply(404)]);
        begin(&dev, id, id, 100).await;
        dev.stuck(&format!("checkout/{id}")).await;
    }
    dev.edit(&saga("checkout", &CHECKOUT.replace("/refund", "/refunds"))).await;

    browser.open(&format!("http://{}/", dev.api)).await;
    browser.choose(".groups a").await;
    browser.shows("#runs", "revision 1").await;
    browser.choose("#retry summary").await;
    browser.tab_to("[name=current]").await;
    browser.press(" ").await;
    browser.screenshot("mend").await;
    browser.choose("#retry button").await;
    browser.shows("h1", "made to 3 runs").await;
    for id in ids {
        assert_eq!(phase(&dev.ended(&format!("checkout/{id}")).await), "Compensated");
        assert_eq!(["refund", "refunds"].map(|path| mock.count(&format!("POST /charges/{id}/{path}"))), [1, 1]);
    }
    assert_eq!([mock.count("POST /charges"), mock.count("DELETE /reservations")], [3, 3]);
}
