//! A proxy right in front of each service, which does the fault to the first call that is marked for it.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use http::{Request, Response, StatusCode, header, request::Parts};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use sagamesh_net::{
    body::Body,
    dial::Dial,
    drain::Drain,
    http::server,
    listener::Listener,
    memory::Memory,
    pool::{IDLE_AT_SERVICE, Outgoing, Pool, SendError},
};
use sagamesh_wire::{ClaimId, headers::BARRIER};
use tokio::sync::{Notify, RwLock, watch};

use super::case::Fault;

pub const MARK: &str = "x-sagamesh-drill";
/// The name of a Service that refuses everything, and of the step that calls it.
pub const REFUSER: &str = "drill-refusal";

const LONGEST_DELIVERY: Duration = Duration::from_mins(1);

#[derive(Default)]
pub struct Saboteur {
    /// The fault, and how many more calls are to get it.
    armed: Mutex<Option<(Fault, u32)>>,
    delay: Mutex<Duration>,
    pub stage: watch::Sender<Stage>,
    /// Each delivery holds it for reading.
    deliveries: Arc<RwLock<()>>,
    /// A service that did not take a connection.
    pub unreachable: Mutex<Option<SocketAddr>>,
    /// Waits for its tombstone, which is in place once the call is sent again or the run has ended.
    held: Mutex<Option<Delivery>>,
    pub sighting: Mutex<Sighting>,
}

/// What was seen of a barrier at the call that got the fault.
#[derive(Clone, Copy, Default)]
pub struct Sighting {
    pub had_token: bool,
    /// The success that the service gave to a delivery that a tombstone had ruled out.
    pub passed_tombstone: Option<u16>,
}

#[derive(Clone)]
struct Delivery {
    service: SocketAddr,
    head: Parts,
    body: Bytes,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Stage {
    #[default]
    Waiting,
    Struck,
    /// A response is held back until the stage is another.
    AwaitsRestart,
}

fn status(status: StatusCode) -> Response<Body> {
    let mut response = Response::new(Body::empty());
    *response.status_mut() = status;
    response
}

impl Saboteur {
    pub fn arm(&self, fault: Fault, timeout: Duration) {
        *self.armed.lock() = Some((fault, if fault == Fault::UndoFails { 2 } else { 1 }));
        *self.delay.lock() = timeout.mul_f64(1.25);
        *self.sighting.lock() = Sighting::default();
        self.stage.send_replace(Stage::Waiting);
    }

    /// Waits for the deliveries that are still on their way. Returns whether the fault was done.
    pub async fn disarm(&self) -> bool {
        self.armed.lock().take();
        let finishing = async {
            let _alone = self.deliveries.write().await;
            self.deliver_held().await;
        };
        // A run that stopped for another reason may still have a response held back.
        let releasing = async {
            drop(self.stage.subscribe().wait_for(|stage| *stage == Stage::AwaitsRestart).await);
            self.stage.send_replace(Stage::Struck);
            std::future::pending().await
        };
        tokio::select! {
            () = finishing => {}
            () = releasing => {}
            () = tokio::time::sleep(LONGEST_DELIVERY) => {}
        }
        *self.stage.borrow() != Stage::Waiting
    }

    /// Returns the address to call in place of the service's. With no service, it refuses every call.
    pub fn stand_before(self: &Arc<Self>, service: Option<SocketAddr>) -> io::Result<SocketAddr> {
        let listener = Listener::bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let (address, saboteur) = (listener.address()?, self.clone());
        listener.spawn(&Drain::default(), move |tcp, _| {
            let (saboteur, hang_up) = (saboteur.clone(), Arc::new(Notify::new()));
            let hung_up = hang_up.clone().notified_owned();
            let handler = move |saboteur: Arc<Self>, request| {
                // A task of its own, so that a slow call arrives even though its caller has gone.
                let (passing, hang_up) = (tokio::spawn(saboteur.pass(service, request)), hang_up.clone());
                async move {
                    if let Ok(Some(response)) = passing.await {
                        return response;
                    }
                    hang_up.notify_one();
                    std::future::pending().await
                }
            };
            async move {
                let drain = Drain::default();
                tokio::select! {
                    _ = server::serve(Box::new(tcp), server::service_of(saboteur, handler), &drain) => {}
                    () = hung_up => {}
                }
            }
        });
        Ok(address)
    }

