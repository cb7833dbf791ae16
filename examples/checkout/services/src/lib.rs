//! The services of the checkout example: ordinary HTTP servers, with no Sagamesh code in them.
//!
//! They keep their state in memory, unless `payments` is given a database. Money is in cents.

mod bank;
mod coupons;
mod courier;
mod inventory;
mod orders;
mod payments;

use std::{io, sync::Arc};

use axum::{Router, extract::State};
use hyper::{
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use parking_lot::Mutex;
pub use payments::accounts::router as payments_with_database;
use tokio::net::TcpListener;

type Shared<T> = State<Arc<Mutex<T>>>;

/// In a response's extensions: close the connection in place of sending it.
#[derive(Clone)]
struct HangUp;

/// A mistake to plant, for a drill to find.
#[derive(Clone, Copy, PartialEq)]
pub enum Bug {
    /// A refund pays out each time that it is asked for.
    Refund,
    /// A release frees one unit, however many were reserved.
    Release,
}

/// `bank` is the URL at which `payments` finds the bank.
pub fn service(name: &str, bank: &str, bug: Option<Bug>) -> Option<Router> {
    Some(match name {
        "bank" => bank::router(bug),
        "coupons" => coupons::router(),
        "courier" => courier::router(),
        "inventory" => inventory::router(bug),
        "orders" => orders::router(),
        "payments" => payments::router(bank),
        _ => return None,
    })
}

pub async fn serve(listener: TcpListener, router: Router) -> io::Result<()> {
    loop {
        let (stream, router) = (listener.accept().await?.0, TowerToHyperService::new(router.clone()));
        stream.set_nodelay(true)?;
        let service = service_fn(move |request| {
            let answering = router.call(request);
            async move {
                answering.await.ok().filter(|response| response.extensions().get::<HangUp>().is_none()).ok_or("hung up")
            }
        });
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}
