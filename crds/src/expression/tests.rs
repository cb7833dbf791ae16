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
fn numbers_are_exact_at_any_length_and_in_any_spelling() {
    for (source, result) in [
        ("input.items.map(i, i.id)", "[98765432109876543210987,2]"),
        ("input.id + 1", "123456789012345678901235"),
        ("input.id > 1000 && -input.id < 0.5", "true"),
        ("true ? 1.123456789012345678 : 0", "1.123456789012345678"),
        ("9223372036854775807 + 1", "9223372036854775808"),
        ("[19, 1.50, 1e2] == [19.00, 1.5, 100] && input.price in [19.9] && 2.0 in [2]", "true"),
        ("1.5e-3 - -0.5-.25", "0.2515"),
        ("[round(19 * 15 / 100, 2), round(19.00 * 15 / 100, 2)]", "[2.85,2.85]"),
        ("[round(2.675, 2), round(-2.5, 0), round(2 / 3, 3), round(-0.004, 2)]", "[2.68,-3,0.667,0]"),
        ("[int(7 / 2), int(-7 / 2), int(10 / 3 * 3), int('12'), 7.5 % 2, -7 % 2]", "[3,-3,10,12,1.5,-1]"),
        ("[string(input.price), string(double('0.10') * 3), string(true)]", r#"["19.9","0.3","true"]"#),
        ("'%.2f %.2f %d'.format([input.price, 19.00, 3])", r#""19.90 19.00 3""#),
        ("'%.2f%% of %s: %.2f'.format([1.005, 0.125, 0.125])", r#""1.01% of 0.125: 0.13""#),
        ("[1.7976931348623157e308 > 5, 0.0016, 0.03125, 1e-20]", "[true,0.0016,0.03125,0.00000000000000000001]"),
        ("type(input.price) == double && uint(2.5) == 2u && 'a' < 'b'", "true"),
        ("timestamp('2026-01-01T00:00:00Z') + duration('1h') > timestamp('2026-01-01T00:30:00Z')", "true"),
    ] {
        assert_eq!(evaluate(source).as_deref(), Ok(result), "{source}");
    }
}

#[test]
fn what_has_no_exact_result_is_an_error() {
    for (source, words) in [
        ("round(1 / 0, 2)", "by zero"),
        ("round(1.5)", "its places"),
        ("1e300 * 1e300 * 1e300", "limit"),
        ("double('1e999999999')", "takes a number"),
        ("'%s'.format([input.id])", "lose digits"),
        ("'1' > 0", "compared"),
    ] {
        let error = evaluate(source).unwrap_err();
        assert!(error.contains(words), "{source}: {error}");
    }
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

#[test]
fn a_stored_bare_division_gives_what_it_gave_when_its_run_started() {
    let scope = Json::parse(br#"{"whole": 19, "decimal": 19.00}"#).unwrap();
    for (source, expected) in [
        ("whole * 15 / 100", "2"),
        ("decimal * 15 / 100", "2.85"),
        ("whole / 2.0", "9.5"),
        ("int(1) + 7 / 2", "4"),
        ("[whole].map(x, x / 2)", "[9]"),
    ] {
        let expression = Expression::compile(source).unwrap();
        assert_eq!(expression.evaluate(&scope).unwrap().text(), expected, "{source}");
        assert!(expression.check_division().is_err(), "{source}");
    }
}

#[test]
fn values_at_the_edge_of_their_range_end_no_process() {
    let scope = Json::parse(br#"{"least": -9223372036854775808, "text": "\u00e9\u00e9"}"#).unwrap();
    for source in [
        "least / -1",
        "text.substring(1, least)",
        "text.charAt(least)",
        "timestamp('9999-12-31T23:59:59Z') + duration('2562047788015h')",
        "duration('2562047788015h') + duration('2562047788015h')",
        "'%.99999999999999999999f'.format([1.5])",
        "'%.70000f'.format([least / 2.0])",
    ] {
        assert!(Expression::compile(source).unwrap().evaluate(&scope).is_err(), "{source}");
    }
}

#[test]
fn an_expression_that_would_build_too_much_fails_and_names_the_limit() {
    let (text, list) = ("{n}".repeat(20_000), vec![0; 20_000]);
    let scope = Json::of(&serde_json::json!({"template": text, "name": "x".repeat(70_000), "zeros": list}));
    let doubled = (0..12).fold("[name]".to_owned(), |source, _| source + ".map(a, a + a)");
    for source in [
        "template.replace('{n}', name)",
        "template.replace('', name) == '' || true",
        "template.split('n').join(name)",
        "zeros.map(i, name).size()",
        "zeros.map(i, {'a': zeros}).size()",
        "zeros.map(i, name.upperAscii()).size()",
        &doubled,
    ] {
        let error = Expression::compile(source).unwrap().evaluate(&scope).unwrap_err();
        assert!(error.contains("what it builds is over the limit of 32 MiB"), "{source}: {error}");
    }
    let ordinary = Expression::compile("size(zeros.map(i, {'at': i + 1})) + size(template.replace('{n}', 'you'))");
    assert_eq!(ordinary.unwrap().evaluate(&scope).unwrap().text(), "80000");
}

#[test]
fn an_expression_that_would_read_too_much_or_take_too_long_fails_and_names_the_limit() {
    let scope =
        Json::of(&serde_json::json!({"long": vec![0; 90_000], "huge": vec![0; 700_000], "text": "a".repeat(99_000)}));
    for (source, limit) in [
        ("long.all(i, !(1 in long))", "limit of 1s"),
        ("text.indexOf(text + 'b')", "limit of 1s"),
        ("huge.exists(i, i == 0)", "limit of 128 MiB"),
    ] {
        let error = Expression::compile(source).unwrap().evaluate(&scope).unwrap_err();
        assert!(error.contains(limit), "{source}: {error}");
    }
}

/// To compile the pattern for each element would run into the limit of time.
#[test]
fn a_pattern_is_compiled_once_and_a_value_converted_once() {
    let scope = Json::of(&serde_json::json!({"skus": vec!["sku_1"; 1000]}));
    assert_eq!(Expression::compile(r"skus.all(s, s.matches('^\\w{3,40}$'))").unwrap().holds(&scope), Ok(true));
    assert_eq!(Expression::compile("matches('a-', '^a$')").unwrap().holds(&scope), Ok(false));
    assert!(scope.get("skus").unwrap().converted(|_| panic!("it is converted again")).is_some());
}

#[test]
fn times_and_durations_are_as_the_language_defines_them() {
    let value =
        |source: &str| Expression::compile(source).unwrap().evaluate(&Json::null()).map(|json| json.text().to_owned());
    for (source, expected) in [
        ("timestamp('2027-01-01T01:15:00+05:30').getHours()", "19"),
        ("timestamp('2027-01-01T01:15:00+05:30').getMinutes()", "45"),
        ("timestamp('2027-01-01T01:15:00+05:30').getFullYear()", "2026"),
        ("(timestamp('2027-01-01T01:15:00+05:30') + duration('1h')).getDate()", "31"),
        ("timestamp('2027-01-01T01:15:00Z').getHours('+02:00')", "3"),
        ("duration('1h30m').getMinutes()", "90"),
        ("duration('+1s5µs') == duration('1.000005s') && duration('-0') == duration('0s')", "true"),
    ] {
        assert_eq!(value(source).unwrap(), expected, "{source}");
    }
    for text in ["1h30", "1h 30m", "1d", "1m-5s", "1e3s", "01", ""] {
        assert!(value(&format!("duration('{text}').getSeconds()")).unwrap_err().contains("one of the units"), "{text}");
    }
}
