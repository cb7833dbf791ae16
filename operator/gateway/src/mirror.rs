//! Sending a copy of a request to a second Service, and comparing the responses. The client never waits for the copy.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, Response, header, request::Parts};
use http_body::{Body as _, Frame};
use parking_lot::Mutex;
use sagamesh_crds::Json;
use sagamesh_net::{
    body::{Body, Buffered, Shortfall},
    http::server::Consent,
    memory::Lease,
    rejection::Rejection,
};
use sagamesh_sidecar::outbound::NoFallback;
use sagamesh_wire::{Code, content, headers};
use tokio::{
    sync::{Semaphore, oneshot},
    time::{Instant, timeout},
};

use crate::{Mesh, exchange::Exchange, forward::Backend};

/// Of a request, and of each response.
const MAX_BODY: usize = 1 << 20;
const MAX_IN_FLIGHT: usize = 64;
const TIMEOUT: Duration = Duration::from_secs(10);
const SAMPLE_EVERY: Duration = Duration::from_secs(1);

/// A status, headers and a body.
type Mirrored = (u16, HeaderMap, Bytes);

pub struct Mirrors {
    places: Arc<Semaphore>,
    next_sample: Mutex<Instant>,
}

impl Default for Mirrors {
    fn default() -> Self {
        Self { places: Semaphore::new(MAX_IN_FLIGHT).into(), next_sample: Instant::now().into() }
    }
}

/// Waits for the response that the client gets.
pub struct Comparison(oneshot::Sender<Mirrored>, Lease);

impl Exchange<'_> {
    /// Gives the request's body back.
    pub async fn mirror(&mut self, mirror: &Backend, body: Body) -> Result<(Body, Option<Comparison>), Rejection> {
        let (site, mesh, index) = (self.site.clone(), self.mesh.clone(), self.index);
        let Some(spec) = &site.plan.spec.routes[index].mirror else { return Ok((body, None)) };
        let method = self.head.method.as_str();
        let has_method =
            spec.methods.as_ref().map_or(method == "GET", |methods| methods.iter().any(|listed| listed == method));
        if !has_method
            || self.head.headers.contains_key(header::UPGRADE)
            || fastrand::u16(..100) >= spec.percent.unwrap_or(100)
        {
            return Ok((body, None));
        }
        let is_small = body.size_hint().exact().is_some_and(|length| length <= MAX_BODY as u64);
        let Some(place) = mesh.mirrors.places.clone().try_acquire_owned().ok().filter(|_| is_small) else {
            site.metrics[index].mirrored("skipped");
            return Ok((body, None));
        };
        Consent::give_to(&mut self.head);
        let mut lease = mesh.memory.lease();
        let data = match timeout(TIMEOUT, Buffered::read(body, MAX_BODY, &mut lease)).await {
            Ok(Ok(whole)) => whole.data,
            Ok(Err(Shortfall::TooLarge(body) | Shortfall::NoMemory(body))) => return Ok((body, None)),
            Ok(Err(Shortfall::Broken(_))) => {
                return Err(Rejection::new(Code::BadRequest, "the request's body broke off"));
            }
            Err(_) => return Err(Rejection::new(Code::TooSlow, "a mirrored request's body must arrive within 10 s")),
        };
        // Two servers would compress differently.
        self.head.headers.remove(header::ACCEPT_ENCODING);
        let mut head = self.head.clone();
        // Interim responses to the copy are not for the client.
        head.extensions.clear();
        head.extensions.insert(NoFallback);

        let ((tell, original), mirror, copy) = (oneshot::channel(), mirror.clone(), data.clone());
        let (comparison, ignored) = (Comparison(tell, mesh.memory.lease()), spec.ignore.clone().unwrap_or_default());
        tokio::spawn(async move {
            let (route, path) = (&site.plan.routes[index], head.uri.path().to_owned());
            // The copy goes last, so that a write that was refused, or only replayed, is not done there.
            let outcome = match timeout(TIMEOUT, original).await {
                Ok(Ok(old)) => {
                    match timeout(TIMEOUT, request(&mesh, &mirror, head, copy, route.pattern.parts.len(), &mut lease))
                        .await
                    {
                        Ok(Some(new)) => difference(&old, &new, &ignored).map_or("same", |difference| {
                            mesh.mirrors.sample(&route.name, &path, &difference);
                            "different"
                        }),
                        _ => "failed",
                    }
                }
                _ => "skipped",
            };
            site.metrics[index].mirrored(outcome);
            drop(place);
        });
        Ok((data.into(), Some(comparison)))
    }
}

