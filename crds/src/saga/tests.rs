use super::*;

const UNDO: &str = "compensate: {method: DELETE, url: 'http://a/x'}";

fn read(spec: &str) -> Result<Plan, String> {
    let spec = spec.replace("ACT", "action: {url: 'http://a/x'}").replace("UNDO", UNDO);
    Plan::read(&serde_saphyr::from_str(&spec).unwrap()).map_err(|errors| errors.to_string())
}

#[test]
fn each_refusal_names_the_step_and_the_remedy() {
    for (steps, step, remedy) in [
        ("{name: a, ACT}", "a", "compensate: {none:"),
        ("{name: a, ACT, compensate: {url: 'http://a/x'}}", "a", "add idempotent: true"),
        ("{name: a, ACT, compensate: {}}", "a", "needs a url"),
        ("{name: a, ACT, compensate: {none: why, url: 'http://a', idempotent: true}}", "a", "with nothing beside it"),
        ("{name: a, kind: pivot, ACT}, {name: b, kind: pivot, ACT}", "b", "second pivot"),
        ("{name: a, kind: pivot, ACT}, {name: b, ACT, UNDO}", "b", "kind: retriable"),
        ("{name: a, kind: pivot, ACT}, {name: b, kind: retriable, after: [], ACT}", "b", "beside the pivot"),
        ("{name: a, kind: retriable, ACT}, {name: b, kind: pivot, ACT}", "a", "move it after"),
        ("{name: a, kind: retriable, ACT}, {name: b, ACT, UNDO}", "b", "point of no return"),
        ("{name: a, kind: pivot, ACT, UNDO}", "a", "never run"),
        ("{name: a, after: [b], UNDO}, {name: b, UNDO}", "a", "cycle (a, b)"),
        ("{name: a, after: [z], UNDO}", "a", "no step \"z\""),
        ("{name: a, UNDO}, {name: a, UNDO}", "a", "another step has this name"),
        ("{name: a, when: '', UNDO}", "a", "empty"),
        ("{name: a, when: 'input.x >', UNDO}", "a", "input.x >"),
        ("{name: a, when: 'inptu.x', UNDO}", "a", "`inptu` is not known"),
        ("{name: a, when: 'has(steps.b)', UNDO}, {name: b, UNDO}", "a", "does not come before"),
        ("{name: a, UNDO}, {name: b, after: [], when: 'has(steps.a)', UNDO}", "b", "order the two with `after`"),
        ("{name: a, UNDO}, {name: b, when: 'steps.a.id == 1', UNDO}", "b", "only status, headers, body"),
        ("{name: a-b, UNDO}, {name: c, when: 'steps.a-b.status == 200', UNDO}", "c", "write steps[\"a-b\"]"),
        ("{name: a, action: {url: 'http://a/${item}'}, UNDO}", "a", "`item` is not known"),
        ("{name: a, action: {url: 'http://a', body: '${steps.a.body}'}, UNDO}", "a", "does not come before"),
        ("{name: a, action: {url: 'http://a', headers: {Sagamesh-Saga: x}}, UNDO}", "a", "remove it"),
        ("{name: a, action: {url: 'http://a', headers: {X-Count: 1}}, UNDO}", "a", "in quotes"),
        ("{name: a, action: {url: 'http://a', retries: 3}, UNDO}", "a", "unknown field `retries`"),
        ("{name: a, await: {signal: s, timeout: 2h}}", "a", "longer than the saga's timeout"),
        ("{name: a, when: 'input.x / 2 > 1', UNDO}", "a", "how it rounds"),
        ("{name: a, action: {url: 'http://a', form: {x: '${1 / 2}'}}, UNDO}", "a", "how it rounds"),
        ("{name: a, action: {url: 'http://a', rejectWhen: 'response.status / 100 == 4'}, UNDO}", "a", "how it rounds"),
        ("{name: a, forEach: {items: input.items}, ACT, UNDO}", "a", "${input.items}"),
        ("{name: a, sleep: {for: 2h}}", "a", "longer than the saga's timeout"),
        ("{name: a, sleep: {for: 3d}}", "a", "the units are"),
        ("{name: a, sleep: {until: tomorrow}}", "a", "not a time with its offset"),
        ("{name: a, sleep: {}}", "a", "either for or until"),
        ("{name: a, sleep: 1m}", "a", "{for: ...}"),
        ("{name: a, sleep: {for: 1m}, ACT, UNDO}", "a", "a step of its own"),
        ("{name: a, poll: {url: 'http://a'}}", "a", "succeedWhen"),
        ("{name: a, poll: {url: 'http://a', succeedWhen: 'true'}, await: {signal: s}}", "a", "has await and poll"),
        ("{name: a, poll: {url: 'http://a', succeedWhen: 'true'}, forEach: {items: []}, ACT, UNDO}", "a", "child saga"),
        ("{name: a, firstOf: [{name: x, ACT, UNDO}]}", "a", "from 2 to 10"),
        ("{name: a, firstOf: [{name: x, ACT, UNDO}, {name: z, ACT}]}", "a", "compensate: {none:"),
        ("{name: a, firstOf: [{name: x, ACT, UNDO}, {name: x, ACT, UNDO}]}", "a", "another alternative"),
        ("{name: a, kind: pivot, firstOf: [{name: x, ACT}, {name: z, ACT, UNDO}]}", "a", "never run"),
        ("{name: a, UNDO, firstOf: [{name: x, ACT, UNDO}, {name: z, ACT, UNDO}]}", "a", "into its alternatives"),
        ("{name: a, await: {signal: s}, firstOf: [{name: x, ACT, UNDO}, {name: z, ACT, UNDO}]}", "a", "child saga"),
        ("{name: a, action: {saga: b}}", "a", "compensate: {none:"),
        ("{name: a, action: {saga: b, timeout: 1s}, UNDO}", "a", "only input beside saga"),
        ("{name: a, action: {saga: b}, probe: {url: 'http://a'}, UNDO}", "a", "an action with a url"),
        ("{name: a, action: {saga: b}, await: {signal: s}, UNDO}", "a", "into the child"),
        ("{name: a, action: {url: 'grpc://a/b.B/${input.m}'}, UNDO}", "a", "must name a method"),
        ("{name: a, action: {url: 'grpc://a/b.B/M', method: GET}}", "a", "has no method"),
        (
            "{name: a, action: {url: 'http://a', oauth2: {tokenUrl: 'http://a/${input}', secret: s}}, UNDO}",
            "a",
            "fixed text",
        ),
        (
            "{name: a, action: {url: 'http://a', headers: {Content-Type: multipart/form-data}, body: '${input}'}, UNDO}",
            "a",
            "boundary",
        ),
        ("{name: a, when: 'run.phase == 1', UNDO}", "a", "there is no `phase`"),
    ] {
        let refusal = read(&format!("{{timeout: 1h, steps: [{steps}]}}")).unwrap_err();
        assert!(refusal.contains(&format!("step {step:?}: ")) && refusal.contains(remedy), "{steps}\n{refusal}");
    }
}

