//! Stand-ins for services, from a file. They keep named records, so that a drill can tell what was left standing.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    net::{Ipv4Addr, SocketAddr},
    path::Path,
    sync::Arc,
};

use anyhow::{Context, anyhow};
use http::{Request, Response, StatusCode, header};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use sagamesh_crds::{
    Json,
    template::{Document, Origin, Template},
};
use sagamesh_net::{body::Body, drain::Drain, http::server, listener::Listener};
use sagamesh_wire::path;
use serde::{Deserialize, Serialize};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StubSpec {
    request: String,
    status: Option<u16>,
    body: Option<serde_json::Value>,
    creates: Option<String>,
    reads: Option<String>,
    deletes: Option<String>,
}

struct Stub {
    method: String,
    host: String,
    /// A segment such as `{id}` takes any.
    path: String,
    status: StatusCode,
    body: Option<Document>,
    creates: Option<Template>,
    reads: Option<Template>,
    deletes: Option<Template>,
}

/// A request, or an event that a step published.
#[derive(Clone, Serialize)]
pub struct Received {
    pub method: String,
    pub host: String,
    pub path: String,
    pub query: BTreeMap<String, String>,
    pub headers: BTreeMap<String, String>,
    pub body: Json,
}

/// What the stubs have seen of one run.
#[derive(Default)]
pub struct Log {
    run: String,
    pub requests: Vec<Received>,
    /// Those that were created and not deleted.
    pub records: BTreeSet<String>,
    /// What earlier runs left under their own ids. A probe is believed only while it still finds those.
    earlier: BTreeSet<String>,
    /// The first request that could not be answered, and why.
    pub failure: Option<String>,
}

#[derive(Default)]
pub struct Stubs {
    stubs: Vec<Stub>,
    log: Mutex<Log>,
}

/// The method under which a stub takes an event. Its host is then the topic, and its path the type.
pub const PUBLISH: &str = "PUBLISH";

impl Stub {
    fn compile(spec: StubSpec) -> Result<Self, String> {
        let (method, target) =
            spec.request.split_once(' ').ok_or("write a method, a host and a path, as in POST payments/charges")?;
        let (host, path) = target.trim().split_once('/').unwrap_or((target.trim(), ""));
        if host.contains(':') || path.contains('?') {
            return Err("write the host and the path alone, with no scheme, port or query".into());
        }
        let template = |text: &Option<String>| text.as_deref().map(Template::compile).transpose();
        Ok(Self {
            method: method.to_uppercase(),
            host: host.to_lowercase(),
            path: path.into(),
            status: StatusCode::from_u16(spec.status.unwrap_or(200)).map_err(|error| error.to_string())?,
            body: spec.body.as_ref().map(Document::compile).transpose()?,
            creates: template(&spec.creates)?,
            reads: template(&spec.reads)?,
            deletes: template(&spec.deletes)?,
        })
    }

    /// The parameters of the path, if it takes this request.
    fn takes(&self, request: &Received) -> Option<BTreeMap<&str, String>> {
        let (own, given) = (Vec::from_iter(path::segments(&self.path)), Vec::from_iter(path::segments(&request.path)));
        if self.method != request.method || self.host != request.host || own.len() != given.len() {
            return None;
        }
        let mut params = BTreeMap::new();
        for (own, given) in own.into_iter().zip(given) {
            match own.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) {
                Some(name) => _ = params.insert(name, path::decode(given).to_string()),
                None if own == given => {}
                None => return None,
            }
        }
        Some(params)
    }

    fn respond(&self, scope: &Json, Log { records, earlier, .. }: &mut Log) -> Result<(StatusCode, String), String> {
        let name = |template: &Option<Template>| template.as_ref().map(|template| template.text(scope)).transpose();
        if name(&self.reads)?.is_some_and(|name| !records.contains(&name) && !earlier.contains(&name)) {
            return Ok((StatusCode::NOT_FOUND, String::new()));
        }
        records.extend(name(&self.creates)?);
        name(&self.deletes)?.inspect(|name| _ = records.remove(name));
        let body = self.body.as_ref().map(|body| body.render(scope)).transpose()?;
        Ok((self.status, body.map(|body| body.text().into()).unwrap_or_default()))
    }
}

