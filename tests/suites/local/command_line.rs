//! The `sagamesh` command, and the README's demo.

use sagamesh_tests::{
    binary,
    dev::{dev, policy, resource, saga},
    mock::{Mock, reply, silence},
    process::{Process, attempt, command, succeed},
    repository, until,
};
use serde_json::json;

use crate::manual::pages;

const SAGA: &str = "steps: [{name: a, kind: pivot, action: {url: 'http://svc/a', body: '${input}'}}]";

#[tokio::test]
async fn the_demo_shows_what_the_readme_promises() {
    let output = succeed(&mut command(binary("sagamesh").with_file_name("examples/checkout"))).await;
    let mut rest = output.as_str();
    for expected in [
        "order-1: Completed",
        "1 charge on card-1, which has 7500",
        "order-2: Compensated: step charge was rejected: 402",
        "cancelled, and 98 kettles",
        "0 charges on declined-1",
        "order-3: Completed",
        "1 charge on lossy-1",
        "Idempotent-Replayed: true",
        "1 charge on slow-1",
        "from the fallback  breaker open",
        "from the courier   breaker closed",
    ] {
        rest = rest.split_once(expected).unwrap_or_else(|| panic!("no {expected:?} where it belongs in:\n{output}")).1;
    }
}

#[tokio::test]
async fn it_says_where_it_looked_and_what_a_silent_run_is_doing() {
    let svc = Mock::start().await;
    svc.on("POST /a", [silence()]);
    let spec = "steps: [{name: a, kind: pivot, settleTimeout: 10m, action: {url: 'http://svc/a', timeout: 1s}}]";
    let mut dev = dev(saga("s", spec)).service("svc", &svc).start().await;
    dev.begin("s/1", "{}").await;
    let describe = ["describe", "s", "1"];
    until("it explains", async || dev.cli(&describe).await.unwrap().contains("is looking for evidence")).await;
    let elsewhere = dev.cli(&["-n", "shop", "cancel", "s", "1"]).await.unwrap_err();
    assert!(elsewhere.contains("no such run in the namespace shop"), "{elsewhere}");
    dev.process.stop("KILL").await;
    assert!(dev.cli(&describe).await.unwrap_err().contains("is `sagamesh dev` running?"));
}

