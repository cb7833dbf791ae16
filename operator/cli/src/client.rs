//! The run API and the pages: at a URL, or in a cluster.

use std::path::PathBuf;

use http::{Method, Request, Uri};
use http_body_util::BodyExt;
use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use sagamesh_engine::Page;
use sagamesh_net::{
    dial::Dial,
    memory::Memory,
    pool::{IDLE_AT_SERVICE, Outgoing, Pool, SendError},
};
use sagamesh_saga::RunView;
use sagamesh_server::api;
use sagamesh_wire::{Headers, StoredRequest, StoredResponse};
use serde::de::DeserializeOwned;

use crate::cluster::Cluster;

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Where to connect")]
pub struct Target {
    /// The sagas' namespace. By default the kubeconfig's, and with --server, `default`.
    #[arg(short, long, global = true)]
    pub namespace: Option<String>,
    /// By default, $KUBECONFIG or ~/.kube/config.
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context.
    #[arg(long, global = true)]
    pub context: Option<String>,
    /// The namespace that the chart was installed in.
    #[arg(long, global = true, env = "SAGAMESH_NAMESPACE", default_value = "sagamesh")]
    pub operator_namespace: String,
    /// The URL of `sagamesh dev`, such as http://127.0.0.1:7400, in place of a cluster.
    #[arg(long, global = true, env = "SAGAMESH_SERVER")]
    pub server: Option<Uri>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read the kubeconfig: {0}; for `sagamesh dev`, pass --server http://127.0.0.1:7400")]
    Kubeconfig(String),
    #[error("{0}")]
    Unreachable(String),
    /// With the problem's detail.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Usage(String),
}

pub struct Client {
    pub namespace: String,
    host: String,
    way: Way,
}

enum Way {
    Direct(Pool),
    Cluster(Cluster),
}

impl Target {
    pub async fn connect(self) -> Result<Client, Error> {
        let Some(url) = &self.server else {
            let client = self.cluster().await?;
            let namespace = self.namespace.unwrap_or_else(|| client.default_namespace().into());
            return Ok(Client::in_cluster(client, self.operator_namespace, namespace));
        };
        let authority = url.authority().filter(|_| url.scheme_str().is_none_or(|scheme| scheme == "http"));
        let authority =
            authority.ok_or_else(|| Error::Usage("--server takes a URL such as http://127.0.0.1:7400".into()))?;
        let target = sagamesh_wire::Target::new(authority.host(), authority.port_u16().unwrap_or(80));
        Ok(Client {
            namespace: self.namespace.unwrap_or("default".into()),
            host: authority.to_string(),
            way: Way::Direct(Pool::new(Dial::direct(target), IDLE_AT_SERVICE)),
        })
    }

    pub async fn cluster(&self) -> Result<kube::Client, Error> {
        let mut config = self.kubeconfig().await.map_err(Error::Kubeconfig)?;
        config.default_retry = false;
        config.try_into().map_err(|error: kube::Error| Error::Kubeconfig(error.to_string()))
    }

    async fn kubeconfig(&self) -> Result<Config, String> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let file = self.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from);
        Config::from_custom_kubeconfig(file.map_err(|error| error.to_string())?, &options)
            .await
            .map_err(|error| error.to_string())
    }
}

impl Client {
    pub fn in_cluster(client: kube::Client, operator_namespace: String, namespace: String) -> Self {
        let way = Way::Cluster(Cluster::new(client, operator_namespace, namespace.clone()));
        Self { namespace, host: "localhost".into(), way }
    }

    pub async fn send(&self, request: StoredRequest) -> Result<StoredResponse, Error> {
        let pool = match &self.way {
            Way::Cluster(cluster) => return cluster.send(request).await,
            Way::Direct(pool) => pool,
        };
        let built = Request::builder().method(request.method.as_str()).uri(request.path).body(request.body.into());
        let mut built = built.map_err(|error| self.broken(&error))?;
        *built.headers_mut() = request.headers.to_map();
        let resendable = built.method().is_idempotent();
        let response = pool.send(&Outgoing::new(built, resendable, &Memory::default()), &mut false).await;
        let response = response.map_err(|error| match error {
            SendError::Unsent(cause) => Error::Unreachable(format!("{cause}; is `sagamesh dev` running?")),
            other => self.broken(&other),
        });
        let (head, body) = response?.into_parts();
        let body = body.collect().await.map_err(|error| self.broken(&error))?.to_bytes();
        Ok(StoredResponse { status: head.status.as_u16(), headers: (&head.headers).into(), body, trailers: None })
    }

    fn broken(&self, error: &dyn std::fmt::Display) -> Error {
        Error::Unreachable(format!("{}: {error}", self.host))
    }

    pub fn saga(&self, saga: &str) -> String {
        api::saga_location(&self.namespace, saga)
    }

    /// Every run that matches the query, newest first.
    pub async fn all_runs(&self, saga: &str, query: &str) -> Result<Vec<RunView>, Error> {
        let (saga, mut runs, mut after) = (self.saga(saga), Vec::new(), String::new());
        loop {
            let path = format!("{saga}/runs?{query}&limit=1000&continue={after}");
            let Page { items, next } = self.call(Method::GET, &path, String::new(), 0).await?;
            runs.extend(items);
            let Some(next) = next else { return Ok(runs) };
            after = next;
        }
    }

    pub fn run(&self, saga: &str, id: &str) -> String {
        format!("{}/runs/{}", self.saga(saga), api::escape(id))
    }

    /// `wait` is in seconds, as in `Prefer: wait`.
    pub async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: String,
        wait: u32,
    ) -> Result<T, Error> {
        let headers = Headers(vec![("host".into(), self.host.clone()), ("prefer".into(), format!("wait={wait}"))]);
        let request =
            StoredRequest { method: method.to_string(), path: path.into(), http2: false, headers, body: body.into() };
        let StoredResponse { status, body, .. } = self.send(request).await?;
        if (200..300).contains(&status) {
            return serde_json::from_slice(&body).map_err(|_| self.broken(&"the response is not Sagamesh's"));
        }
        let problem: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
        Err(Error::Refused(match problem["detail"].as_str() {
            Some(detail) => detail.into(),
            None => format!("{} answered {status}", self.host),
        }))
    }
}