async fn request(
    mesh: &Mesh,
    mirror: &Backend,
    head: Parts,
    body: Bytes,
    matched: usize,
    lease: &mut Lease,
) -> Option<Mirrored> {
    let (head, body) = mirror.send(mesh, head, body.into(), matched).await.into_parts();
    let body = Buffered::read(body, MAX_BODY, lease).await.ok()?.data;
    (!head.headers.contains_key(headers::ERROR)).then_some((head.status.as_u16(), head.headers, body))
}

impl Mirrors {
    fn sample(&self, route: &str, path: &str, difference: &str) {
        let mut next = self.next_sample.lock();
        if Instant::now() >= *next {
            *next = Instant::now() + SAMPLE_EVERY;
            tracing::warn!(route, path, difference, "the mirror's response differs");
        }
    }
}

impl Comparison {
    /// Copies the response as it streams to the client.
    pub fn observe(self, response: Response<Body>) -> Response<Body> {
        let (status, fields) = (response.status().as_u16(), response.headers().clone());
        let mut copy = Some((self, Vec::new()))
            .filter(|_| ![headers::ERROR, headers::REPLAYED].iter().any(|name| response.headers().contains_key(name)));
        let mut observer = move |frame: Option<&Frame<Bytes>>| match frame
            .map(|chunk| chunk.data_ref().map_or(&[][..], |data| data))
        {
            Some(data) => {
                copy.take_if(|(Self(_, lease), body)| body.len() + data.len() > MAX_BODY || !lease.grow(data.len()));
                copy.iter_mut().for_each(|(_, body)| body.extend(data));
            }
            None => copy
                .take()
                .into_iter()
                .for_each(|(Self(tell, _), body)| drop(tell.send((status, fields.clone(), body.into())))),
        };
        if response.body().is_end_stream() {
            observer(None);
            return response;
        }
        response.map(|body| body.observed(observer))
    }
}

/// Where two responses differ. It names no value, since those are clients' own data.
fn difference(old: &Mirrored, new: &Mirrored, ignored: &[String]) -> Option<String> {
    if old.0 != new.0 {
        return Some(format!("the status is {} in place of {}", new.0, old.0));
    }
    let read = |(_, headers, body): &Mirrored| Json::parse(content::text(headers, body, MAX_BODY)?.as_bytes()).ok();
    let unpack =
        |(_, headers, body): &Mirrored| content::unpack(headers, body, MAX_BODY).map_or(body.to_vec(), Vec::from);
    match (read(old), read(new)) {
        (Some(old), Some(new)) => within(Some(&old), Some(&new), ignored).map(|place| format!("body{place:.200}")),
        _ => (unpack(old) != unpack(new)).then(|| "body".into()),
    }
}

fn within(old: Option<&Json>, new: Option<&Json>, ignored: &[String]) -> Option<String> {
    let (Some(old), Some(new)) = (old, new) else { return Some(String::new()) };
    if let Some((ours, theirs)) = old.as_object().zip(new.as_object()) {
        let mut names =
            BTreeSet::from_iter(ours.keys().chain(theirs.keys())).into_iter().filter(|name| !ignored.contains(name));
        return names.find_map(|name| Some(format!(".{name}{}", within(ours.get(name), theirs.get(name), ignored)?)));
    }
    if let Some((ours, theirs)) = old.as_list().zip(new.as_list()) {
        let mut places = 0..ours.len().max(theirs.len());
        return places.find_map(|at| Some(format!("[{at}]{}", within(ours.get(at), theirs.get(at), ignored)?)));
    }
    (old != new).then(String::new)
}
