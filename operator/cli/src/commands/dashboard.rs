//! `sagamesh dashboard`
//!
//! Every user of the machine can reach a port on its loopback, so a request must show the token of the printed address.

use std::{
    io::{self, Write},
    net::Ipv4Addr,
    process::Stdio,
    sync::Arc,
};

use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use sagamesh_net::{
    body::Body,
    drain::{Drain, termination},
    http::server,
    listener::Listener,
    rejection::Rejection,
};
use sagamesh_wire::{Code, Digest, StoredRequest};

use super::Report;
use crate::client::Client;

/// A form with a body of 1 MiB, each byte of it escaped.
const MAX_FORM: usize = 4 << 20;

#[derive(clap::Args)]
pub struct Options {
    /// The port on this machine's loopback. By default, any that is free.
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,
    /// Only print the address.
    #[arg(long)]
    no_browser: bool,
}

struct Guard {
    operator: Client,
    /// `NAME=TOKEN`, both as a query and as a cookie. The name has the port, since a cookie holds for all of them.
    pass: String,
}

impl Guard {
    /// By their digests, so that the time taken tells nothing of the token.
    fn is_pass(&self, text: &[u8]) -> bool {
        Digest::of([text.trim_ascii()]) == Digest::of([&self.pass])
    }

    async fn handle(&self, request: Request<Body>) -> Result<Response<Body>, Rejection> {
        if request.uri().query().is_some_and(|query| self.is_pass(query.as_bytes())) {
            let cookie = format!("{}; Path=/; HttpOnly; SameSite=Lax", self.pass);
            let mut response = Response::new(Body::empty());
            *response.status_mut() = StatusCode::SEE_OTHER;
            response.headers_mut().insert(header::LOCATION, HeaderValue::from_static("/"));
            response.headers_mut().insert(header::SET_COOKIE, cookie.try_into().expect("the token is ASCII"));
            return Ok(response);
        }
        let cookies = request.headers().get_all(header::COOKIE);
        if !cookies
            .iter()
            .flat_map(|line| line.as_bytes().split(|byte| *byte == b';'))
            .any(|cookie| self.is_pass(cookie))
        {
            return Err(Rejection::new(Code::Forbidden, "open the whole address that `sagamesh dashboard` printed"));
        }
        let (mut head, body) = request.into_parts();
        head.headers.remove(header::COOKIE);
        let body = Limited::new(body, MAX_FORM)
            .collect()
            .await
            .map_err(|error| Rejection::new(Code::TooLarge, error.to_string()))?;
        let (method, path, headers) = (head.method.to_string(), head.uri.to_string(), (&head.headers).into());
        let sent =
            self.operator.send(StoredRequest { method, path, http2: false, headers, body: body.to_bytes() }).await;
        let stored = sent.map_err(|error| Rejection::in_doubt(Code::UpstreamFailed, error.to_string()))?;
        let mut response = Response::new(stored.body.into());
        *response.status_mut() = stored.status.try_into().unwrap_or(StatusCode::BAD_GATEWAY);
        *response.headers_mut() = stored.headers.to_map();
        Ok(response)
    }
}

pub async fn run(client: Client, options: Options) -> anyhow::Result<Report> {
    // A user without the right hears so now, and not from a blank page.
    let flows = format!("/v1/namespaces/{}/flows", sagamesh_server::api::escape(&client.namespace));
    client.call::<serde_json::Value>(Method::GET, &flows, String::new(), 0).await?;
    let listener = Listener::bind((Ipv4Addr::LOCALHOST, options.port).into())?;
    let address = listener.address()?;
    let pass = format!("token-{}={}", address.port(), Digest::of([sagamesh_ledger::OperatorKey::generate()]).0);
    let url = format!("http://{address}/?{pass}");
    let guard = Arc::new(Guard { operator: client, pass });
    listener.spawn(&Drain::default(), move |tcp, _| {
        let service = server::service_of(guard.clone(), async |guard: Arc<Guard>, request| {
            guard.handle(request).await.unwrap_or_else(|refusal| refusal.to_response(false))
        });
        async move { drop(server::serve(Box::new(tcp), service, &Drain::default()).await) }
    });
    println!("The dashboard is at {url} until you press Ctrl-C.");
    let _link = (!options.no_browser).then(|| open_browser(&url)).transpose()?;
    termination().await?;
    Ok(String::new().into())
}

/// By way of a file that only this user can read, since anyone can read a command's arguments.
fn open_browser(url: &str) -> io::Result<tempfile::NamedTempFile> {
    let mut link = tempfile::Builder::new().suffix(".html").tempfile()?;
    write!(link, r#"<meta http-equiv="refresh" content="0; url={url}">"#)?;
    let mut opener = tokio::process::Command::new(if cfg!(target_os = "macos") { "open" } else { "xdg-open" });
    // Where there is no desktop, the printed address has to do.
    drop(opener.arg(link.path()).stdout(Stdio::null()).stderr(Stdio::null()).spawn());
    Ok(link)
}
