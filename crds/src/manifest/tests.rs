use super::*;

const FILE: &str = "# A comment
---
apiVersion: v1
kind: ConfigMap
metadata: {name: other}
---
---
apiVersion: sagamesh.io/v1alpha1
kind: Saga
metadata: {name: s}
spec:
  steps:
    - name: first
      compensate: &undo {method: DELETE, url: 'http://a/x'}
    - name: second
      when: input.x
      optional: yes
      compensate:
        <<: *undo
        timeout: 1s
";

fn problem(from: &str, to: &str) -> (usize, String) {
    let Problem { line, message } = read(FILE.replace(from, to).as_bytes()).unwrap_err().remove(0);
    (line, message)
}

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    let source = |file: &[u8]| match &read(file).unwrap()[..] {
        [Resource { content: Content::Saga(plan), namespace, .. }] if namespace == "default" => plan.source.clone(),
        other => panic!("{other:?}"),
    };
    let windows = format!("\u{feff}{}", FILE.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let clean = source(FILE.as_bytes());
    assert!(clean.contains(r#""optional":true"#) && clean.matches("DELETE").count() == 2, "{clean}");
    assert_eq!([source(windows.as_bytes()), source(&utf16)], [clean.clone(), clean]);
}

#[test]
fn a_list_in_json_is_read() {
    let run = r#"{"apiVersion": "sagamesh.io/v1alpha1", "kind": "SagaRun", "metadata": {"name": "r"}, "spec": {"saga": "s"}}"#;
    let list = format!("{{\n\t\"apiVersion\": \"v1\",\n\t\"kind\": \"List\",\n\t\"items\": [{run}, {run}]\n}}");
    assert_eq!(read(list.as_bytes()).unwrap().len(), 2);
}

#[test]
fn each_problem_has_its_line_and_remedy() {
    for (from, to, line, expected) in [
        ("timeout: 1s", "timout: 1s", 20, "unknown field `timout`"),
        ("timeout: 1s", "retry:", 20, "{} for a section's defaults"),
        ("input.x", "!has(input.x)", 16, "in quotes"),
        ("input.x", "!input.x && input.y", 16, "in quotes"),
        ("input.x", "! has(input.x)", 16, "in quotes"),
        ("'http://a/x'", "http://a/${input.x}", 14, "in quotes"),
        ("optional: yes", "when: input.y", 17, "`when` is given twice"),
        ("timeout: 1s", "timeout: 1s\napiVersion: v1", 21, "put --- between"),
        ("sagamesh.io/", "sagamsh.io/", 8, "must be sagamesh.io/v1alpha1"),
        ("  steps:", "steps:", 12, "indented under spec"),
        ("v1alpha1", "v1", 8, "must be sagamesh.io/v1alpha1"),
        ("kind: Saga", "kind: Sage", 9, "none of Saga"),
        ("{name: s}", "{name: 8812}", 10, "must be a string"),
    ] {
        let (at, message) = problem(from, to);
        assert!(at == line && message.contains(expected), "{to}: line {at}: {message}");
    }
}

#[test]
fn a_readable_secret_whose_kind_is_misspelt_is_not_passed_over() {
    let secret = "{apiVersion: v1, kind: secret, metadata: {name: s, labels: {sagamesh.io/readable: 'true'}}}";
    assert!(read(secret.as_bytes()).unwrap_err()[0].message.contains("must be Secret"));
}

#[test]
fn the_subscription_of_another_project_is_passed_over() {
    let foreign = "{apiVersion: operators.coreos.com/v1alpha1, kind: Subscription, metadata: {name: s}}";
    assert!(read(foreign.as_bytes()).unwrap().is_empty());
}
