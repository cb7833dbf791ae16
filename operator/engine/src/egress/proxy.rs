//! Reaching an outside host through an HTTP proxy.

use std::{io, str::FromStr};

use base64::prelude::*;
use http::{Request, Uri, header};
use hyper_util::rt::TokioIo;
use sagamesh_crds::template::Origin;
use sagamesh_net::{body::Body, dial};
use tokio::net::TcpStream;

#[derive(Clone)]
pub struct Proxy {
    address: String,
    authorization: Option<String>,
}

impl FromStr for Proxy {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let uri = text.trim().parse::<Uri>().ok().filter(|uri| uri.scheme_str() == Some("http"));
        let authority =
            uri.as_ref().and_then(Uri::authority).ok_or("write http://HOST:PORT, or http://USER:PASSWORD@HOST:PORT")?;
        let user = authority
            .as_str()
            .rsplit_once('@')
            .map(|(user, _)| Vec::from_iter(percent_encoding::percent_decode_str(user)));
        Ok(Self {
            address: format!("{}:{}", authority.host(), authority.port_u16().unwrap_or(80)),
            authorization: user.map(|user| format!("Basic {}", BASE64_STANDARD.encode(user))),
        })
    }
}

impl Proxy {
    /// Nothing of a call is sent before the tunnel stands, so a proxy's refusal leaves no doubt about it.
    pub(super) async fn tunnel(&self, origin: &Origin) -> io::Result<TcpStream> {
        let opening = async {
            let target = format!("{}:{}", origin.host, origin.port);
            let mut request = Request::connect(&target).header(header::HOST, &target);
            if let Some(authorization) = &self.authorization {
                request = request.header(header::PROXY_AUTHORIZATION, authorization);
            }
            let tcp = TokioIo::new(dial::tcp(&self.address).await?);
            let (mut sender, connection) = hyper::client::conn::http1::handshake(tcp).await?;
            tokio::spawn(connection.with_upgrades());
            let response = sender.send_request(request.body(Body::empty())?).await?;
            if !response.status().is_success() {
                return Err(format!("it answered {}", response.status()).into());
            }
            let tunnel = hyper::upgrade::on(response).await?.downcast::<TokioIo<TcpStream>>();
            Ok(tunnel.map_err(|_| "its connection is of another kind")?.io.into_inner())
        };
        let named = |error: Box<dyn std::error::Error + Send + Sync>| {
            io::Error::other(format!("the proxy {}: {error}", self.address))
        };
        opening.await.map_err(named)
    }
}
