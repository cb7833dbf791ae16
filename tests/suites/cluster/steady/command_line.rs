//! The `sagamesh` command through the API server, as users with more and fewer rights.

use sagamesh_tests::binary;

use super::*;

/// Leaves `$dir/config`: the cluster's kubeconfig, with only a client certificate of this user.
fn as_user(user: &str) -> String {
    format!(
        r#"dir=$(mktemp -d); trap 'rm -r $dir; jobs -p | xargs -r kill' EXIT
        request=$(openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -keyout $dir/key -subj /CN={user} 2>/dev/null | base64 -w0)
        name=$(kubectl create -o name -f - <<<"---
          {{apiVersion: certificates.k8s.io/v1, kind: CertificateSigningRequest,
          metadata: {{generateName: user-}}, spec: {{request: $request, usages: [client auth],
          signerName: kubernetes.io/kube-apiserver-client}}}}")
        kubectl certificate approve $name >/dev/null
        kubectl wait $name --for=jsonpath='{{.status.certificate}}' --timeout=60s >/dev/null
        kubectl get $name -o jsonpath='{{.status.certificate}}' | base64 -d >$dir/certificate
        kubectl config view --raw --flatten --minify >$dir/config
        export KUBECONFIG=$dir/config
        {{ kubectl config unset users
           kubectl config set-credentials {user} --client-key $dir/key --client-certificate $dir/certificate --embed-certs
           kubectl config set-context --current --user {user} --namespace shop; }} >/dev/null
        sagamesh={}
        "#,
        binary("sagamesh").display()
    )
}

#[tokio::test]
async fn a_user_is_told_the_permission_that_they_lack_and_with_it_can_do_everything() {
    let (operator, user) = (Namespace("sagamesh"), format!("on-call-{}", fastrand::u32(..)));
    let run = async |script: &str| try_sh(&(as_user(&user) + script)).await;
    let refusal = run("$sagamesh runs").await.unwrap_err();
    assert!(refusal.contains("you lack the permission to list pods, and to get pods/portforward"), "{refusal}");

    operator.kubectl(&format!("create role {user} --verb=list --resource=pods")).await;
    operator.kubectl(&format!("create rolebinding {user} --role={user} --user={user}")).await;
    let refusal = run("$sagamesh dashboard --no-browser").await.unwrap_err();
    assert!(refusal.contains("you lack the permission to get pods/portforward, and to create"), "{refusal}");
    assert!(refusal.contains("in the namespace sagamesh; the Role sagamesh-operate"), "{refusal}");

    operator.kubectl(&format!("create rolebinding {user}-2 --role=sagamesh-operate --user={user}")).await;
    let input = json!({"items": [], "amount": 1, "card": user, "address": "1 Main Street"});
    let script = format!(
        r#"$sagamesh start checkout --id {user} --input '{input}' --wait
        $sagamesh runs checkout -o yaml
        $sagamesh dashboard --no-browser >$dir/said &
        until url=$(grep -o 'http://[^ ]*' $dir/said); do sleep 0.1; done
        curl -sSf -c $dir/cookies "$url"
        curl -sSfL -b $dir/cookies "${{url%\?*}}search?id={user}""#
    );
    let output = run(&script).await.unwrap();
    for words in [format!("checkout {user}: Completed"), format!("  id: {user}\n"), format!("<title>{user} · Sagamesh")]
    {
        assert!(output.contains(&words), "{words}:\n{output}");
    }
}
