//! The `sagamesh` command through the API server, as users with more and fewer rights.

use sagamesh_tests::binary;

use super::*;
use crate::on_call::{User, broken_saga};

async fn with_broken_saga(name: &'static str) -> Namespace {
    let namespace = Namespace::labelled(name, "a=b").await;
    namespace.apply(&[broken_saga()]).await;
    namespace.condition("saga/broken", "Ready", "Accepted").await;
    namespace
}

async fn is_refused(user: &User, script: &str, permission: &str) {
    let refusal = user.run(script).await.unwrap_err();
    assert!(refusal.contains(&format!("the permission to {permission}")), "{script}: {refusal}");
}

#[tokio::test]
async fn a_user_bound_in_one_namespace_repairs_its_runs_by_name_and_no_others() {
    let (ours, theirs) = tokio::join!(with_broken_saga("ours"), with_broken_saga("theirs"));
    let start = async |namespace: &str, id: &str| {
        let start = format!("{} -n {namespace} start broken --id {id} --wait", binary("sagamesh").display());
        assert!(try_sh(&start).await.unwrap_err().contains("stuck"));
    };
    start("theirs", "private-order").await;
    for (kind, user) in [("certificate", User::with_certificate(&ours).await), ("token", User::with_token(&ours).await)]
    {
        let id = format!("{kind}-{}", fastrand::u32(..));
        start("ours", &id).await;
        is_refused(&user, "sagamesh runs", "create signins.sagamesh.io in the namespace ours").await;

        user.bind(&ours, "sagamesh-view-runs").await;
        user.run_once_allowed(&format!("sagamesh runs --stuck | grep {id}")).await;
        let resolve = format!("sagamesh resolve broken {id} --step tell --as succeeded --note 'told by hand'");
        // A refusal is remembered for a while. This one comes first, so that it is over once the others are.
        is_refused(&user, "sagamesh start broken", "create runs.sagamesh.io").await;
        is_refused(&user, &resolve, "update runs.sagamesh.io in the namespace ours").await;
        is_refused(&user, &format!("sagamesh erase broken {id}"), "delete runs.sagamesh.io").await;

        user.bind(&ours, "sagamesh-operate-runs").await;
        user.run_once_allowed(&resolve).await;
        user.run_once_allowed(&format!("sagamesh erase broken {id}")).await;
        let description = user.run(&format!("sagamesh describe broken {id}")).await.unwrap();
        assert_eq!(description.matches(&format!("(by {})", user.name)).count(), 2, "{description}");
        user.repair_on_the_pages(&ours).await;

        is_refused(&user, "sagamesh -n theirs runs", "create signins.sagamesh.io in the namespace theirs").await;
        is_refused(&user, "sagamesh pause", "update runs.sagamesh.io in all namespaces").await;
        let run = "'/run?namespace=theirs&saga=broken&id=private-order'";
        let api = "/v1/namespaces/theirs/sagas/broken/runs";
        let refused =
            format!("page {run}; page {run} -d verb=abandon; page {api}; page {api}/private-order/abandon -d ''");
        let pages = user.browse(&refused).await;
        assert_eq!([pages.matches("status 403").count(), pages.matches("in the namespace theirs").count()], [4, 4]);
        let pages = user.browse("page /; page '/search?id=private'").await;
        assert!(pages.matches("status 200").count() == 2 && !pages.contains("theirs"), "{pages}");
    }
    let left = sh(&format!("{} -n theirs runs --stuck", binary("sagamesh").display())).await;
    assert!(left.contains("private-order"), "{left}");
    tokio::join!(ours.delete(), theirs.delete());
}

#[tokio::test]
async fn a_sign_in_names_its_maker_whatever_it_claims_and_nobody_once_it_is_edited() {
    let namespace = Namespace::labelled("claims", "a=b").await;
    let user = User::with_token(&namespace).await;
    user.bind(&namespace, "sagamesh-view-runs").await;
    let claim = document(json!({"apiVersion": "sagamesh.io/v1alpha1", "kind": "SignIn", "metadata": {"name": "mine"},
        "spec": {"secretDigest": "x", "user": {"username": "admin", "groups": ["system:masters"]}}}));
    user.run_once_allowed(&format!("kubectl create -f - <<<'{claim}'")).await;
    let stored = namespace.get("signin/mine").await["spec"]["user"].take();
    assert!(stored["username"] == user.name && !stored.to_string().contains("masters"), "{stored}");
    namespace.kubectl("label signin mine edited=yes").await;
    assert_eq!(namespace.get("signin/mine").await["spec"], json!({"secretDigest": "x", "user": null}));

    // The way to the operator is open to all, and leads to nothing else.
    let proxy = "/api/v1/namespaces/sagamesh/services/https:sagamesh-operator:443/proxy";
    let refusal = user.run(&format!("kubectl create --raw {proxy}/inject -f - <<<'{{}}'")).await.unwrap_err();
    assert!(refusal.contains("Forbidden"), "{refusal}");
    namespace.delete().await;
}
