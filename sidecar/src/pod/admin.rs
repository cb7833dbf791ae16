//! `/metrics`, `/readyz` and the application's probes.

use std::{net::SocketAddr, sync::Arc};

use http::{Request, Response, StatusCode};
use sagamesh_net::{body::Body, drain::Drain, http::server, listener::Listener, telemetry::metrics_page};

use super::probe::Probe;

/// A path that the kubelet calls, and what that does.
pub struct Hook {
    pub path: String,
    pub run: Box<dyn Fn() + Send + Sync>,
}

pub fn spawn(
    listener: Listener,
    is_ready: impl Fn() -> bool + Send + Sync + 'static,
    probes: Vec<Probe>,
    hook: Option<Hook>,
) {
    let admin = Arc::new(Admin { is_ready: Box::new(is_ready), probes, hook });
    // This port serves to the last moment.
    let never = Drain::default();
    listener.limit(512).spawn(&never.clone(), move |tcp, _| {
        let (admin, never) = (admin.clone(), never.clone());
        async move {
            let Ok(pod) = tcp.local_addr() else { return };
            let respond =
                move |admin: Arc<Admin>, request: Request<Body>| admin.respond(request.uri().path().to_owned(), pod);
            server::serve(Box::new(tcp), server::service_of(admin, respond), &never).await;
        }
    });
}

struct Admin {
    is_ready: Box<dyn Fn() -> bool + Send + Sync>,
    probes: Vec<Probe>,
    hook: Option<Hook>,
}

impl Admin {
    async fn respond(self: Arc<Self>, path: String, pod: SocketAddr) -> Response<Body> {
        let probe = self.probes.iter().find(|probe| probe.path == path);
        let verdict = match (path.as_str(), probe) {
            ("/metrics", _) => return metrics_page(),
            ("/readyz", _) if (self.is_ready)() => Ok(()),
            ("/readyz", _) => Err((StatusCode::SERVICE_UNAVAILABLE, "waiting for its settings".into())),
            (_, Some(probe)) => probe
                .run(pod.ip().to_canonical())
                .await
                .map_err(|cause| (StatusCode::SERVICE_UNAVAILABLE, cause.to_string())),
            _ if let Some(hook) = self.hook.as_ref().filter(|hook| hook.path == path) => {
                (hook.run)();
                Ok(())
            }
            _ => Err((StatusCode::NOT_FOUND, "not found".into())),
        };
        let (status, text) = verdict.err().unwrap_or((StatusCode::OK, "ok".into()));
        let mut response = Response::new(Body::from(text + "\n"));
        *response.status_mut() = status;
        response
    }
}