    pub async fn await_restart(&self) {
        self.stage.send_replace(Stage::AwaitsRestart);
        drop(self.stage.subscribe().wait_for(|stage| *stage != Stage::AwaitsRestart).await);
    }

    pub fn strike(&self) -> Fault {
        let Some((fault, left @ 1..)) = &mut *self.armed.lock() else { return Fault::None };
        *left -= 1;
        self.stage.send_replace(Stage::Struck);
        *fault
    }

    async fn deliver(&self, Delivery { service, head, body }: Delivery) -> Option<Response<Body>> {
        let outgoing = Outgoing::new(Request::from_parts(head, body.into()), false, &Memory::default());
        let pool = Pool::new(Dial::endpoint(service), IDLE_AT_SERVICE);
        let response = pool.send(&outgoing, &mut false).await;
        if let Err(SendError::Unsent(_)) = response {
            *self.unreachable.lock() = Some(service);
        }
        let (head, body) = response.ok()?.into_parts();
        let whole = body.collect().await.ok()?;
        let trailers = whole.trailers().cloned();
        Some(Response::from_parts(head, Body::whole(whole.to_bytes(), trailers)))
    }

    async fn deliver_held(&self) {
        let Some(held) = self.held.lock().take() else { return };
        let status = self.deliver(held).await.map(|response| sagamesh_wire::status::of(&response));
        self.sighting.lock().passed_tombstone = status.filter(|status| *status < 300);
    }

    /// `None` drops the connection.
    async fn pass(self: Arc<Self>, service: Option<SocketAddr>, request: Request<Body>) -> Option<Response<Body>> {
        let _delivering = self.deliveries.clone().read_owned().await;
        let (mut head, body) = request.into_parts();
        let (is_marked, has_token) = (head.headers.remove(MARK).is_some(), head.headers.contains_key(BARRIER));
        let fault = if is_marked { self.strike() } else { Fault::None };
        if is_marked {
            self.sighting.lock().had_token |= has_token;
            self.deliver_held().await;
        }
        let Some(service) = service else { return Some(status(StatusCode::UNPROCESSABLE_ENTITY)) };
        let delivery = Delivery { service, head, body: body.collect().await.ok()?.to_bytes() };
        let deliver = async || self.deliver(delivery.clone()).await;
        match fault {
            Fault::None | Fault::Undone | Fault::Cancelled => deliver().await,
            Fault::Rejected => Some(status(StatusCode::UNPROCESSABLE_ENTITY)),
            Fault::NeverArrives | Fault::ProbeBefore => Some(status(StatusCode::INTERNAL_SERVER_ERROR)),
            Fault::FailsAfter | Fault::ProbeAfter => {
                deliver().await.and(Some(status(StatusCode::INTERNAL_SERVER_ERROR)))
            }
            Fault::UndoFails => {
                let mut declined = status(StatusCode::SERVICE_UNAVAILABLE);
                declined.headers_mut().insert(header::RETRY_AFTER, 0.into());
                Some(declined)
            }
            Fault::ReplyLost | Fault::LostAndUndone => deliver().await.and(None),
            Fault::Slow => {
                let delay = *self.delay.lock();
                tokio::time::sleep(delay).await;
                deliver().await
            }
            Fault::Twice | Fault::UndoTwice => {
                // Each delivery has a token of its own.
                let mut first = delivery.clone();
                if has_token {
                    first.head.headers.insert(BARRIER, ClaimId::random().0.to_string().try_into().ok()?);
                }
                self.deliver(first).await;
                deliver().await
            }
            Fault::Fenced | Fault::UndoFenced if has_token => {
                *self.held.lock() = Some(delivery);
                None
            }
            Fault::Fenced | Fault::UndoFenced => deliver().await,
            Fault::Restart => {
                let response = deliver().await;
                self.await_restart().await;
                response
            }
        }
    }
}
