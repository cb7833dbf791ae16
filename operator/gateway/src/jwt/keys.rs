//! The issuer's keys. The last good set is kept for as long as no newer one can be had.

use std::{io, sync::Arc, time::Duration};

use base64::prelude::*;
use http::{Request, header};
use jsonwebtoken::DecodingKey;
use sagamesh_crds::{
    Json,
    template::{Origin, Url},
};
use sagamesh_net::{
    body::{Body, read_text},
    dial::{self, Dial, Stream},
    pool::{IDLE_AT_SERVICE, Outgoing, Pool},
    rejection::Rejection,
    task::supervise,
    tls,
};
use sagamesh_sidecar::link::WatchedTarget;
use sagamesh_wire::Code;
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use crate::Mesh;

/// And so how long a key that was withdrawn stays good.
const REFRESH: Duration = Duration::from_mins(1);
/// However many tokens name keys that are not known.
const LEAST_PAUSE: Duration = Duration::from_secs(1);
const FETCH_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_BYTES: usize = 1 << 20;

type Set = Vec<(Option<String>, DecodingKey)>;

pub struct Keys {
    pub url: String,
    /// Marked as changed after each fetch, good or bad.
    known: watch::Receiver<Option<Set>>,
    wanted: Arc<Notify>,
    _follower: AbortOnDropHandle<()>,
}

struct Source {
    mesh: Arc<Mesh>,
    service: Option<Arc<WatchedTarget>>,
    origin: Origin,
    path: String,
}

impl Keys {
    pub async fn follow(text: String, url: &Url, namespace: &str, mesh: &Arc<Mesh>) -> Self {
        let (origin, path) = (url.origin.clone(), url.render(&Json::null()).unwrap_or_default());
        let service = mesh.service(namespace, &origin).await.filter(|_| origin.host != "localhost");
        let ((latest, known), wanted) = (watch::channel(None), Arc::new(Notify::new()));
        let follower = supervise(
            "fetching the issuer's keys",
            Source { mesh: mesh.clone(), service, origin, path }.follow(latest, wanted.clone()),
        );
        Self { url: text, known, wanted, _follower: AbortOnDropHandle::new(follower) }
    }

    pub fn are_known(&self) -> bool {
        self.known.borrow().is_some()
    }

    /// An id that is not known may be that of a new key, so the set is fetched again for it.
    pub async fn named(&self, id: Option<&str>) -> Result<Vec<DecodingKey>, Rejection> {
        let mut known = self.known.clone();
        let find = |known: &mut watch::Receiver<Option<Set>>| {
            let set = known.borrow_and_update();
            let fitting = set.as_ref()?.iter().filter(|(own, _)| id.is_none() || own.is_none() || own.as_deref() == id);
            Some(Vec::from_iter(fitting.map(|(_, key)| key.clone())))
        };
        if let Some(keys) = find(&mut known).filter(|keys| !keys.is_empty()) {
            return Ok(keys);
        }
        self.wanted.notify_one();
        drop(known.changed().await);
        find(&mut known).ok_or_else(|| Rejection::new(Code::UpstreamFailed, "the issuer's keys cannot be fetched"))
    }
}

impl Source {
    async fn follow(self, latest: watch::Sender<Option<Set>>, wanted: Arc<Notify>) {
        loop {
            let fetched =
                timeout(FETCH_TIMEOUT, self.fetch()).await.unwrap_or_else(|_| Err("no response in time".into()));
            let fetched = fetched
                .inspect_err(|why| tracing::warn!(host = self.origin.host, why, "cannot fetch the issuer's keys"))
                .ok();
            latest.send_modify(|set| *set = fetched.or(set.take()));
            sleep(LEAST_PAUSE).await;
            if latest.borrow().is_some() {
                drop(timeout(REFRESH, wanted.notified()).await);
            }
        }
    }

    async fn fetch(&self) -> Result<Set, String> {
        let request = Request::get(&self.path)
            .header(header::HOST, self.origin.authority())
            .header(header::USER_AGENT, "sagamesh");
        let request = request.body(Body::empty()).map_err(|error| error.to_string())?;
        let response = match &self.service {
            Some(service) => self.mesh.outbound.send(service, request).await,
            None => {
                let origin = self.origin.clone();
                let pool = Pool::new(Dial::new(move || connect(origin.clone())), IDLE_AT_SERVICE);
                pool.send(&Outgoing::new(request, false, &self.mesh.memory), &mut false)
                    .await
                    .map_err(|error| error.to_string())?
            }
        };
        if !response.status().is_success() {
            return Err(format!("it answered {}", response.status()));
        }
        let (head, body) = response.into_parts();
        let text = read_text(&head.headers, body, MAX_BYTES, &mut self.mesh.memory.lease()).await;
        let set = Json::parse(text.map_err(|why| why.detail)?.as_bytes())?;
        let keys = Vec::from_iter(set.get("keys").and_then(Json::as_list).into_iter().flatten().filter_map(read_key));
        if keys.is_empty() { Err("the response has no key that could sign".into()) } else { Ok(keys) }
    }
}

/// `None` for a key of another kind or use than signing tokens.
fn read_key(key: &Json) -> Option<(Option<String>, DecodingKey)> {
    let text = |name| key.get(name).and_then(Json::as_scalar);
    // Issuers write these with padding, in either alphabet, and with a sign's zero in front or their own zeros left off.
    let bytes = |name| {
        BASE64_URL_SAFE_NO_PAD.decode(text(name)?.trim_end_matches('=').replace('+', "-").replace('/', "_")).ok()
    };
    let number = |name| Some(Vec::from_iter(bytes(name)?.into_iter().skip_while(|&byte| byte == 0)));
    let coordinate = |name, width: usize| {
        let digits = number(name)?;
        Some(BASE64_URL_SAFE_NO_PAD.encode([vec![0; width.checked_sub(digits.len())?], digits].concat()))
    };
    let on_curve = |width| DecodingKey::from_ec_components(&coordinate("x", width)?, &coordinate("y", width)?).ok();
    let decoding = match (text("kty")?, text("crv")) {
        _ if text("use") == Some("enc") => return None,
        ("RSA", _) => DecodingKey::from_rsa_raw_components(&number("n")?, &number("e")?),
        ("EC", Some("P-256")) => on_curve(32)?,
        ("EC", Some("P-384")) => on_curve(48)?,
        ("OKP", Some("Ed25519")) => {
            DecodingKey::from_ed_components(&BASE64_URL_SAFE_NO_PAD.encode(bytes("x")?)).ok()?
        }
        _ => return None,
    };
    Some((text("kid").map(String::from), decoding))
}

async fn connect(origin: Origin) -> io::Result<Stream> {
    let host = origin.host.trim_matches(['[', ']']).to_owned();
    let tcp = dial::tcp((host.as_str(), origin.port)).await?;
    if origin.tls {
        tls::connect_outside(tls::outside_client(None).into(), tcp, &host).await
    } else {
        Ok(Box::new(tcp))
    }
}
