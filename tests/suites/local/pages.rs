//! The dashboard, in a real browser and with the keyboard alone.

mod groups;
mod statements;

use sagamesh_server::api::escape;
use sagamesh_tests::{
    browser::{Browser, ENTER},
    client::Call,
    dev::{Dev, dev, phase, policy, saga, tells},
    mock::{Mock, reply},
    process::Process,
};
use serde_json::json;

const MARKUP: &str = "<img src=x onerror=\"document.title='run'\"></code><script>document.title='run'</script>";
const CHECKOUT: &str = "labels: {customer: '${input.customer}'}
locks: {keys: ['customer/${input.customer}']}
steps:
  - name: stock
    action: {url: 'http://inventory/reservations'}
    compensate: {method: DELETE, url: 'http://inventory/reservations'}
  - name: charge
    action: {url: 'http://payments/charges', body: {amount: '${input.amount}'}}
    compensate: {url: 'http://payments/charges/${steps.charge.body.id}/refund', idempotent: true}
  - {name: review, when: input.amount > 10000, await: {signal: reviewed}}
  - {name: ship, kind: pivot, settleTimeout: 1ms, action: {url: 'http://shipping/shipments', retry: {attempts: 2}}}
  - {name: confirm, kind: retriable, action: {url: 'http://orders/confirmations'}}";

