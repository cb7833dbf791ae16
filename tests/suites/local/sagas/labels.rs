//! Finding runs by their labels, and by what they are stuck for.

use super::*;

async fn ids(dev: &Dev, filters: &[&str]) -> Vec<String> {
    let page = dev.cli(&[&["runs", "s", "-o", "json"], filters].concat()).await.unwrap();
    let page: serde_json::Value = serde_json::from_str(&page).unwrap();
    page["items"].as_array().unwrap().iter().map(|run| run["id"].as_str().unwrap().into()).collect()
}

#[tokio::test]
async fn a_label_is_any_text_and_may_come_from_a_step() {
    let labels = "labels: {customer: '${input.email}', payment: '${steps.pay.body.id}'}";
    let (mut dev, svc) = meshed(labels, &[simple("pay"), "{name: wait, await: {signal: go}}".into()]).await;
    svc.on("POST /pay", [reply(201).body(r#"{"id": 7}"#), reply(201).body(r#"{"id": 8}"#), reply(402)]);
    let odd = "o'b+c&d=é%20@shop.example";
    for (run, email) in [("s/1", odd), ("s/2", "b@shop.example")] {
        dev.begin(run, json!({"email": email})).await;
        reaches(&dev, run, &["Succeeded", "Awaiting"]).await;
    }
    dev.run("s/3", json!({"email": odd})).await;
    dev.run("s/4", "{}").await;
    dev.restart("KILL").await;

    let customer = format!("customer={odd}");
    for (filters, expected) in [
        (&["-l", &customer][..], &["3", "1"][..]),
        (&["-l", "payment=8"], &["2"]),
        (&["-l", &customer, "-l", "payment=7"], &["1"]),
        (&["-l", &customer, "-l", "payment=8"], &[]),
        (&["-l", &customer, "--phase", "Compensated"], &["3"]),
        (&["-l", "customer=8"], &[]),
    ] {
        assert_eq!(ids(&dev, filters).await, expected, "{filters:?}");
    }
    assert!(dev.cli(&["runs", "s", "-l", "customer"]).await.unwrap_err().contains('='));
    assert_eq!(dev.api("GET s/runs?phase=Running&phase=Compensated").send().await.brief(), "400 bad-request");

    dev.cli(&["cancel", "s", "-l", "payment=8", "--yes"]).await.unwrap();
    assert_eq!(phase(&dev.ended("s/2").await), "Compensated");
    assert_eq!((phase(&dev.get("s/1").await), svc.count("DELETE /pay")), ("Running".into(), 1));
}

#[tokio::test]
async fn stuck_runs_are_counted_and_repaired_by_their_cause() {
    let tell = "{name: tell, kind: retriable, action: {url: 'http://svc/${input}', body: '${run.id}'}}";
    let (dev, svc) = meshed("", &[tell.into()]).await;
    svc.on("POST /gone", [reply(404)]).on("POST /bad", [reply(422)]);
    for (run, path) in [("s/1", "gone"), ("s/2", "bad"), ("s/3", "gone")] {
        dev.begin(run, json!(path)).await;
        dev.stuck(run).await;
    }
    let groups: serde_json::Value =
        serde_json::from_str(&dev.cli(&["runs", "--by-cause", "-o", "json"]).await.unwrap()).unwrap();
    assert_eq!(json!([groups[0]["count"], groups[1]["count"], groups[2]]), json!([2, 1, null]));
    let cause = groups[0]["cause"].as_str().unwrap();
    assert_eq!(ids(&dev, &["--cause", cause]).await, ["3", "1"]);

    svc.on("POST /gone", [reply(200)]);
    dev.cli(&["retry", "s", "--cause", cause]).await.unwrap();
    for run in ["s/1", "s/3"] {
        assert_eq!(phase(&dev.ended(run).await), "Completed");
    }
    assert_eq!((svc.count("POST /gone"), svc.count("POST /bad")), (4, 1));
    assert_eq!(ids(&dev, &["--stuck"]).await, ["2"]);
}
