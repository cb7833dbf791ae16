//! `sagamesh drill`

use sagamesh_tests::{
    binary,
    dev::saga,
    mock::{Mock, reply},
    private_address,
    process::{attempt, command},
    repository,
};

async fn checkout(bug: &str, arguments: &[&str]) -> Result<String, String> {
    let mut drill = command(repository().join("examples/checkout/drill/run"));
    drill.env("BIN", binary("sagamesh").with_file_name("")).env("HOST_ADDRESS", private_address().to_string());
    attempt(drill.env("BUG", bug).args(arguments), "").await
}

/// The step and the fault of each row of the table that has these words.
fn rows(report: &str, words: &str) -> Vec<String> {
    let table = report.lines().skip_while(|line| !line.starts_with("STEP")).take_while(|line| !line.is_empty());
    table
        .filter(|row| row.contains(words))
        .map(|row| Vec::from_iter(row.split_whitespace().take(2)).join(" "))
        .collect()
}

#[tokio::test]
async fn the_checkout_example_passes_every_fault() {
    let report = checkout("", &["--timeout=2s"]).await.unwrap();
    assert!(report.contains("36 passed, 0 failed, 0 not tried"), "{report}");
    for undone in ["charge rejected", "charge slow", "stock reply-lost", "courier rejected", "order undo-fails"] {
        assert!(rows(&report, "Compensated").iter().any(|row| row == undone), "{undone}:\n{report}");
    }
}

#[tokio::test]
async fn it_catches_a_refund_that_is_not_idempotent() {
    let report = checkout("refund", &["--fault=undone,rejected,twice,undo-twice,undo-fails"]).await.unwrap_err();
    assert_eq!(rows(&report, "FAILED"), ["charge undo-twice"], "{report}");
    assert!(report.contains(r#""balance":12500"#), "{report}");
}

#[tokio::test]
async fn it_catches_a_release_that_frees_the_wrong_amount() {
    let report = checkout("release", &["--fault=rejected"]).await.unwrap_err();
    assert_eq!(rows(&report, "FAILED"), ["charge rejected", "courier rejected"], "{report}");
    assert!(report.contains(r#"{"available":99}"#), "{report}");
}

#[tokio::test]
async fn what_cannot_be_drilled_is_told_and_never_passes() {
    let (svc, file) = (Mock::start().await, tempfile::NamedTempFile::new().unwrap());
    let steps = "steps:
  - {name: gift, when: has(input.gift), action: {url: 'http://svc/gift'}, compensate: {none: it is free}}
  - {name: review, await: {signal: reviewed}}
  - {name: ship, kind: pivot, action: {url: 'http://svc/ship'}}";
    std::fs::write(&file, saga("s", steps)).unwrap();
    let drill = async |arguments: &str| {
        let mut drill = command(binary("sagamesh"));
        drill.args(["drill", "--check=grep -q \"$SAGAMESH_RUN_ID\"", "--fault=reply-lost", "-f"]).arg(file.path());
        attempt(drill.args(arguments.split_whitespace()), "").await
    };
    let service = format!("--service=svc={}", svc.address);
    let signalled = format!("{service} --signal=reviewed");
    for (arguments, words) in [
        ("", "--service svc=127.0.0.1:PORT"),
        (&format!("--service=svc={}:1 --signal=reviewed", private_address()), "nothing listens at"),
        (&service, "pass --signal reviewed=JSON"),
        (&signalled, "FAILED: it needs a person: step ship has an unknown outcome"),
    ] {
        let refusal = drill(arguments).await.unwrap_err();
        assert!(refusal.contains(words), "{refusal}");
    }
    let report = drill(&format!("{signalled} --allow-stuck")).await.unwrap();
    assert_eq!(
        (rows(&report, "not tried"), rows(&report, "ok, but")),
        (vec!["gift reply-lost".into()], vec!["ship reply-lost".into()])
    );

    svc.on("POST /ship", [reply(409)]);
    assert!(drill(&signalled).await.unwrap_err().contains("it should complete, but step ship was rejected: 409"));
}
