use serde_json::json;

use super::*;

fn scope(value: serde_json::Value) -> Scope {
    Json::of(&json!({"input": {"v": value}}))
}

fn url(template: &str, value: &str) -> Result<String, String> {
    Url::compile(template)?.render(&scope(value.into()))
}

#[test]
fn a_value_cannot_leave_its_place_in_a_url() {
    let rendered = url("http://a/x/${input.v}?q=${input.v}&r=1", "../b?c=d&e#é %").unwrap();
    assert_eq!(rendered, "/x/..%2Fb%3Fc%3Dd%26e%23%C3%A9%20%25?q=..%2Fb%3Fc%3Dd%26e%23%C3%A9%20%25&r=1");
}

#[test]
fn a_value_that_would_change_the_path_fails() {
    for (template, value) in
        [("/x/${input.v}", ""), ("/x/${input.v}/y", ".."), ("/${input.v}?a", "."), ("/.${input.v}", ".")]
    {
        assert!(url(&format!("http://a{template}"), value).unwrap_err().contains("segment"), "{template}");
    }
    assert_eq!(url("http://a?q=${input.v}", "").unwrap(), "/?q=");
    assert_eq!(url("http://a/v${input.v}", "").unwrap(), "/v");
}

#[test]
fn the_host_is_fixed_text() {
    for text in [
        "http://${input.v}/",
        "http://a${input.v}",
        "http://a:${input.v}/",
        "${input.v}",
        "http://u:p@a/",
        "http://a:x/",
        "http:///x",
    ] {
        assert!(Url::compile(text).is_err(), "{text}");
    }
    let origin = Url::compile("http://Payments.billing:8080/x").unwrap().origin;
    assert_eq!((origin.service(), origin.port), (Some(("payments", Some("billing"))), 8080));
}

#[test]
fn a_value_stays_inside_its_header_or_form_field() {
    let (template, scope) = (Template::compile("${input.v}").unwrap(), scope("a\r\nEvil: é&b=1".into()));
    assert_eq!(template.header(&scope).unwrap(), "a%0D%0AEvil: é&b=1");
    assert_eq!(template.escaped(&scope, Escape::Form).unwrap(), "a%0D%0AEvil%3A%20%C3%A9%26b%3D1");
}

#[test]
fn a_lone_expression_keeps_its_type_and_any_other_is_text() {
    let document = json!({"a": "${input.v}", "b": ["n=${input.v}", 1.5, null], "c": "$${x} ${ {'k': '}\"'}.k }"});
    let rendered = Document::compile(&document).unwrap().render(&scope(7.into())).unwrap();
    assert_eq!(rendered.text(), r#"{"a":7,"b":["n=7",1.5,null],"c":"${x} }\""}"#);
}

#[test]
fn null_never_becomes_text() {
    assert!(Template::compile("id-${input.v}").unwrap().text(&scope(json!(null))).unwrap_err().contains("null"));
}

#[test]
fn a_list_gives_one_text_for_each_element() {
    let template = Template::compile("sku/${input.v}").unwrap();
    assert_eq!(template.each(&scope(json!(["a", 2])), 2).unwrap(), ["sku/a", "sku/2"]);
    assert!(template.each(&scope(json!([1, 2, 3])), 2).is_err());
}
