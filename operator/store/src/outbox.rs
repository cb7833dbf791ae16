//! An outbox table, in a user's own PostgreSQL.
//!
//! Rows are taken because they are unsent, and never because they lie past a cursor. A transaction that commits late
//! with a low number is therefore found like any other.

mod shape;

use std::{pin::pin, time::Duration};

use futures::TryStreamExt;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use sagamesh_crds::events::Columns;
use shape::{Shape, Statements};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    task::AbortHandle,
};
use tokio_postgres::{Client, Statement, config::Host, tls::MakeTlsConnect, types::ToSql};

use crate::{Url, UrlError, database::tls};

/// A relay that has frozen must give the table up. Before version 14, only a closed connection does that.
const SESSION: &str = "SET statement_timeout = '20s'; SET default_transaction_isolation = 'read committed';
    SELECT set_config(name, '30s', false) FROM pg_settings WHERE name = 'idle_session_timeout'";
const BATCH_BYTES: usize = 8 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Database(String),
    #[error("there is no table {0}")]
    NoTable(String),
    #[error("{0}")]
    Column(String),
    #[error("another relay is working on this table")]
    Taken,
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Database(crate::Error::from(error).to_string())
    }
}

/// A database's URL. It comes from a tenant, so nothing in it may name a file or a socket of the operator's.
pub struct Source {
    pub host: String,
    pub port: u16,
    url: Url,
}

impl Source {
    pub fn parse(url: &[u8]) -> Result<Self, UrlError> {
        let mut url: Url = String::from_utf8_lossy(url).parse()?;
        url.config.application_name("sagamesh-relay").get_user().ok_or(UrlError::Form)?;
        if url.identity.is_some() {
            return Err(UrlError::Parameter("an Outbox cannot use sslcert and sslkey".into()));
        }
        let [Host::Tcp(host)] = url.config.get_hosts() else { return Err(UrlError::Form) };
        Ok(Self { host: host.to_ascii_lowercase(), port: *url.config.get_ports().first().unwrap_or(&5432), url })
    }
}

/// Each field is cut off just past the limit, so that it is known to be too large.
pub struct Row {
    pub id: String,
    pub kind: String,
    pub key: Option<String>,
    pub data: Option<String>,
}

/// What is to be left where it is.
#[derive(Default)]
pub struct Held {
    pub keys: Vec<String>,
    pub ids: Vec<String>,
}

struct Socket(AbortHandle);

impl Drop for Socket {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// No other relay can open the table while this lives.
pub struct Table {
    /// Otherwise the data is text, which may or may not be JSON.
    pub holds_json: bool,
    client: Client,
    statements: Statements<Statement>,
    _socket: Socket,
}

impl Table {
    pub async fn open(
        mut source: Source,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        ca: Option<&[u8]>,
        name: &str,
        columns: &Columns,
    ) -> Result<Self, Error> {
        let roots = ca.map(|pem| CertificateDer::pem_slice_iter(pem).collect()).transpose();
        let roots = roots.map_err(|_| Error::Database("caFrom is not PEM".into()))?;
        if roots.is_some() {
            source.url.expect_tls();
        }
        let mut tls =
            tls::connector(source.url.verify, roots, None).map_err(|error| Error::Database(error.to_string()))?;
        let Ok(tls) = MakeTlsConnect::<tokio::net::TcpStream>::make_tls_connect(&mut tls, &source.host);
        let (client, socket) = source.url.config.connect_raw(stream, tls).await?;
        let _socket = Socket(tokio::spawn(socket).abort_handle());
        client.batch_execute(SESSION).await?;

        let shape = Shape::read(&client, name, columns).await?;
        let lock = "SELECT pg_try_advisory_lock(hashtext('sagamesh outbox'), $1::oid::int)";
        if !client.query_one(lock, &[&shape.oid]).await?.try_get::<_, bool>(0)? {
            return Err(Error::Taken);
        }
        let sql = shape.statements();
        let (unsent, mark_sent, backlog, clean) = futures::try_join!(
            client.prepare(&sql.unsent),
            client.prepare(&sql.mark_sent),
            client.prepare(&sql.backlog),
            client.prepare(&sql.clean)
        )?;
        let statements = Statements { unsent, mark_sent, backlog, clean };
        Ok(Self { holds_json: shape.holds_json, client, statements, _socket })
    }

    /// In order, and whether there may be more.
    pub async fn unsent(&self, limit: usize, max_data: usize, held: &Held) -> Result<(Vec<Row>, bool), Error> {
        let params: [&(dyn ToSql + Sync); 4] = [&held.keys, &held.ids, &(limit as i64), &(max_data as i32 + 1)];
        let mut found = pin!(self.client.query_raw(&self.statements.unsent, params).await?);
        let (mut rows, mut bytes) = (Vec::new(), 0);
        while bytes < BATCH_BYTES
            && let Some(row) = found.try_next().await?
        {
            bytes += row.raw_size_bytes();
            rows.push(Row { id: row.try_get(0)?, kind: row.try_get(1)?, key: row.try_get(2)?, data: row.try_get(3)? });
        }
        let is_full = rows.len() == limit || bytes >= BATCH_BYTES;
        Ok((rows, is_full))
    }

    pub async fn mark_sent(&self, ids: &[String]) -> Result<(), Error> {
        match self.client.execute(&self.statements.mark_sent, &[&ids]).await? {
            // The same rows would be published again and again.
            0 => Err(Error::Database("no row could be marked as sent; does a row security policy forbid it?".into())),
            _ => Ok(()),
        }
    }

    pub async fn backlog(&self) -> Result<i64, Error> {
        Ok(self.client.query_one(&self.statements.backlog, &[]).await?.try_get(0)?)
    }

    /// Deletes some of the rows that were sent longer ago than this.
    pub async fn clean(&self, retention: Duration, limit: usize) -> Result<(), Error> {
        self.client.execute(&self.statements.clean, &[&retention.as_secs_f64(), &(limit as i64)]).await?;
        Ok(())
    }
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
