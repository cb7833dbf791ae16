//! People who use the `sagamesh` command and its dashboard through the API server.

use sagamesh_tests::{
    binary,
    dev::saga,
    kubernetes::{Namespace, sh, try_sh},
    until,
};
use tempfile::TempDir;

/// A Saga whose runs get stuck at once, and call nothing.
pub fn broken_saga() -> String {
    let step = "{name: tell, kind: retriable, action: {url: 'http://nowhere/${input.missing}'}}";
    saga("broken", &format!("{{labels: {{customer: '${{input.email}}'}}, steps: [{step}]}}"))
}

/// Has a kubeconfig of their own.
pub struct User {
    /// As Kubernetes knows them.
    pub name: String,
    directory: TempDir,
}

impl User {
    pub async fn with_certificate(namespace: &Namespace) -> Self {
        let name = format!("on-call-{}", fastrand::u32(..));
        let script = format!(
            r#"request=$(openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -keyout key -subj /CN={name} | base64 -w0)
            name=$(kubectl create -o name -f - <<<"---
              {{apiVersion: certificates.k8s.io/v1, kind: CertificateSigningRequest,
              metadata: {{generateName: user-}}, spec: {{request: $request, usages: [client auth],
              signerName: kubernetes.io/kube-apiserver-client}}}}")
            kubectl certificate approve $name
            kubectl wait $name --for=jsonpath='{{.status.certificate}}' --timeout=60s
            kubectl get $name -o jsonpath='{{.status.certificate}}' | base64 -d >certificate
            credentials='--client-key key --client-certificate certificate --embed-certs'"#
        );
        Self::new(name, namespace, &script).await
    }

    pub async fn with_token(namespace: &Namespace) -> Self {
        let account = format!("on-call-{}", fastrand::u32(..));
        namespace.kubectl(&format!("create serviceaccount {account}")).await;
        let script = format!("credentials=--token=$(kubectl -n {} create token {account})", namespace.0);
        Self::new(format!("system:serviceaccount:{}:{account}", namespace.0), namespace, &script).await
    }

    /// The script sets `$credentials`.
    async fn new(name: String, Namespace(namespace): &Namespace, script: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let config = format!(
            "kubectl config view --raw --flatten --minify >config; export KUBECONFIG=config; kubectl config unset users
            kubectl config set-credentials user $credentials
            kubectl config set-context --current --user user --namespace {namespace}"
        );
        sh(&format!("cd {}; {script}\n{config}", directory.path().display())).await;
        Self { name, directory }
    }

    pub async fn bind(&self, namespace: &Namespace, role: &str) {
        let binding = format!("{role}-{}", fastrand::u32(..));
        namespace.kubectl(&format!("create rolebinding {binding} --clusterrole={role} --user={}", self.name)).await;
    }

    pub async fn run(&self, script: &str) -> Result<String, String> {
        let (directory, programs) = (self.directory.path().display(), binary("sagamesh").with_file_name(""));
        let prelude = format!("cd {directory}; export KUBECONFIG=$PWD/config PATH={}:$PATH", programs.display());
        try_sh(&format!("{prelude}; trap 'jobs -p | xargs -r kill' EXIT\n{script}")).await
    }

    /// For a script whose rights may take a moment to hold.
    pub async fn run_once_allowed(&self, script: &str) {
        until(script, async || self.run(script).await.inspect_err(|why| eprintln!("{why}")).is_ok()).await;
    }

    /// In the script, `page PATH [CURL'S ARGUMENTS]` fetches from the user's own dashboard.
    pub async fn browse(&self, script: &str) -> String {
        let dashboard = r#": >said; sagamesh dashboard --no-browser >said &
            until url=$(grep -o 'http://[^ ]*' said); do kill -0 $!; sleep 0.1; done
            curl -sSf -o /dev/null -c cookies "$url"
            page() { curl -sSL -b cookies -w '\nstatus %{http_code}\n' "${url%/\?*}$1" "${@:2}"; }"#;
        self.run(&format!("{dashboard}\n{script}")).await.unwrap()
    }

    /// Finds two new runs of [`broken_saga`] on the pages, and resolves them as a group.
    pub async fn repair_on_the_pages(&self, Namespace(namespace): &Namespace) {
        let email = format!("{}@shop.example", fastrand::u32(..));
        let script = format!(
            r#"for id in a b; do sagamesh start broken --id $id-{email} --input '{{"email": "{email}"}}' --wait || true; done
            page '/search?id={email}'; page /services; page /events
            group=$(page / | grep -o '/runs?namespace={namespace}[^"]*cause=[^"]*' | sed 's/&amp;/\&/g')
            situation=$(page "$group" | grep -o 'name="situation" value="[^"]*' | cut -d'"' -f4 | sort -u)
            page "$group" -d "verb=resolve&step=tell&outcome=succeeded&note=told+by+hand&situation=$situation"
            page '/run?namespace={namespace}&saga=broken&id=a-{email}'"#
        );
        let pages = self.browse(&script).await;
        assert_eq!(pages.matches("status 200").count(), 5, "{pages}");
        for words in ["2 runs.", "The repair was made to 2 runs", "told by hand", &format!("by {}<", self.name)] {
            assert!(pages.contains(words), "{words}:\n{pages}");
        }
    }
}
