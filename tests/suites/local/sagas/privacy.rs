//! Sensitive values and erased runs: wherever one looks, they are not there.

use base64::prelude::*;
use sagamesh_tests::client::Call;

use super::*;

const CARD: &str = "tok4242card9917";
const CLIENT_SECRET: &str = "pi77secret3051";
const EMAIL: &str = "buyer5512@shop.example";
const SENSITIVE: &str = "sensitive: [input.card, steps.pay.body.client_secret]";

/// The card goes into a path, a header, a body, a probe and a child's input, and comes back in responses and an error.
fn manifests(fields: &str) -> String {
    let pay = "headers: {X-Card: '${input.card}'}, body: {card: '${input.card}', email: '${input.email}'}";
    let steps = [
        step("pay", pay, "probe: {url: 'http://svc/cards/${input.card}'}"),
        "{name: sub, action: {saga: child, input: {token: '${input.card}'}}, compensate: {none: it only reads}}".into(),
        "{name: confirm, kind: retriable, action: {url: 'http://svc/confirm/${steps.pay.body.client_secret}'}}".into(),
    ];
    let own =
        "labels: {customer: '${input.email}'}, locks: {keys: ['${input.email}']}, output: {got: '${steps.pay.body}'}";
    let child = format!("steps: [{}]", step("check", "body: {token: '${input.token}'}", ""));
    manifest(&format!("{own}, {fields}"), &steps) + &saga("child", &child)
}

struct Shop {
    dev: Dev,
    svc: Mock,
    collector: Mock,
}

/// Its run `s/1` is stuck at its last step.
async fn shop(fields: &str) -> Shop {
    let ((setup, svc), collector) = (setup(manifests(fields), true).await, Mock::start().await);
    let payment = json!({"card": CARD, "client_secret": CLIENT_SECRET, "receipt": EMAIL});
    svc.on("POST /pay", [reply(201).body(payment)]).on("POST /check", [reply(200).body(format!("{CARD} is good"))]);
    svc.on(&format!("POST /confirm/{CLIENT_SECRET}"), [reply(409).body(format!("{CARD} of {EMAIL}")), reply(200)]);
    let dev = setup.argument(format!("--otlp=http://{}", collector.address)).argument("--log=debug").start().await;
    let start = dev.api("PUT s/runs/1").header("traceparent", &format!("00-{:032}-{:016}-01", 1, 1));
    start.body(json!({"card": CARD, "email": EMAIL})).send().await;
    dev.stuck("s/1").await;
    Shop { dev, svc, collector }
}

/// Also as base64, however it is aligned there.
fn has(bytes: &[u8], value: &str) -> bool {
    let encoded = (0..3).map(|skip| BASE64_STANDARD.encode(&value[skip..skip + (value.len() - skip) / 3 * 3]));
    let text = String::from_utf8_lossy(bytes);
    encoded.chain([value.into(), value.replace('@', "%40")]).any(|spelling| text.contains(&spelling))
}

impl Shop {
    async fn finish(&self) {
        self.dev.cli(&["retry", "s", "1"]).await.unwrap();
        assert_eq!(phase(&self.dev.ended("s/1").await), "Completed");
        until("its trace has come", async || self.traces().contains("saga s")).await;
    }

    fn traces(&self) -> String {
        self.collector.seen().into_iter().map(|seen| seen.body).collect()
    }

    async fn fetch(&self, paths: &[&str]) -> String {
        let mut all = String::new();
        for path in paths {
            let response = Call::new(self.dev.api, "localhost", &format!("GET {path}")).send().await;
            assert_eq!(response.status, 200, "{path}");
            all += response.text();
        }
        all
    }

    async fn places_with(&self, value: &str) -> Vec<&'static str> {
        let child = self.dev.get("s/1").await["children"][0]["id"].as_str().unwrap().to_owned();
        let [api, page] = ["/v1/namespaces/default", "/run?namespace=default&saga"];
        let (runs, causes) = (format!("{api}/runs"), format!("{api}/causes"));
        let (own, childs) = (format!("{api}/sagas/s/runs/1"), format!("{api}/sagas/child/runs/{child}"));
        let pages =
            ["/", "/runs?namespace=default&saga=s", &format!("{page}=s&id=1"), &format!("{page}=child&id={child}")];
        let places = [
            ("store", self.dev.store.bytes().await),
            ("api", self.fetch(&[&runs, &causes, &own, &childs]).await.into()),
            ("pages", self.fetch(&pages).await.into()),
            ("command", self.dev.cli(&["describe", "s", "1"]).await.unwrap().into()),
            ("log", self.dev.process.log().into()),
            ("traces", self.traces().into()),
            ("metrics", self.dev.metrics().await.into()),
        ];
        places.into_iter().filter(|(_, bytes)| has(bytes, value)).map(|(place, _)| place).collect()
    }
}

