//! One connection to the operator, from its greeting to its failure.

use std::{
    collections::{HashMap, HashSet},
    convert::Infallible,
    io,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use parking_lot::Mutex;
use sagamesh_net::frames;
use sagamesh_wire::{OperatorReply, OperatorRequest, ToOperator, ToSidecar};
use tokio::{
    io::{AsyncRead, BufReader},
    sync::{mpsc, oneshot},
    time::timeout,
};

use super::{Connection, Link, RequestError};
use crate::metrics::{CERTIFICATE_EXPIRY, CONNECTED};

pub const PING: Duration = Duration::from_secs(2);
/// An operator that says nothing for this long is taken for gone.
pub const TIMEOUT: Duration = Duration::from_secs(6);
const REPORT_CALLS: Duration = Duration::from_secs(5);

pub struct Session {
    queue: mpsc::Sender<ToOperator>,
    questions: Mutex<Questions>,
}

#[derive(Default)]
struct Questions {
    last: u64,
    open: HashMap<u64, oneshot::Sender<OperatorReply>>,
}

impl Session {
    pub async fn request(&self, request: OperatorRequest) -> Result<OperatorReply, RequestError> {
        let room =
            timeout(TIMEOUT, self.queue.reserve()).await.ok().and_then(Result::ok).ok_or(RequestError::Unsent)?;
        let (replier, reply) = oneshot::channel();
        let id = {
            let mut questions = self.questions.lock();
            questions.last += 1;
            let id = questions.last;
            questions.open.insert(id, replier);
            id
        };
        room.send(ToOperator::Request { id, request: request.into() });
        let reply = timeout(TIMEOUT, reply).await;
        self.questions.lock().open.remove(&id);
        reply.ok().and_then(Result::ok).ok_or(RequestError::NoResponse)
    }

    pub fn end(&self) {
        CONNECTED.set(0);
        self.questions.lock().open.clear();
    }
}

/// Returns why it ended.
pub async fn run(link: &Link, Connection { mut stream, token }: Connection) -> io::Error {
    let greet = async {
        let signing_request = link.credentials.signing_request().map_err(io::Error::other)?;
        frames::write(&mut stream, &ToOperator::Hello { token, signing_request, version: sagamesh_wire::VERSION }).await
    };
    if let Err(error) = greet.await {
        return error;
    }
    let (reader, mut writer) = tokio::io::split(stream);
    let (queue, mut queued) = mpsc::channel(1024);
    let session = Arc::new(Session { queue, questions: Mutex::default() });
    tokio::select! {
        Err(error) = listen(link, &session, BufReader::new(reader)) => error,
        Err(error) = frames::write_all(&mut writer, &mut queued) => error,
        Err(error) = speak(link, &session) => io::Error::other(error),
    }
}

async fn listen(link: &Link, session: &Arc<Session>, mut reader: impl AsyncRead + Unpin) -> io::Result<Infallible> {
    loop {
        match timeout(TIMEOUT, frames::read(&mut reader, frames::MAX_MESSAGE)).await?? {
            ToSidecar::Refused(reason) => return Err(io::Error::other(format!("the operator refused: {reason}"))),
            ToSidecar::Certificate(certificate) => {
                CERTIFICATE_EXPIRY.set(certificate.expires_at as i64);
                link.credentials.install(certificate).map_err(io::Error::other)?;
                link.learned.notify_one();
                if link.session.borrow().is_none() {
                    tracing::debug!("connected to the operator");
                    CONNECTED.set(1);
                    link.changes.fetch_add(1, Relaxed);
                    link.session.send_replace(Some(session.clone()));
                }
            }
            ToSidecar::Served(served) => {
                link.served.send_replace(Some(served.into()));
                link.learned.notify_one();
            }
            ToSidecar::Resolved { target, destination } => {
                link.resolved(target, destination);
                link.learned.notify_one();
            }
            ToSidecar::EndpointsChanged { target, change } => {
                link.targets.change_endpoints(&target, &change);
                link.learned.notify_one();
            }
            ToSidecar::Reply { id, reply } => {
                if let Some(replier) = session.questions.lock().open.remove(&id) {
                    drop(replier.send(reply));
                }
            }
            ToSidecar::Gateway(settings) => drop(link.gateway.send_replace(Some(settings.into()))),
            ToSidecar::Pong => {}
        }
    }
}

/// Sends pings, and keeps the operator told of this sidecar's targets, calls and open breakers.
async fn speak(link: &Link, session: &Session) -> Result<Infallible, mpsc::error::SendError<ToOperator>> {
    let (mut watched, mut reported) = (HashSet::new(), Vec::new());
    let [mut pings, mut reports] = [PING, REPORT_CALLS].map(|period| {
        let mut ticks = tokio::time::interval(period);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        ticks
    });
    // What was counted while the operator was away would pass for the last minute's.
    link.targets.take_unreported_calls();
    for message in link.targets.resume(&mut watched) {
        session.queue.send(message).await?;
    }
    loop {
        for message in link.targets.reconcile(&mut watched) {
            session.queue.send(message).await?;
        }
        tokio::select! {
            _ = pings.tick() => {
                session.queue.send(ToOperator::Ping).await?;
                let open = link.targets.open_breakers();
                if open != reported {
                    reported.clone_from(&open);
                    session.queue.send(ToOperator::Breakers(open)).await?;
                }
            }
            _ = reports.tick() => {
                let calls = link.targets.take_unreported_calls();
                if !calls.is_empty() {
                    session.queue.send(ToOperator::Traffic(calls)).await?;
                }
            }
            () = link.targets.added.notified() => {}
        }
    }
}
