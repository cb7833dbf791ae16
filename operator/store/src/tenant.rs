//! A connection to a service's own PostgreSQL, which holds its outbox or its barrier.

use rustls::pki_types::{CertificateDer, pem::PemObject};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    task::AbortHandle,
};
use tokio_postgres::{Client, config::Host, tls::MakeTlsConnect};

use crate::{Error, Url, UrlError, database::tls};

/// A database's URL. It comes from a tenant, so nothing in it may name a file or a socket of the operator's.
pub struct Source {
    pub host: String,
    pub port: u16,
    url: Url,
}

impl Source {
    pub fn parse(url: &[u8]) -> Result<Self, UrlError> {
        let url: Url = String::from_utf8_lossy(url).parse()?;
        url.config.get_user().ok_or(UrlError::Form)?;
        if url.identity.is_some() {
            return Err(UrlError::Parameter("an Outbox or a barrier cannot use sslcert and sslkey".into()));
        }
        let [Host::Tcp(host)] = url.config.get_hosts() else { return Err(UrlError::Form) };
        Ok(Self { host: host.to_ascii_lowercase(), port: *url.config.get_ports().first().unwrap_or(&5432), url })
    }
}

pub struct Connection {
    pub(crate) client: Client,
    socket: AbortHandle,
}

impl Connection {
    /// `application` is the name under which the database lists it.
    pub async fn open(
        mut source: Source,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        ca: Option<&[u8]>,
        application: &str,
    ) -> Result<Self, Error> {
        let roots = ca.map(|pem| CertificateDer::pem_slice_iter(pem).collect()).transpose();
        let roots = roots.map_err(|_| Error::Failed("caFrom is not PEM".into()))?;
        if roots.is_some() {
            source.url.expect_tls();
        }
        let mut tls =
            tls::connector(source.url.verify, roots, None).map_err(|error| Error::Failed(error.to_string()))?;
        let Ok(tls) = MakeTlsConnect::<tokio::net::TcpStream>::make_tls_connect(&mut tls, &source.host);
        let (client, socket) = source.url.config.application_name(application).connect_raw(stream, tls).await?;
        Ok(Self { client, socket: tokio::spawn(socket).abort_handle() })
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.socket.abort();
    }
}

pub(crate) fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// With its schema, if the name has one.
pub(crate) fn quoted_table(name: &str) -> String {
    Vec::from_iter(name.splitn(2, '.').map(quoted)).join(".")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_names_one_host_on_the_network() {
        let place =
            |url: &str| Source::parse(url.as_bytes()).ok().map(|source| format!("{}:{}", source.host, source.port));
        assert_eq!(place("postgres://app:secret@DB/bank?sslmode=verify-full\n").unwrap(), "db:5432");
        assert_eq!(place("postgresql://app@db:6432/bank?hostaddr=192.0.2.1").unwrap(), "db:6432");
        for url in ["postgres://app@%2Frun%2Fpostgresql/bank", "postgres://app@a,b/bank", "postgres://db/bank", "db"] {
            assert_eq!(place(url), None, "{url}");
        }
    }
}