async fn shop() -> (Dev, Mock) {
    let mock = Mock::start().await;
    mock.on("POST /reservations", [reply(201).body(r#"{"reserved": 2}"#)]);
    mock.on("POST /charges", [reply(503).header("retry-after", "0"), reply(201).body(r#"{"id": "ch-5021"}"#)]);
    let manifests =
        saga("checkout", CHECKOUT) + &policy("shipping", "timeout: 2s, breaker: {consecutiveFailures: 3, openFor: 1h}");
    let services = ["inventory", "payments", "shipping", "orders"];
    (services.into_iter().fold(dev(manifests), |dev, name| dev.service(name, &mock)).start().await, mock)
}

async fn page(dev: &Dev, path: &str) -> String {
    Call::new(dev.api, "localhost", &format!("GET {path}")).send().await.text().into()
}

async fn begin(dev: &Dev, id: &str, customer: &str, amount: u32) {
    dev.begin(&format!("checkout/{}", escape(id)), json!({"customer": customer, "amount": amount})).await;
}

#[tokio::test]
async fn someone_on_call_finds_a_stuck_run_reads_why_and_repairs_it() {
    let ((dev, mock), browser) = tokio::join!(shop(), Browser::start());
    browser.open(&format!("http://{}/", dev.api)).await;
    browser.shows("#connection", "Live").await;
    mock.on("POST /shipments", [reply(500).body("the label printer is offline"), reply(201)]);
    begin(&dev, "order-8812", "c-17", 3000).await;
    dev.stuck("checkout/order-8812").await;
    begin(&dev, "order-8813", "c-17", 1200).await;
    begin(&dev, "order-8814", "c-42", 25_000).await;
    for (part, words) in [("#stuck", "1 run needs a person"), ("#sagas", "1 pending"), ("#sagas", "review\n1")] {
        browser.shows(part, words).await;
    }
    browser.fits_a_phone("sagas", "#stuck td").await;

    browser.press(&format!("/order-8813{ENTER}")).await;
    browser.shows("#reason", "customer/c-17 is held by run order-8812 of checkout").await;
    browser.press(&format!("/order-8812{ENTER}")).await;
    browser.shows("#reason", "Step ship has an unknown outcome: answered 500.").await;
    browser.shows("#reason", "Look in the service's own records").await;
    browser.shows("#timeline", r#"succeeded: 201 {"id": "ch-5021"}"#).await;
    assert_eq!(browser.evaluate("document.querySelector('.diagram .stuck').ariaLabel").await, "ship: Unknown · stuck");
    let mut backgrounds = Vec::new();
    for scheme in ["dark", "light"] {
        browser.prefer(scheme).await;
        browser.screenshot(&format!("run-{scheme}")).await;
        backgrounds.push(browser.evaluate("getComputedStyle(document.body).backgroundColor").await);
    }
    assert_ne!(backgrounds[0], backgrounds[1]);
    browser.fits_a_phone("run", "#summary .badge, #reason h2, #timeline li").await;

    browser.choose("#resolve summary").await;
    browser.tab_to("[value=succeeded]").await;
    browser.press(" ").await;
    browser.tab_to("#resolve [name=note]").await;
    browser.press("the parcel is at the depot").await;
    browser.screenshot("resolve").await;
    browser.press(ENTER).await;
    browser.shows("#summary", "Completed").await;
    assert!(tells(&dev.get("checkout/order-8812").await, "as succeeded: the parcel is at the depot"));
    assert_eq!(phase(&dev.ended("checkout/order-8813").await), "Completed");
    assert_eq!((mock.count("POST /shipments"), mock.count("POST /confirmations")), (2, 2));

    mock.on("GET /rates", [reply(500)]);
    for _ in 0..3 {
        dev.call("shipping", "GET /rates").send().await;
    }
    browser.open(&format!("http://{}/services", dev.api)).await;
    browser.shows("#services tbody tr", "Open to 1 of 1").await;
    browser.shows("#traffic", "Saga checkout").await;
    browser.fits_a_phone("services", "td").await;
    assert_eq!(browser.complaints().await, [""; 0]);
}

#[tokio::test]
async fn markup_in_ids_and_responses_shows_as_text_and_any_id_can_be_opened() {
    let ((dev, mock), browser) = tokio::join!(shop(), Browser::start());
    mock.on("POST /confirmations", [reply(409).body(MARKUP)]);
    for id in ["..", "a&id=b #c+d", MARKUP] {
        begin(&dev, id, id, 1).await;
        dev.stuck(&format!("checkout/{}", escape(id))).await;
        browser.open(&format!("http://{}/", dev.api)).await;
        browser.press(&format!("/{id}{ENTER}")).await;
        browser.shows("h1.id", id).await;
        browser.open(&format!("http://{}/runs?namespace=default&saga=checkout", dev.api)).await;
        browser.shows("#runs td.id", id).await;
        browser.choose("#runs td.id a").await;
        browser.shows("h1.id", id).await;
        browser.shows("#timeline", &json!(MARKUP).to_string()).await;
    }
    // The page is also replaced part by part.
    dev.post(&format!("checkout/{}", escape(MARKUP)), "abandon", json!({"note": MARKUP})).await;
    browser.shows("#reason", &format!("Abandoned: {MARKUP}")).await;
    assert_eq!(
        browser.evaluate("[document.title == 'run', document.querySelector('main img, main script')]").await,
        json!([false, null])
    );
    browser.open(&format!("http://{}/runs?namespace=default&saga=checkout", dev.api)).await;
    browser.screenshot("runs").await;
    assert_eq!(browser.complaints().await, [""; 0]);
}

#[tokio::test]
async fn a_repair_is_made_once_and_only_from_the_dashboards_own_pages() {
    let (dev, mock) = shop().await;
    mock.on("POST /shipments", [reply(500)]);
    begin(&dev, "1", "c", 1).await;
    dev.stuck("checkout/1").await;
    let call = |method| Call::new(dev.api, "localhost", &format!("{method} /run?namespace=default&saga=checkout&id=1"));
    let page = call("GET").send().await;
    let situation = page.text().split_once(r#"name="situation" value=""#).unwrap().1.split('"').next().unwrap();
    let retry = |origin| {
        let form = call("POST").header("content-type", "application/x-www-form-urlencoded").header("origin", origin);
        form.body(format!("verb=retry&situation={situation}")).send()
    };
    assert_eq!(retry("http://elsewhere.example").await.status, 403);
    assert_eq!(retry("http://localhost").await.status, 303);
    dev.stuck("checkout/1").await;
    assert_eq!(retry("http://localhost").await.status, 303, "a double click shows the repaired run");
    let form = call("POST").header("content-type", "application/x-www-form-urlencoded");
    let stale = form.body(format!("verb=abandon&situation={situation}")).send().await;
    assert!(stale.status == 409 && stale.text().contains("The run has changed"), "{stale:?}");
    assert_eq!(mock.count("POST /shipments"), 2);
}

#[tokio::test]
async fn only_whoever_has_the_dashboards_printed_address_can_use_its_port() {
    let ((dev, mock), browser) = tokio::join!(shop(), Browser::start());
    mock.on("POST /shipments", [reply(500), reply(201)]);
    begin(&dev, "order-1", "c", 1).await;
    dev.stuck("checkout/order-1").await;
    let mut dashboard = Process::spawn(&mut dev.command(&["dashboard", "--no-browser"]));
    dashboard.says("Ctrl-C").await;
    let url = dashboard.log().split(' ').find(|word| word.starts_with("http://")).unwrap().to_owned();
    let address = url.split('/').nth(2).unwrap().parse().unwrap();
    for line in ["GET /", "GET /?token=", "POST /v1/namespaces/default/sagas/checkout/runs/order-1/abandon"] {
        assert_eq!(Call::new(address, "localhost", line).send().await.brief(), "403 forbidden", "{line}");
    }

    browser.open(&url).await;
    browser.shows("#connection", "Live").await;
    browser.press(&format!("/order-1{ENTER}")).await;
    browser.shows("#reason", "unknown outcome").await;
    browser.choose("#retry summary").await;
    browser.choose("#retry button").await;
    browser.shows("#summary", "Completed").await;
    assert_eq!(mock.count("POST /shipments"), 2);
}