#[tokio::test]
async fn it_signs_in_again_while_the_api_server_cannot_reach_the_operator() {
    let (api_server, kubeconfig) = (Mock::start().await, tempfile::NamedTempFile::new().unwrap());
    let failure =
        |code: u16, message: &str| reply(code).body(json!({"status": "Failure", "code": code, "message": message}));
    let sign_in = "POST /apis/sagamesh.io/v1alpha1/namespaces/default/signins?";
    api_server.on(sign_in, [failure(500, "failed calling webhook"), failure(403, "cannot create")]);
    let settings = json!({"current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "clusters": [{"name": "c", "cluster": {"server": format!("http://{}", api_server.address)}}]});
    std::fs::write(&kubeconfig, settings.to_string()).unwrap();
    let refusal = attempt(command(binary("sagamesh")).arg("runs").env("KUBECONFIG", kubeconfig.path()), "").await;
    assert_eq!(api_server.lines(), [sign_in; 2], "{refusal:?}");
    assert!(refusal.unwrap_err().contains("you lack the permission"));
}

#[tokio::test]
async fn check_accepts_every_example_and_every_manifest_in_the_docs() {
    let check = async |file: &str, input: &str| {
        attempt(command(binary("sagamesh")).args(["check", "-f", file]).current_dir(repository()), input).await
    };
    for example in ["examples/checkout", "examples/checkout/manifests", "examples/travel/manifests"] {
        assert!(check(example, "").await.unwrap().contains("is valid"), "{example}");
    }
    let text: String = pages().await.iter().map(|page| std::fs::read_to_string(page).unwrap()).collect();
    let blocks: Vec<_> = text
        .split("```yaml\n")
        .skip(1)
        .filter_map(|block| block.split("```").next())
        .filter(|block| block.starts_with("apiVersion"))
        .collect();
    assert!(blocks.len() >= 10);
    for block in blocks {
        check("-", block).await.unwrap_or_else(|refusal| panic!("{refusal}\n{block}"));
    }
}

#[tokio::test]
async fn check_gives_the_file_the_line_and_the_remedy_of_every_error() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(
        directory.path().join("a.yaml"),
        saga("s", "steps:\n  - name: charge\n    action: {url: 'http://svc/a'}"),
    )
    .unwrap();
    std::fs::write(directory.path().join("b.yml"), policy("svc", "timeout: 1s").repeat(2)).unwrap();
    let refusal = attempt(command(binary("sagamesh")).args(["check", "-f", "."]).current_dir(directory.path()), "")
        .await
        .unwrap_err();
    assert!(
        refusal.contains("a.yaml:7: spec.steps[0]: step \"charge\": changes something and has no compensate; add one"),
        "{refusal}"
    );
    assert!(refusal.contains("b.yml:9: CircuitPolicy default/svc is also defined at ./b.yml:3"), "{refusal}");
}

#[tokio::test]
async fn start_runs_and_describe_tell_what_happened() {
    let svc = Mock::start().await;
    let dev = dev(saga("s", SAGA)).service("svc", &svc).start().await;
    svc.on("POST /a", [reply(200), reply(402).body("no \u{1b}[2J funds")]);
    let input = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&input, "\u{feff}{\"price\": 19.90}\r\n").unwrap();
    let from_file = format!("--input=@{}", input.path().display());
    assert_eq!(dev.cli(&["start", "s", "--id=good", &from_file, "--wait"]).await.unwrap(), "s good: Completed\n");
    assert_eq!(svc.seen()[0].body, r#"{"price": 19.90}"#);
    assert!(
        dev.cli(&["start", "s", "--id=../bad \u{1b}", "--wait"])
            .await
            .unwrap_err()
            .contains("Compensated: step a was rejected: 402")
    );
    assert!(dev.cli(&["start", "s", "--input=order.json"]).await.unwrap_err().contains("for a file, write @FILE"));

    let listed = dev.cli(&["runs"]).await.unwrap();
    assert_eq!(listed.lines().map(|line| line.split(' ').next().unwrap()).collect::<Vec<_>>(), ["SAGA", "s", "s"]);
    let described = dev.cli(&["describe", "s", "../bad \u{1b}"]).await.unwrap();
    assert!(
        described.contains("POST svc/a")
            && described.contains("rejected: 402")
            && !(described + &listed).contains('\u{1b}')
    );
    assert!(dev.cli(&["describe", "s", "good", "-o", "json"]).await.unwrap().contains("\"phase\": \"Completed\""));
    assert!(dev.cli(&["runs", "-n", "other"]).await.unwrap().starts_with("No such runs"));
}

#[tokio::test]
async fn start_shows_its_progress_and_describe_says_what_to_do() {
    let svc = Mock::start().await;
    let steps =
        "steps: [{name: review, await: {signal: go}}, {name: a, kind: retriable, action: {url: 'http://svc/a'}}]";
    let dev = dev(saga("s", steps)).service("svc", &svc).start().await;
    svc.on("POST /a", [reply(409), reply(200)]);
    let mut start =
        Process::spawn(&mut dev.command(&["start", "s", "--id=it's 1", "--input={\"price\": 19.90}", "--wait"]));
    start.says("waiting: it awaits the signal go").await;
    assert!(dev.cli(&["signal", "s", "it's 1", "go", "-o", "yaml"]).await.unwrap().contains("\nphase: Running\n"));
    until("it has ended", async || start.log().ends_with("s it's 1: Running (stuck): step a was rejected: 409\n"))
        .await;
    assert_eq!(start.log().matches("✗ rejected: 409").count(), 1, "{}", start.log());

    assert!(dev.cli(&["describe", "s", "it's 1", "-o", "yaml"]).await.unwrap().contains("input:\n  price: 19.90\n"));
    let described = dev.cli(&["describe", "s", "it's 1"]).await.unwrap();
    let advised = described.lines().find(|line| line.contains("sagamesh -n default retry")).unwrap();
    let mut shell = command("sh");
    shell.args(["-c", advised]).env("PATH", format!("{}:/bin", binary("sagamesh").with_file_name("").display()));
    succeed(shell.env("SAGAMESH_SERVER", format!("http://{}", dev.api))).await;
    assert_eq!(dev.ended("s/it's%201").await["phase"], "Completed");
}

#[tokio::test]
async fn graph_draws_the_nearest_steps_and_lists_every_call() {
    let steps = "steps:
  - {name: end, action: {url: 'http://svc/a|b'}, compensate: {none: it is free}}
  - {name: b, after: [], action: {method: PUT, url: 'http://svc/b'}, compensate: {method: DELETE, url: 'http://svc/b'}}
  - {name: c, kind: pivot, after: [end, b], action: {url: 'http://svc/c'}}
  - {name: d, kind: retriable, action: {url: 'http://svc/d'}}";
    let graph = attempt(command(binary("sagamesh")).args(["graph", "-f", "-", "s"]), &saga("s", steps)).await.unwrap();
    let edges: Vec<_> = graph.lines().filter(|line| line.contains("->")).map(str::trim).collect();
    assert_eq!(edges, ["s1 -.-> u1[/\"undo b\"/]", "s0 --> s2", "s1 --> s2", "s2 --> s3"]);
    assert!(graph.contains("| end | compensable | `POST http://svc/a\\|b` | none: `it is free` |"), "{graph}");
}

#[tokio::test]
async fn bash_completes_commands() {
    let script = "source <($0 completion bash); COMP_WORDS=(sagamesh da) COMP_CWORD=1; _sagamesh sagamesh da sagamesh; echo $COMPREPLY";
    assert_eq!(succeed(command("bash").args(["-c", script]).arg(binary("sagamesh"))).await, "dashboard\n");
}

#[tokio::test]
async fn dev_starts_each_saga_run_once_and_keeps_the_last_good_manifests() {
    let (svc, run) =
        (Mock::start().await, |name: &str| resource("SagaRun", name, &format!("{{saga: s, input: {name}}}")));
    let mut dev = dev(saga("s", SAGA) + &run("first")).service("svc", &svc).start().await;
    dev.ended("s/first").await;
    dev.edit(&(saga("s", SAGA) + &run("first") + &run("second"))).await;
    dev.ended("s/second").await;
    dev.write("steps: [", "keeping the last good").await;
    dev.run("s/third", "3").await;
    assert_eq!(svc.seen().into_iter().map(|seen| seen.body).collect::<Vec<_>>(), ["\"first\"", "\"second\"", "3"]);
}

#[tokio::test]
async fn promtool_accepts_the_metrics() {
    let svc = Mock::start().await;
    let dev =
        dev(saga("s", SAGA) + &policy("svc", "retry: {}, fallback: {respond: {}}")).service("svc", &svc).start().await;
    svc.on("GET /", [reply(503)]);
    tokio::join!(dev.run("s/1", "{}"), dev.call("svc", "GET /").send());
    attempt(command("promtool").args(["check", "metrics"]), &dev.metrics().await).await.unwrap();
    assert_eq!(dev.metric(r#"sagamesh_runs_ended_total{phase="Completed",saga="default/s"}"#).await, 1.0);
    assert_eq!(dev.metric(r#"sagamesh_retries_total{destination="default/svc",outcome="sent"}"#).await, 2.0);
}

#[tokio::test]
async fn graph_shows_waits_alternatives_children_and_the_end() {
    let mut graph = sagamesh_tests::process::command(sagamesh_tests::binary("sagamesh"));
    graph.args(["graph", "order", "-f"]).arg(sagamesh_tests::repository().join("examples/shop/manifests"));
    let text = sagamesh_tests::process::succeed(&mut graph).await;
    for words in [
        "window<br>sleeps",
        "every 4h",
        "| run `refund` |",
        "| ship[road] | pivot | `POST http://road/parcels`",
        "| onEnd |",
        "`grpc://fraud/",
    ] {
        assert!(text.contains(words), "{words}:\n{text}");
    }
}