impl Stubs {
    pub fn read(file: &Path) -> anyhow::Result<Self> {
        let read = || {
            let specs: Vec<Vec<StubSpec>> = serde_saphyr::from_multiple(&std::fs::read_to_string(file)?)?;
            let compile = |spec: StubSpec| {
                let request = spec.request.clone();
                Stub::compile(spec).map_err(|why| anyhow!("the stub for {request}: {why}"))
            };
            anyhow::Ok(Self {
                stubs: specs.into_iter().flatten().map(compile).collect::<Result<_, _>>()?,
                log: Mutex::default(),
            })
        };
        read().with_context(|| file.display().to_string())
    }

    pub fn leave_out(&mut self, is_real: impl Fn(&str) -> bool) {
        self.stubs.retain(|stub| stub.method == PUBLISH || !is_real(&stub.host));
    }

    pub fn has(&self, origin: &Origin) -> bool {
        self.stubs.iter().any(|stub| stub.host == origin.host && stub.method != PUBLISH)
    }

    pub fn begin_run(&self, id: &str) {
        self.log.lock().run = id.into();
    }

    pub fn end_run(&self) -> Log {
        let mut log = self.log.lock();
        let mut ended = std::mem::take(&mut *log);
        log.earlier = std::mem::take(&mut ended.earlier);
        log.earlier.extend(ended.records.iter().filter(|name| name.contains(&ended.run)).cloned());
        ended
    }

    /// An event needs no stub.
    pub fn receive(&self, request: Received) -> (StatusCode, String) {
        let log = &mut *self.log.lock();
        let response = match self.stubs.iter().find_map(|stub| Some((stub, stub.takes(&request)?))) {
            Some((stub, params)) => {
                let run = Json::object([("id", Json::of(&log.run))]);
                let scope =
                    Json::object([("request", Json::of(&request)), ("params", Json::of(&params)), ("run", run)]);
                stub.respond(&scope, log).map_err(|why| format!("its stub failed: {why}"))
            }
            None if request.method == PUBLISH => Ok((StatusCode::OK, String::new())),
            None => Err("no stub takes it".into()),
        };
        let response = response.unwrap_or_else(|why| {
            log.failure
                .get_or_insert(format!("it sent {} {}{}, and {why}", request.method, request.host, request.path));
            (StatusCode::UNPROCESSABLE_ENTITY, String::new())
        });
        log.requests.push(request);
        response
    }

    pub fn listen(self: &Arc<Self>) -> io::Result<SocketAddr> {
        let listener = Listener::bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let (address, stubs) = (listener.address()?, self.clone());
        listener.spawn(&Drain::default(), move |tcp, _| {
            let service = server::service_of(stubs.clone(), Self::serve);
            async move { drop(server::serve(Box::new(tcp), service, &Drain::default()).await) }
        });
        Ok(address)
    }

    async fn serve(self: Arc<Self>, request: Request<Body>) -> Response<Body> {
        let (head, body) = request.into_parts();
        let body = body.collect().await.map(|whole| whole.to_bytes()).unwrap_or_default();
        let fields = |bytes: &[u8]| BTreeMap::from_iter(form_urlencoded::parse(bytes).into_owned());
        let text = |value: &http::HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
        let headers = BTreeMap::from_iter(head.headers.iter().map(|(name, value)| (name.to_string(), text(value))));
        let is_form = headers.get("content-type").is_some_and(|kind| kind.contains("x-www-form-urlencoded"));
        let (status, body) = self.receive(Received {
            method: head.method.to_string(),
            host: headers.get("host").and_then(|host| host.split(':').next()).unwrap_or_default().into(),
            path: head.uri.path().into(),
            query: fields(head.uri.query().unwrap_or_default().as_bytes()),
            body: if is_form { Json::of(&fields(&body)) } else { Json::of_body(&String::from_utf8_lossy(&body)) },
            headers,
        });
        let mut response = Response::new(Body::from(body));
        *response.status_mut() = status;
        response.headers_mut().insert(header::CONTENT_TYPE, http::HeaderValue::from_static("application/json"));
        response
    }
}