/// Logs, traces and metrics have no values even then.
const WITHOUT_THE_FEATURE: [&str; 4] = ["store", "api", "pages", "command"];

#[tokio::test]
async fn a_sensitive_value_reaches_the_services_and_nothing_else() {
    for (fields, expected) in [("", &WITHOUT_THE_FEATURE[..]), (SENSITIVE, &[])] {
        let mut shop = shop(fields).await;
        assert_eq!(shop.places_with(CARD).await, expected);
        shop.dev.restart("KILL").await;
        shop.finish().await;
        for value in [CARD, CLIENT_SECRET] {
            assert_eq!(shop.places_with(value).await, expected, "{value}");
        }
        assert_eq!(shop.places_with(EMAIL).await, WITHOUT_THE_FEATURE);
        assert_eq!(shop.svc.all("POST /pay")[0].headers["x-card"], CARD);
        assert!(shop.svc.all("POST /check")[0].body.contains(CARD));
        assert_eq!(shop.svc.count(&format!("POST /confirm/{CLIENT_SECRET}")), 2);
    }
}

#[tokio::test]
async fn an_erased_run_keeps_its_id_and_phase_and_none_of_its_data() {
    let mut shop = shop("").await;
    assert!(shop.dev.cli(&["erase", "s", "1"]).await.unwrap_err().contains("let it end"));
    shop.finish().await;
    assert_eq!(shop.places_with(EMAIL).await, WITHOUT_THE_FEATURE);
    assert!(shop.dev.store.contents().await.contains(&format!("{CARD} is good")));

    let erase = ["erase", "s", "-l", &format!("customer={EMAIL}"), "--yes", "--note", "on request"];
    until("it is erased", async || shop.dev.cli(&erase).await.is_ok()).await;
    for value in [EMAIL, CARD, CLIENT_SECRET] {
        assert_eq!(shop.places_with(value).await, [""; 0], "{value}");
        assert!(!has(shop.dev.store.contents().await.as_bytes(), value), "the ledger has {value}");
    }
    shop.dev.restart("KILL").await;
    let (calls, run) = (shop.svc.lines(), shop.dev.get("s/1").await);
    assert!(phase(&run) == "Completed" && run["erased"] == true && tells(&run, "erased: on request"), "{run}");
    assert_eq!(shop.dev.api("DELETE s/runs/1").send().await.status, 200);
    // Its client may still repeat the start.
    shop.dev.api("PUT s/runs/1").header("prefer", "wait=30").body(json!({"card": CARD, "email": EMAIL})).send().await;
    assert_eq!((shop.svc.lines(), shop.places_with(EMAIL).await), (calls, vec![]));
}

#[tokio::test]
async fn an_error_that_would_quote_a_sensitive_value_is_not_shown() {
    let steps = [step("pay", "body: {pin: '${int(input.card + \"x\")}'}", "")];
    let (dev, svc) = meshed("sensitive: [input.card]", &steps).await;
    let run = dev.run("s/1", json!({"card": "917"})).await;
    assert!(run["reason"].to_string().contains("may quote a sensitive value"), "{run}");
    assert!(!run.to_string().contains("917x") && svc.lines().is_empty(), "{run}");
}

#[tokio::test]
async fn a_sensitive_value_is_no_label_no_lock_and_no_time_to_wake() {
    let sleeps = manifest("sensitive: [input.at]", &["{name: nap, sleep: {until: '${input.at}'}}".into()]);
    assert!(check(&sleeps).await.unwrap_err().contains("sensitive"));
    for field in ["labels: {card: '${input.card}'}", "locks: {keys: ['${input.card.number}']}"] {
        let refusal = check(&manifest(&format!("sensitive: [input.card], {field}"), &[simple("a")])).await.unwrap_err();
        assert!(refusal.contains("sensitive"), "{refusal}");
    }
}

