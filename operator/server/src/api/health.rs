//! `/metrics` and `/readyz`. They are served only once everything else is.

use std::{io, sync::mpsc, time::Duration};

use axum::{Router, routing::get};
use http::StatusCode;
use sagamesh_net::{drain::Drain, listener::Listener, task::supervise, telemetry::metrics_page};
use tokio::{sync::watch, time::Instant};

use super::Site;

pub fn router(is_ready: impl Fn() -> bool + Clone + Send + Sync + 'static) -> Router {
    let readiness = async move || {
        if is_ready() { (StatusCode::OK, "ok\n") } else { (StatusCode::SERVICE_UNAVAILABLE, "stalled\n") }
    };
    Router::new().route("/metrics", get(async || metrics_page())).route("/readyz", get(readiness))
}

/// Serves them from a thread of its own, so that a busy operator is not taken for a dead one. It fails once the
/// caller's runtime has stood still for a minute.
pub fn serve_health(listener: impl FnOnce() -> io::Result<Listener> + Send + 'static) -> io::Result<()> {
    let (beat, last_beat) = watch::channel(Instant::now());
    supervise("showing that the runtime moves", async move {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            beat.send_replace(Instant::now());
        }
    });
    let router = router(move || last_beat.borrow().elapsed() < Duration::from_mins(1));
    let (runtime, (bound, binding)) =
        (tokio::runtime::Builder::new_current_thread().enable_all().build()?, mpsc::channel());
    let serve = async move {
        drop(bound.send(listener().map(|listener| Site::from(router).listen(listener, &Drain::default()))));
        std::future::pending::<()>().await
    };
    std::thread::Builder::new().name("health".into()).spawn(move || runtime.block_on(serve))?;
    binding.recv().map_err(io::Error::other)?
}
