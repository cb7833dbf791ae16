use super::Gateway;

#[test]
fn what_would_be_unsafe_or_could_not_work_is_refused_with_its_remedy() {
    let jwt = "jwt: {issuer: i, audiences: [a], jwksUrl: 'http://auth/jwks'}";
    let get = |calls: &str| {
        format!("routes: [{{match: {{method: GET, path: '/{{id}}'}}, aggregate: {{calls: [{calls}], body: 1}}}}]")
    };
    let webhook = |fields: &str| format!("routes: [{{match: {{method: POST, path: /hook}}, {fields}}}]");
    let verify = "verify: {scheme: github, secret: {name: a, key: b}}";
    for (spec, words) in [
        (webhook("signal: {saga: s, id: '${request.body.id}', name: paid}"), "add verify"),
        (
            webhook(&format!("{verify}, signal: {{saga: s, id: '${{request.query.id}}', name: paid}}")),
            "only request.body is signed",
        ),
        (webhook(&format!("{verify}, start: {{saga: s}}")), "goes only with signal"),
        ("routes: [{}]".into(), "just one of"),
        ("routes: [{public: false, backends: [{name: a}]}]".into(), "no token is checked"),
        ("routes: [{match: {path: '/admin/*'}, backends: [{name: a}]}]".into(), "use pathPrefix"),
        ("routes: [{match: {path: '/o/:id'}, backends: [{name: a}]}]".into(), "as {id}"),
        ("routes: [{backends: [{name: a}, {name: b, weight: 10}]}]".into(), "a weight on each"),
        ("routes: [{backends: [{name: a, weight: 0}]}]".into(), "above 0"),
        ("routes: [{backends: [{name: a}], stickyBy: jwt.sub}]".into(), "needs an expression"),
        ("routes: [{backends: [{name: a}], mirror: {name: a, methods: [POST]}}]".into(), "copies writes"),
        ("routes: [{match: {path: /buy}, start: {saga: s}}]".into(), "a method such as POST"),
        (
            "{cors: {origins: ['*'], credentials: true}, routes: [{backends: [{name: a}]}]}".into(),
            "without credentials",
        ),
        (
            format!("{{{jwt}, routes: [{{public: true, backends: [{{name: a}}], stickyBy: '${{jwt.sub}}'}}]}}"),
            "no token here",
        ),
        (
            format!("{{{}, routes: [{{backends: [{{name: a}}]}}]}}", jwt.replace("auth", "id.example.org")),
            "https unless",
        ),
        (
            format!("{{{}, routes: [{{backends: [{{name: a}}]}}]}}", jwt.replace("[a]", "[a], algorithms: [HS256]")),
            "unknown variant",
        ),
        (get("{name: a, url: 'http://s/${calls.b.body}'}, {name: b, url: 'http://s/'}"), "sees those above"),
        (get("{name: a, url: 'http://s/${params.order}'}"), "name it in the route's path"),
        (get("{name: a, url: 'https://example.org/'}"), "a Service as its host"),
    ] {
        let spec: String = spec;
        let refusal = Gateway::read(&serde_saphyr::from_str(&spec).unwrap()).unwrap_err().to_string();
        assert!(refusal.contains(words), "{spec}: {refusal}");
    }
}