#[test]
fn idempotence_follows_the_method_unless_stated() {
    let plan = read(
        "steps: [{name: post, ACT, UNDO}, {name: put, action: {method: PUT, url: 'http://a'}, UNDO},
          {name: get, action: {method: GET, url: 'http://a'}}, {name: later, kind: retriable, ACT},
          {name: stated, kind: retriable, action: {url: 'http://a', idempotent: true}}]",
    );
    let idempotent: Vec<_> = plan.unwrap().steps.iter().map(|step| step.action().unwrap().idempotent).collect();
    assert_eq!(idempotent, [false, true, true, false, true]);
}

#[test]
fn an_input_that_does_not_fit_the_schema_is_told_where() {
    let plan = read("{inputSchema: {properties: {amount: {type: number}}}, steps: [{name: a, UNDO}]}").unwrap();
    let refusal =
        plan.check_input(&crate::Json::parse(br#"{"amount": "ten"}"#).unwrap(), &Default::default()).unwrap_err();
    assert!(refusal.starts_with("input/amount: "), "{refusal}");
}

#[test]
fn a_schema_cannot_make_the_operator_fetch_anything() {
    for target in ["http://schemas.invalid/s.json", "file:///nonexistent/s.json"] {
        let refusal = read(&format!("{{inputSchema: {{$ref: '{target}'}}, steps: [{{name: a, UNDO}}]}}")).unwrap_err();
        assert!(refusal.contains("feature"), "{refusal}");
    }
}
