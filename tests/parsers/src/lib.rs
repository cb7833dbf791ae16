//! What must hold of our own parsers, whatever they are given. The seeded test and the fuzzer share these.
#![expect(clippy::unwrap_used, reason = "a failure is a panic")]

use futures::FutureExt;
use http::{HeaderMap, HeaderValue, Method};
use sagamesh_crds::{
    Duration, Json,
    template::{Template, Url},
};
use sagamesh_net::{frames, http::key};
use sagamesh_wire::{Policy, Route, Rules, ToOperator, ToSidecar, grpc, headers::IDEMPOTENCY_KEY, path, status};
use serde::{Serialize, de::DeserializeOwned};

pub struct Parser {
    pub name: &'static str,
    /// Returns whether the input was accepted.
    pub check: fn(&[u8]) -> bool,
    /// What its inputs are made of, with spaces between.
    words: &'static str,
}

impl Parser {
    pub fn compose(&self, choices: impl Iterator<Item = usize>) -> Vec<u8> {
        let words = Vec::from_iter(self.words.split(' '));
        choices.flat_map(|choice| words[choice % words.len()].bytes()).collect()
    }
}

pub const ALL: [Parser; 5] = [
    Parser {
        name: "templates",
        check: template,
        words: r#"${input} ${ } { $ $${ ' " \ / ? # . a é input 1 + ( ) [ ]"#,
    },
    Parser { name: "durations", check: duration, words: "1 30 0 .5 . h m s ms us µs ns S H - e 99999999" },
    Parser { name: "paths", check: path, words: r"/ / // . .. admin ADMIN a %2f %2F %2e %25 %61 % ; \ é %00 %20 İ" },
    Parser { name: "keys", check: idempotency_key, words: "\" \\ \\\" a k-1 é \t , ;" },
    Parser {
        name: "frames",
        check: frame,
        words: r#""Ping" "Pong" {"Refused":"no"} {"Watch":{"Address":"127.0.0.1:1"}} {"Served":[]} {"New":1} { } [ 1 ""#,
    },
];

fn template(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let scope = Json::object([("input", Json::of(&text))]);
    // Whatever a value holds, it stays within its own segment.
    let url = Url::compile("http://svc/a/${input}/b?q=${input}").unwrap();
    if let Ok(rendered) = url.render(&scope) {
        let rendered = rendered.parse::<http::Uri>().unwrap();
        assert_eq!(Vec::from_iter(rendered.path().split('/').map(path::decode)), ["", "a", &text, "b"]);
        assert_eq!(path::decode(rendered.query().unwrap()), format!("q={text}"));
    }
    // Any text can be written as fixed text.
    assert_eq!(Template::compile(&text.replace("${", "$${")).unwrap().text(&scope).unwrap(), text);
    if let Ok(rendered) = Url::compile(&format!("http://svc/{text}")).and_then(|url| url.render(&scope)) {
        rendered.parse::<http::Uri>().unwrap();
    }
    let Ok(template) = Template::compile(&text) else { return false };
    template.header(&scope).iter().for_each(|value| drop(HeaderValue::from_bytes(value.as_bytes()).unwrap()));
    true
}

fn duration(input: &[u8]) -> bool {
    if let Ok(value) = HeaderValue::from_bytes(input) {
        let mut headers =
            HeaderMap::from_iter(["retry-after", "grpc-timeout"].map(|name| (name.parse().unwrap(), value.clone())));
        assert!(
            status::retry_after(&headers).is_none_or(|pause| std::time::Instant::now().checked_add(pause).is_some())
        );
        if let Some(timeout) = grpc::timeout(&headers).filter(|timeout| !timeout.is_zero()) {
            grpc::set_timeout(&mut headers, timeout);
            assert_eq!(grpc::timeout(&headers), Some(timeout));
        }
    }
    let Ok(duration) = String::from_utf8_lossy(input).parse::<Duration>() else { return false };
    assert_eq!(duration.to_string().parse(), Ok(duration));
    true
}

fn path(input: &[u8]) -> bool {
    let spelled = format!("/{}", String::from_utf8_lossy(input));
    let guarded =
        Route { method: None, path_prefix: "/admin".into(), rules: Rules { allow: Some(Vec::new()), ..Rules::NONE } };
    let policy = Policy { routes: vec![guarded], otherwise: Rules::NONE };
    let is_guarded = policy.readings(&Method::GET, &spelled).iter().any(|rules| rules.allow.is_some());
    let is_admin = |path: &str| path::segments(path).next() == Some("admin");
    assert!(is_guarded || !is_admin(&path::meaning(&spelled).to_lowercase()));

    let Some(normal) = path::normalize(&spelled) else { return false };
    assert_eq!(path::normalize(&normal).as_ref(), Some(&normal));
    assert!(!normal.contains("//") && !path::segments(&normal).any(|segment| [".", ".."].contains(&segment)));
    assert!(!path::is_plain(&spelled) || normal == spelled);
    assert!((0..3).all(|segments| !path::replace_prefix(&spelled, segments, "/").starts_with("//")));
    true
}

fn idempotency_key(input: &[u8]) -> bool {
    let read = |bytes: &[u8]| {
        key::read(&HeaderMap::from_iter([(IDEMPOTENCY_KEY, HeaderValue::from_bytes(bytes).ok()?)])).ok()?
    };
    let Some(key) = read(input) else { return false };
    assert!((1..=255).contains(&key.chars().count()));
    let quoted = format!("\"{}\"", key.replace('\\', "\\\\").replace('"', "\\\""));
    assert_eq!(read(quoted.as_bytes()), Some(key));
    true
}

fn frame(input: &[u8]) -> bool {
    let framed = [&(input.len() as u32).to_be_bytes(), input].concat();
    [input, &framed]
        .into_iter()
        .fold(false, |any, bytes| any | round_trip::<ToOperator>(bytes) | round_trip::<ToSidecar>(bytes))
}

/// What is read is written as a frame that reads the same, and not a byte beyond it.
fn round_trip<M: Serialize + DeserializeOwned>(mut bytes: &[u8]) -> bool {
    let read = |bytes: &mut &[u8]| frames::read::<M>(bytes, frames::MAX_GREETING).now_or_never().unwrap();
    let Ok(message) = read(&mut bytes) else { return false };
    let mut written = Vec::new();
    frames::encode(&message, &mut written).unwrap();
    written.push(7);
    let mut rest = &written[..];
    assert_eq!(serde_json::json!(read(&mut rest).unwrap()), serde_json::json!(message));
    assert_eq!(rest, [7]);
    true
}

#[test]
fn each_parser_keeps_its_promises_on_seeded_inputs() {
    let mut random = fastrand::Rng::with_seed(1);
    for parser in ALL {
        let mut accepted = 0;
        for _ in 0..3000 {
            let length = random.usize(1..10);
            let input = parser.compose((0..length).map(|_| random.usize(..)));
            let checked = std::panic::catch_unwind(|| (parser.check)(&input));
            accepted += usize::from(
                checked.unwrap_or_else(|_| panic!("{}: {:?}", parser.name, String::from_utf8_lossy(&input))),
            );
        }
        assert!((20..2980).contains(&accepted), "{} accepted {accepted}", parser.name);
    }
}
