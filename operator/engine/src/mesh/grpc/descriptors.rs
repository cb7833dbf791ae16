//! Learning what a gRPC method's messages look like: from a ConfigMap, or by server reflection.

use std::{collections::BTreeMap, time::Duration};

use http::HeaderMap;
use prost::Message;
use prost_reflect::{DescriptorPool, MethodDescriptor, prost_types::FileDescriptorProto};
use sagamesh_crds::{
    Json,
    saga::{CallPlan, DescriptorsRef, Recipient},
    template::Origin,
};
use sagamesh_store::RunName;
use tokio::time::Instant;

use super::{code, message, metadata, request};
use crate::mesh::{
    Error, MeshTransport,
    fetch::{FAILURE_KEPT_FOR, Slots},
};

pub const KEPT_FOR: Duration = Duration::from_mins(1);
/// Many servers have only the older one.
const REFLECTION_VERSIONS: [&str; 2] = ["v1", "v1alpha"];
/// Requests for the imports that a server did not send unasked.
const MAX_IMPORTS: usize = 100;

/// By namespace, host, path and source, each with when it was last looked for.
pub type Descriptors =
    Slots<(String, Origin, String, Option<DescriptorsRef>), Option<(Result<MethodDescriptor, String>, Instant)>>;

/// Of `grpc.reflection.v1`, the fields that we use.
#[derive(Message)]
struct ReflectionRequest {
    #[prost(string, optional, tag = "3")]
    file_by_filename: Option<String>,
    #[prost(string, optional, tag = "4")]
    file_containing_symbol: Option<String>,
}

#[derive(Message)]
struct ReflectionResponse {
    #[prost(message, optional, tag = "4")]
    files: Option<Files>,
}

/// On the wire, this is also a `FileDescriptorSet`. As bytes, the files keep their options.
#[derive(Message)]
struct Files {
    #[prost(bytes = "vec", repeated, tag = "1")]
    encoded: Vec<Vec<u8>>,
}

impl MeshTransport {
    /// What was learned once is used for as long as nothing newer can be had.
    pub(in crate::mesh) async fn method(
        &self,
        run: &RunName,
        call: &CallPlan,
        max_age: Duration,
    ) -> Result<MethodDescriptor, Error> {
        let Recipient::Url(url) = &call.recipient else { unreachable!("a gRPC call has a URL") };
        let path = url.render(&Json::null()).map_err(Error::NoDescriptors)?;
        let slot =
            self.descriptors.get((run.namespace.clone(), url.origin.clone(), path.clone(), call.descriptors.clone()));
        let mut latest = slot.lock().await;
        let method = match latest.clone() {
            Some((known, at)) if at.elapsed() < if known.is_ok() { max_age } else { FAILURE_KEPT_FOR } => known,
            older => {
                let found = self.look_up(run, call, &url.origin, &path).await;
                let method = found.or_else(|why| older.and_then(|(known, _)| known.ok()).ok_or(why));
                latest.insert((method, Instant::now())).0.clone()
            }
        };
        method.map_err(Error::NoDescriptors)
    }

    async fn look_up(
        &self,
        run: &RunName,
        call: &CallPlan,
        origin: &Origin,
        path: &str,
    ) -> Result<MethodDescriptor, String> {
        let (service, name) = path[1..].split_once('/').unwrap_or_default();
        let files = match &call.descriptors {
            Some(descriptors) => self.platform.descriptors(&run.namespace, descriptors).await?,
            None => self.reflect(run, call, origin, service).await?.encode_to_vec(),
        };
        let pool =
            DescriptorPool::decode(&*files).map_err(|error| format!("the descriptors cannot be read: {error}"))?;
        let method =
            pool.get_service_by_name(service).and_then(|found| found.methods().find(|method| method.name() == name));
        match method {
            Some(method) if method.is_client_streaming() || method.is_server_streaming() => {
                Err(format!("{name} is a streaming method, and a step makes only unary calls"))
            }
            method => method.ok_or_else(|| format!("the descriptors have no method {service}/{name}")),
        }
    }

    /// The file that has this service, with all that it imports.
    async fn reflect(&self, run: &RunName, call: &CallPlan, origin: &Origin, service: &str) -> Result<Files, String> {
        let mut files = BTreeMap::new();
        let mut wanted = ReflectionRequest { file_containing_symbol: Some(service.into()), file_by_filename: None };
        for _ in 0..MAX_IMPORTS {
            for encoded in self.ask_server(run, call, origin, &wanted).await?.encoded {
                let file = FileDescriptorProto::decode(&*encoded).map_err(|error| error.to_string())?;
                files.insert(file.name().to_owned(), (file.dependency, encoded));
            }
            match files.values().flat_map(|(imports, _)| imports).find(|import| !files.contains_key(*import)) {
                Some(missing) => {
                    wanted = ReflectionRequest { file_by_filename: Some(missing.clone()), file_containing_symbol: None }
                }
                None => return Ok(Files { encoded: files.into_values().map(|(_, encoded)| encoded).collect() }),
            }
        }
        Err(format!("the server has not sent all imports after {MAX_IMPORTS} requests"))
    }

    async fn ask_server(
        &self,
        run: &RunName,
        call: &CallPlan,
        origin: &Origin,
        wanted: &ReflectionRequest,
    ) -> Result<Files, String> {
        for version in REFLECTION_VERSIONS {
            let asking = async {
                let (mut headers, path) =
                    (HeaderMap::new(), format!("/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo"));
                let token = self.add_credentials(run, call, &mut headers).await?;
                let response =
                    self.fetch(run, origin, request(origin, headers, &path, wanted.encode_to_vec())?).await?;
                if let Some(token) = token.filter(|_| code(&metadata(&response)) == Some("UNAUTHENTICATED")) {
                    token.discard();
                }
                Ok::<_, Error>(response)
            };
            let response = asking.await.map_err(|error| error.to_string())?;
            match code(&metadata(&response)) {
                Some("UNIMPLEMENTED") => {}
                Some("OK") => {
                    let files = message(&response.body).and_then(|bytes| ReflectionResponse::decode(bytes).ok()?.files);
                    let name = wanted.file_containing_symbol.as_deref().unwrap_or(wanted.file_by_filename());
                    return files.ok_or_else(|| format!("the server's reflection does not know {name}"));
                }
                code => {
                    return Err(format!(
                        "the server's reflection answered {}",
                        code.unwrap_or("without a gRPC status")
                    ));
                }
            }
        }
        Err("the server has no reflection; turn that on, or give the call descriptors".into())
    }
}