#[tokio::test]
async fn a_run_that_another_key_has_encrypted_waits_for_that_key() {
    let Shop { mut dev, svc, .. } = shop(SENSITIVE).await;
    dev.process.stop("KILL").await;
    let own = "FROM history WHERE run = (SELECT id FROM runs WHERE saga = 's')";
    let sealed = dev.store.sql(&format!("SELECT records {own}")).await.remove(0);
    let foreign = sagamesh_ledger::OperatorKey::new(b"other").seal(b"[]".into());
    let replace = |old: &str, new: &str| format!("UPDATE history SET records = '{new}' WHERE records = '{old}'");
    dev.store.sql(&replace(&sealed, &foreign)).await;
    dev.start_again().await;
    assert!(dev.cli(&["retry", "s", "1"]).await.unwrap_err().contains("restore the Secret"));

    dev.store.sql(&replace(&foreign, &sealed)).await;
    dev.cli(&["retry", "s", "1"]).await.unwrap();
    assert_eq!((phase(&dev.ended("s/1").await), svc.count("POST /pay")), ("Completed".into(), 1));
}

#[tokio::test]
async fn a_childs_schema_does_not_quote_what_is_sensitive_to_its_parent() {
    let parent = "{name: sub, kind: pivot, action: {saga: child, input: {code: '${input.code}'}}}".into();
    let child = format!("{{inputSchema: {{properties: {{code: {{type: string}}}}}}, steps: [{}]}}", pivot("a"));
    let dev = dev(manifest("sensitive: [input.code]", &[parent]) + &saga("child", &child)).start().await;
    let run = dev.run("s/1", json!({"code": 917})).await.to_string();
    assert!(run.contains("is not of type") && !run.contains("917 is"), "{run}");
}

#[tokio::test]
async fn a_chance_match_changes_no_label_no_output_and_no_childs_lock() {
    let fields = "sensitive: [input.card], labels: {order: '${input.order}', paid: '${steps.pay.body.amount}'}, \
                  output: {paid: '${steps.pay.body}', city: '${input.depot}'}";
    let sub =
        "{name: sub, kind: pivot, action: {saga: child, input: {order: '${input.order}', depot: '${input.depot}'}}}";
    let child = format!("{{locks: {{keys: ['${{input.order}}/${{input.depot}}']}}, steps: [{}]}}", pivot("ship"));
    let manifests = manifest(fields, &[step("pay", "body: '${input.card}'", ""), sub.into()]) + &saga("child", &child);
    let (setup, svc) = setup(manifests, true).await;
    svc.on("POST /pay", [reply(201).body(json!({"amount": 2027, "code": 917, "to": format!("card {CARD}")}))]);
    let dev = setup.start().await;
    let card = json!({"number": CARD, "year": 2027, "code": 917, "city": "Amsterdam"});
    let run = dev.run("s/1", json!({"order": "2027-0042", "depot": "Amsterdam", "card": card})).await;
    assert_eq!((phase(&run), &run["labels"]), ("Completed".into(), &json!({"order": "2027-0042", "paid": "2027"})));
    assert_eq!(run["output"], json!({"paid": {"amount": 2027, "code": "***", "to": "card ***"}, "city": "Amsterdam"}));
}

#[tokio::test]
async fn an_echo_is_masked_as_our_own_xml_spells_it() {
    let pay = step("pay", "headers: {Content-Type: application/xml}, body: '<name>${input.name}</name>'", "");
    let (dev, svc) = meshed("sensitive: [input.name]", &[pay]).await;
    svc.on("POST /pay", [reply(200).body("<name>O&#39;Néil &amp; Son</name>")]);
    let run = dev.run("s/1", json!({"name": "O'Néil & Son"})).await.to_string();
    assert!(run.contains("<name>***</name>") && !run.contains("Néil"), "{run}");
}

#[tokio::test]
async fn a_response_that_comes_after_its_run_was_erased_is_not_kept() {
    let steps = [step("a", "timeout: 1s", "settleTimeout: 1ms")];
    let (dev, _svc, slow) = held_up("", &steps, "POST /a", reply(402).body(json!({"email": EMAIL}))).await;
    assert_eq!(phase(&dev.run("s/1", "{}").await), "Compensated unconfirmed");
    dev.cli(&["resolve", "s", "1", "--step=a", "--call=action", "--as=rejected", "--note=checked"]).await.unwrap();
    until("it is erased", async || dev.cli(&["erase", "s", "1", "--note", "on request"]).await.is_ok()).await;
    slow.open();
    let kept = "SELECT coalesce(length(answer), 0) FROM ledger WHERE state LIKE '%\"status\":402%'";
    let kept = eventually("the ledger has the record", async || dev.store.sql(kept).await.pop()).await;
    assert_eq!(kept, "0");
}
