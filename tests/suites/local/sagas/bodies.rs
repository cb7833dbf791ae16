//! Bodies that are not JSON, and the keys that services see.

use super::*;

#[tokio::test]
async fn a_value_stays_a_value_in_text_xml_and_a_nested_form() {
    let text =
        |name, kind: &str, body: &str| step(name, &format!("headers: {{Content-Type: '{kind}'}}, body: '{body}'"), "");
    let steps = [
        text("plain", "text/plain", "Dear ${input.name}"),
        text("whole", "text/plain", "${input.items}"),
        text("xml", "application/soap+xml; charset=utf-8", "<a b=\"${input.name}\"/>"),
        text("encoded", "application/x-www-form-urlencoded", "a=${input.name}&b=1"),
        text("json", "application/vnd.api+json", "Dear ${input.name}"),
        step("form", "form: {n: 1.5, items: '${input.items}', meta: {by: '${input.name}'}}", ""),
    ];
    let (dev, svc) = meshed("", &steps).await;
    dev.run("s/1", r#"{"name": "<é&\">", "items": [{"price":19.10,"tags":["x"]}]}"#).await;
    let escaped = "%3C%C3%A9%26%22%3E";
    assert_eq!(
        Vec::from_iter(svc.seen().into_iter().map(|seen| seen.body)),
        [
            r#"Dear <é&">"#,
            r#"[{"price":19.10,"tags":["x"]}]"#,
            r#"<a b="&lt;é&amp;&quot;&gt;"/>"#,
            &format!("a={escaped}&b=1"),
            r#""Dear <é&\">""#,
            &format!("items%5B0%5D%5Bprice%5D=19.10&items%5B0%5D%5Btags%5D%5B0%5D=x&meta%5Bby%5D={escaped}&n=1.5"),
        ]
    );
    for (id, input, why) in [
        (2, json!({"name": "\u{1}", "items": []}), "XML cannot hold"),
        (3, json!({"name": "", "items": {"a][price": 1}}), "would read as another"),
        (4, json!({"name": "", "items": [null]}), "items[0] is null"),
    ] {
        assert!(dev.run(&format!("s/{id}"), input).await["reason"].to_string().contains(why), "{why}");
    }
}

#[tokio::test]
async fn a_key_is_a_uuid_that_a_body_and_a_probe_can_name() {
    let steps = [step("a", "body: '${call.key}'", "probe: {url: 'http://svc/find', body: '${call.key}'}"), simple("b")];
    let (setup, svc) =
        setup(manifest("", &steps) + &sagamesh_tests::dev::policy("svc", "idempotency: {keys: required}"), true).await;
    svc.on("POST /a", [reply(500)]).on("POST /find", [reply(200).body(r#"{"id": 1}"#)]);
    assert_eq!(phase(&setup.start().await.run("s/1", "{}").await), "Completed");
    let [a, b] =
        ["POST /a", "POST /b"].map(|line| svc.all(line)[0].headers["idempotency-key"].to_str().unwrap().to_owned());
    assert_eq!(Vec::from_iter(a.split('-').map(str::len)), [8, 4, 4, 4, 12]);
    assert!(a != b && a.as_bytes()[14] == b'4');
    assert_eq!([&svc.all("POST /a")[0].body, &svc.all("POST /find")[0].body], [&format!("{a:?}"); 2]);
}
