use super::*;

fn evaluate(source: &str) -> Result<String, String> {
    let scope = r#"{"index": 1, "input": {"price": 19.90, "count": 3, "id": 123456789012345678901234, "name": "Zoë",
        "items": [{"sku": "a", "id": 98765432109876543210987}, {"sku": "b", "id": 2}], "x-y": true}}"#;
    Ok(Expression::compile(source)?.evaluate(&Json::parse(scope.as_bytes())?)?.text().into())
}

#[test]
fn a_plain_path_keeps_its_exact_text() {
    assert_eq!(evaluate("input.price").unwrap(), "19.90");
    assert_eq!(evaluate("input.id").unwrap(), "123456789012345678901234");
    assert_eq!(evaluate("input.items[index].sku").unwrap(), "\"b\"");
    assert_eq!(evaluate("input['x-y']").unwrap(), "true");
}

#[test]
fn integers_and_decimals_mix_without_binary_noise() {
    for (source, result) in [
        ("input.price * input.count", "59.7"),
        ("0.1 + 0.2 == 0.3", "true"),
        ("100.1 - 100", "0.1"),
        ("input.count + 1", "4"),
        ("input.price > 19 && input.count < 3.5 && input.count == 3.0", "true"),
        ("'#' + input.name.lowerAscii()", "\"#zoë\""),
    ] {
        assert_eq!(evaluate(source).unwrap(), result, "{source}");
    }
}

#[test]
fn a_long_number_passes_through_cel_unchanged_or_not_at_all() {
    assert_eq!(evaluate("input.items.map(i, i.id)").unwrap(), "[98765432109876543210987,2]");
    assert!(evaluate("input.id + 1").is_err());
}

#[test]
fn a_missing_value_is_named_and_matters_only_when_needed() {
    assert_eq!(evaluate("input.coupon.code").unwrap_err(), "input.coupon.code is missing");
    assert_eq!(evaluate("input.tip + 1").unwrap_err(), "input.tip is missing");
    assert_eq!(evaluate("has(input.coupon.code) ? input.coupon.code : 'none'").unwrap(), "\"none\"");
}

#[test]
fn a_macros_variable_hides_one_of_the_scope() {
    assert_eq!(evaluate("[0].map(index, input.items[index].sku)").unwrap(), "[\"a\"]");
    assert_eq!(
        evaluate("{'b': 1, 'a': size(input.items.filter(input, input.sku == 'a'))}").unwrap(),
        r#"{"a":1,"b":1}"#
    );
}

#[test]
fn what_cannot_work_is_refused_when_compiled() {
    let (deep, long) = (format!("{}1{}", "(".repeat(1000), ")".repeat(1000)), vec!["1"; 1000].join("+"));
    for source in ["", "input.", "frobnicate(input)", "input.name.shout()", &deep, &long] {
        assert!(Expression::compile(source).is_err(), "{source}");
    }
}

#[test]
fn iterations_are_bounded() {
    let list = format!("{:?}", [0; 50]);
    let error = evaluate(&format!("{list}.all(a, {list}.all(b, {list}.all(c, {list}.all(d, true))))")).unwrap_err();
    assert!(error.contains("100000"), "{error}");
}
