//! What a probe proves, and what it does not.

use super::*;

#[tokio::test]
async fn a_probe_that_finds_a_declined_charge_rejects_the_step() {
    let charge =
        step("charge", "rejectWhen: response.body.status == \"declined\"", &format!("{PROBE}, {REFUND_BY_ID}"));
    for (dev, svc) in both("", &[charge, pivot("ship")]).await {
        svc.on("POST /charge", [hang_up()]).on("GET /probe", [reply(200).body(json!({"status": "declined"}))]);
        let run = dev.run("s/1", "{}").await;
        assert_eq!(svc.lines(), ["POST /charge", "GET /probe"]);
        assert_eq!((phase(&run).as_str(), states(&run)), ("Compensated", vec!["Rejected", "Pending"]));
    }
}

#[tokio::test]
async fn an_empty_result_proves_nothing_unless_the_probe_says_what_it_means() {
    let (dev, svc) = meshed("", &[step("a", "", &format!("settleTimeout: 1ms, {PROBE}")), pivot("ship")]).await;
    for (times, empty) in
        (1..).zip(["[]", "{ }", "null", "", r#"{"charges": [], "total": 0}"#, r#"{"object": "list", "data": []}"#])
    {
        svc.on("POST /a", [reply(500)]).on("GET /probe", [reply(200).body(empty)]);
        assert_eq!(phase(&dev.run(&format!("s/{times}"), "{}").await), "Compensated", "{empty}");
        assert_eq!((svc.count("DELETE /a"), svc.count("POST /ship")), (times, 0));
    }
    let (dev, svc) = meshed("", &[step("a", "", &PROBE.replace('}', ", rejectWhen: size(response.body) == 0}"))]).await;
    svc.on("POST /a", [reply(201), reply(500)])
        .on("GET /probe", ["[1]", "[]", "[1]"].map(|list| reply(200).body(list)));
    assert_eq!(phase(&dev.run("s/checks-the-probe", "{}").await), "Completed");
    assert_eq!(states(&dev.run("s/1", "{}").await), ["Rejected"]);
    assert_eq!(svc.lines(), ["POST /a", "GET /probe", "POST /a", "GET /probe", "GET /probe"]);
}

#[tokio::test]
async fn the_actions_status_is_not_expected_of_its_probe() {
    let (dev, svc) =
        meshed("", &[step("a", "rejectWhen: response.status != 201", &format!("settleTimeout: 1ms, {PROBE}"))]).await;
    svc.on("POST /a", [hang_up()]).on("GET /probe", [reply(200).body(json!({"id": 1}))]);
    assert_eq!(phase(&dev.run("s/1", "{}").await), "Compensated");
    assert_eq!(svc.count("DELETE /a"), 1);
}

#[tokio::test]
async fn a_probes_no_is_not_believed_before_it_has_agreed_with_a_success() {
    let (dev, svc) = meshed("", &[step("charge", "", &format!("settleTimeout: 1ms, {PROBE}"))]).await;
    // The route is misspelt, and the very first charge commits and then fails.
    svc.on("POST /charge", [reply(500)]).on("GET /probe", [reply(404)]);
    let run = dev.run("s/first", "{}").await;
    assert_eq!((phase(&run).as_str(), svc.count("DELETE /charge")), ("Compensated", 1));
    assert!(tells(&run, "is not believed"), "{run}");
}

#[tokio::test]
async fn a_probe_that_loses_its_route_after_a_good_check_is_not_believed() {
    for (kind, stands, undone) in [("", "Compensated", 1), ("kind: retriable,", "Running stuck", 0)] {
        let (dev, svc) = meshed("", &[step("charge", "", &format!("{kind} settleTimeout: 1ms, {PROBE}"))]).await;
        svc.on("POST /charge", [reply(201), reply(500)])
            .on("GET /probe", [reply(200).body(json!({"id": 1})), reply(404)]);
        assert_eq!(phase(&dev.run("s/good", "{}").await), "Completed");
        dev.begin("s/after-the-deploy", "{}").await;
        let is_settled =
            |run: &serde_json::Value| !run["stuck"].is_null() || !run["endedAt"].is_null() || tells(run, "new key");
        let run = dev.when("s/after-the-deploy", is_settled).await;
        assert_eq!((phase(&run).as_str(), svc.count("POST /charge"), svc.count("DELETE /charge")), (stands, 2, undone));
    }
}

#[tokio::test]
async fn a_probe_is_not_vouched_for_by_another_pod_than_the_one_that_said_no() {
    let (old, new) = (Mock::start().await, Mock::start().await);
    let steps = [step("charge", "", &format!("settleTimeout: 1ms, {PROBE_BY_RUN}"))];
    let dev = dev(manifest("", &steps)).service("svc", &old).service("svc", &new).start().await;
    for pod in [&old, &new] {
        pod.on("GET /probe/good", [reply(200).body(json!({"id": 1}))]);
    }
    dev.run("s/good", "{}").await;
    old.on("POST /charge", [reply(500)]);
    new.on("POST /charge", [reply(500)]).on("GET /probe/good", [reply(404)]);
    let (mut completed, mut denials) = (0, 0);
    for id in 0..30 {
        let probe = format!("GET /probe/{id}");
        old.on(&probe, [reply(200).body(json!({"id": id}))]);
        new.on(&probe, [reply(404)]);
        completed += usize::from(phase(&dev.run(&format!("s/{id}"), "{}").await) == "Completed");
        denials += new.count(&probe);
    }
    assert!(denials > 0, "the pod without the route was never asked");
    assert_eq!(old.count("DELETE /charge") + new.count("DELETE /charge"), 30 - completed);
}

#[tokio::test]
async fn a_probe_is_checked_anew_when_its_action_is_edited() {
    let charge = |order| {
        [step("charge", &format!("body: {{order: '{order}'}}"), &format!("settleTimeout: 1ms, {PROBE_BY_RUN}"))]
    };
    let (mut dev, svc) = meshed("", &charge("${run.id}")).await;
    svc.on("POST /charge", [reply(201), reply(500)]);
    svc.on("GET /probe/good", [reply(200).body(json!({"id": 1}))]).on("GET /probe/edited", [reply(404)]);
    dev.run("s/good", "{}").await;
    dev.edit(&manifest("", &charge("v2-${run.id}"))).await;
    assert_eq!((phase(&dev.run("s/edited", "{}").await).as_str(), svc.count("DELETE /charge")), ("Compensated", 1));
}

#[tokio::test]
async fn a_probe_that_denies_a_known_success_is_not_believed_until_it_agrees_again() {
    let (mut dev, svc) = meshed("", &[step("charge", "", &format!("settleTimeout: 1ms, {PROBE}"))]).await;
    svc.on("POST /charge", [reply(201), reply(500)]).on("GET /probe", [reply(404)]);
    assert_eq!(phase(&dev.run("s/good", "{}").await), "Completed");
    dev.restart("KILL").await;
    let run = dev.run("s/failed", "{}").await;
    assert_eq!((phase(&run).as_str(), svc.count("DELETE /charge")), ("Compensated", 1));
    assert!(tells(&run, "is not believed"), "{run}");
    let distrusted = async || dev.metric(r#"sagamesh_distrusted_probes{saga="default/s",step="charge"}"#).await;
    until("the probe is named", async || distrusted().await == 1.0).await;

    let found = || reply(200).body(json!({"id": 1}));
    svc.on("POST /charge", [reply(201), reply(500)]).on("GET /probe", [found(), reply(404), found()]);
    dev.run("s/mended", "{}").await;
    assert_eq!(states(&dev.run("s/never-charged", "{}").await), ["Rejected"]);
    assert_eq!(svc.count("DELETE /charge"), 1);
}

#[tokio::test]
async fn a_record_that_is_only_not_approved_yet_is_no_refusal_while_the_work_may_go_on() {
    let charge = step("a", "rejectWhen: response.body.status != \"approved\"", PROBE);
    let (dev, svc) = meshed("", &[charge]).await;
    let record = |status| reply(200).body(json!({"status": status}));
    svc.on("POST /a", [reply(504)]).on("GET /probe", [record("pending"), record("approved")]);
    assert_eq!((phase(&dev.run("s/1", "{}").await).as_str(), svc.count("POST /a")), ("Completed", 1));
}

#[tokio::test]
async fn a_probes_own_condition_on_the_status_does_not_make_a_declined_charge_paid() {
    for own in ["rejectWhen: response.status == 404", "succeedWhen: response.status == 200"] {
        let charge =
            step("a", "rejectWhen: response.body.status == \"declined\"", &PROBE.replace('}', &format!(", {own}}}")));
        let (dev, svc) = meshed("", &[charge, pivot("ship")]).await;
        let page = reply(200).header("content-type", "text/html").body("<html>");
        svc.on("POST /a", [reply(500)])
            .on("GET /probe", [page, reply(200).body("false"), reply(200).body(json!({"status": "declined"}))]);
        assert_eq!((states(&dev.run("s/1", "{}").await), svc.count("POST /ship")), (vec!["Rejected", "Pending"], 0));
    }
}

#[tokio::test]
async fn undoing_a_step_whose_202_may_have_been_lost_is_unconfirmed() {
    let (dev, svc) = meshed("", &[step("a", "", &format!("await: {{signal: done, timeout: 1ms}}, {PROBE}"))]).await;
    svc.on("POST /a", [hang_up()]).on("GET /probe", [reply(200).body(json!({"status": "pending"}))]);
    assert_eq!((phase(&dev.run("s/1", "{}").await).as_str(), svc.count("DELETE /a")), ("Compensated unconfirmed", 1));
}

#[tokio::test]
async fn a_pending_record_is_no_refusal_where_a_202_may_have_been_lost() {
    let rest = format!("await: {{signal: done}}, settleTimeout: 1ms, {PROBE}");
    let (dev, svc) = meshed("", &[step("a", "rejectWhen: response.body.status != \"approved\"", &rest)]).await;
    svc.on("POST /a", [hang_up()]).on("GET /probe", [reply(200).body(json!({"status": "pending"}))]);
    assert_eq!((phase(&dev.run("s/1", "{}").await).as_str(), svc.count("DELETE /a")), ("Compensated unconfirmed", 1));
}
