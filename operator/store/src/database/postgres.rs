//! A connection to PostgreSQL.

use std::{
    cell::{self, RefCell},
    collections::HashMap,
    error::Error as _,
    path::Path,
    pin::pin,
    time::Duration,
};

use futures::{TryStreamExt, channel::oneshot, future::try_join_all, stream::FuturesOrdered};
use rustls::pki_types::pem::{self, PemObject};
use tokio::task::AbortHandle;
use tokio_postgres::{
    Client, Statement,
    config::TargetSessionAttrs,
    error::{Severity, SqlState},
    types::Type,
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{
    Cell, DIALECTS, Param, Row,
    round::{Outcome, Queued, Round, Value},
    tls,
    url::Url,
};
use crate::{Error, Result};

/// A frozen replica must not hold its locks, and no server setting may make a commit less than durable. Each
/// statement is planned once, and for its index: a plan made while a table was small would go on scanning it.
const SESSION: &str = "SET idle_in_transaction_session_timeout = '5s'; SET lock_timeout = '10s'; SET jit = off;
    SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off; SET enable_bitmapscan = off;
    SET enable_hashjoin = off; SET enable_mergejoin = off;
    SET default_transaction_isolation = 'read committed';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";
/// A connection on which no statement has ended for this long is taken for dead.
const TIMEOUT: Duration = Duration::from_secs(15);
/// A migration may have to rewrite a large table.
const SCRIPT_TIMEOUT: Duration = Duration::from_mins(10);

impl From<oneshot::Canceled> for Error {
    fn from(_: oneshot::Canceled) -> Self {
        Self::Failed("a statement before this one failed".into())
    }
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        match (error.as_db_error(), error.source()) {
            // A server that has become a standby is left, in search of the new writer. Neither is any one job's fault.
            (Some(refusal), _)
                if [SqlState::READ_ONLY_SQL_TRANSACTION, SqlState::LOCK_NOT_AVAILABLE].contains(refusal.code()) =>
            {
                Self::Disconnected(refusal.message().into())
            }
            (Some(refusal), _) if refusal.parsed_severity() == Some(Severity::Error) => {
                Self::Failed(refusal.message().into())
            }
            (_, Some(cause)) => Self::Disconnected(match tls::remedy(cause) {
                Some(remedy) => format!("{error}: {cause}; {remedy}"),
                None => format!("{error}: {cause}"),
            }),
            (_, None) => Self::Disconnected(error.to_string()),
        }
    }
}

pub struct Connection {
    client: Client,
    socket: AbortHandle,
    statements: RefCell<HashMap<&'static str, Statement>>,
    round: RefCell<Round>,
    round_trips: cell::Cell<u64>,
}

fn translate(sql: &str) -> String {
    DIALECTS.iter().fold(sql.into(), |sql, (word, _, spelling)| sql.replace(word, spelling))
}

async fn within<T>(
    limit: Duration,
    work: impl Future<Output = std::result::Result<T, tokio_postgres::Error>>,
) -> Result<T> {
    Ok(tokio::time::timeout(limit, work)
        .await
        .map_err(|_| Error::Disconnected("the database does not answer".into()))??)
}

fn to_row(row: &tokio_postgres::Row) -> Row {
    let cell = |column: usize| match *row.columns()[column].type_() {
        Type::INT8 => row.try_get(column).map_or(Cell::Other, |number: Option<_>| number.map_or(Cell::Null, Cell::Int)),
        _ => row.try_get(column).map_or(Cell::Other, |text: Option<_>| text.map_or(Cell::Null, Cell::Text)),
    };
    (0..row.len()).map(cell).collect()
}

impl Connection {
    /// To the first of the URL's hosts that takes writes.
    pub async fn open(url: &Url) -> Result<Self> {
        let mut config = url.config.clone();
        config.application_name("sagamesh").connect_timeout(Duration::from_secs(5));
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        let (client, socket) = within(TIMEOUT, config.connect(connector(url)?)).await?;
        let (socket, (statements, round, round_trips)) = (tokio::spawn(socket).abort_handle(), Default::default());
        let connection = Self { client, socket, statements, round, round_trips };
        within(TIMEOUT, connection.client.batch_execute(SESSION)).await?;
        Ok(connection)
    }

    pub fn is_closed(&self) -> bool {
        self.client.is_closed()
    }

    pub fn round_trips(&self) -> u64 {
        self.round_trips.get()
    }

    pub fn queue(&self, sql: &'static str, params: &[Param<'_>]) -> oneshot::Receiver<Outcome> {
        self.round.borrow_mut().add(sql, params.iter().map(Value::from).collect())
    }

    pub fn gather(
        &self,
        sql: &'static str,
        returning: Option<&'static str>,
        params: &[Param<'_>],
    ) -> oneshot::Receiver<Option<Row>> {
        self.round.borrow_mut().gather(sql, returning, params)
    }

    pub fn exclude_all(&self) {
        drop(self.queue("SELECT pg_advisory_xact_lock(hashtext('sagamesh ' || current_schema()))", &[]));
    }

    /// Every replica takes the keys in the same order.
    pub fn exclude(&self, keys: &[&String]) {
        drop(self.queue("SELECT pg_advisory_xact_lock_shared(hashtext('sagamesh ' || current_schema()))", &[]));
        let sql = "SELECT pg_advisory_xact_lock(hashtext('sagamesh ' || current_schema()), hash)
                   FROM (SELECT DISTINCT hashtext(key) AS hash FROM unnest($1::text[]) AS key ORDER BY 1) AS sorted";
        let keys = Value::Texts(keys.iter().map(|&key| Some(key.clone())).collect());
        drop(self.round.borrow_mut().add(sql, vec![keys]));
    }

    /// Forgets what is queued.
    pub fn discard(&self) {
        self.round.take();
    }

    /// Sends what is queued, in order and without waiting in between, and hands out the results.
    pub async fn flush(&self) -> Result<()> {
        let queued = self.round.take().statements;
        if queued.is_empty() {
            // The work is waiting for a script, which needs the socket's task.
            tokio::time::sleep(Duration::from_millis(1)).await;
            return Ok(());
        }
        self.prepare(&queued).await?;
        self.round_trips.set(self.round_trips.get() + 1);
        let mut running = FuturesOrdered::from_iter(queued.into_iter().map(|Queued { sql, values, waiters }| {
            let statement = self.statements.borrow()[sql].clone();
            async move {
                let mut stream = pin!(self.client.query_raw(&statement, values.iter().map(Value::as_sql)).await?);
                drop(values);
                let mut rows = Vec::new();
                while let Some(row) = stream.try_next().await? {
                    rows.push(to_row(&row));
                }
                Ok((waiters, Outcome { rows, changed: stream.rows_affected().unwrap_or(0) }))
            }
        }));
        while let Some((waiters, outcome)) = within(TIMEOUT, running.try_next()).await? {
            waiters.tell(outcome);
        }
        Ok(())
    }

    async fn prepare(&self, queued: &[Queued]) -> Result<()> {
        let is_new = |statement: &&Queued| !self.statements.borrow().contains_key(statement.sql);
        let new: HashMap<_, _> = queued.iter().filter(is_new).map(|statement| (statement.sql, statement)).collect();
        let prepare = async |(sql, statement): (&'static str, &Queued)| {
            Ok((sql, self.client.prepare(&statement.shape(translate(sql))).await?))
        };
        let prepared = within(TIMEOUT, try_join_all(new.into_iter().map(prepare))).await?;
        self.statements.borrow_mut().extend(prepared);
        Ok(())
    }

    pub async fn script(&self, sql: &str) -> Result<()> {
        within(SCRIPT_TIMEOUT, self.client.batch_execute(&translate(sql))).await
    }

    pub async fn scan(&self, sql: &str, mut each: impl AsyncFnMut(Row) -> Result<()>) -> Result<()> {
        let mut rows = pin!(within(SCRIPT_TIMEOUT, self.client.query_raw(sql, None::<i64>)).await?);
        while let Some(row) = within(SCRIPT_TIMEOUT, rows.try_next()).await? {
            each(to_row(&row)).await?;
        }
        Ok(())
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.socket.abort();
    }
}

/// The files are read for each connection, since they are renewed in place.
fn connector(url: &Url) -> Result<MakeRustlsConnect> {
    let roots = url.roots.as_ref().map(|path| read_pem("sslrootcert", path)).transpose()?;
    let identity = match &url.identity {
        Some((certificate, key)) => Some((read_pem("sslcert", certificate)?, read_pem("sslkey", key)?.remove(0))),
        None => None,
    };
    tls::connector(url.verify, roots, identity)
        .map_err(|error| Error::Failed(format!("cannot use sslcert and sslkey: {error}")))
}

/// One item at least.
fn read_pem<T: PemObject>(parameter: &str, path: &Path) -> Result<Vec<T>> {
    T::pem_file_iter(path)
        .and_then(Iterator::collect)
        .and_then(|items: Vec<T>| if items.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(items) })
        .map_err(|error| Error::Failed(format!("cannot read {parameter} {}: {error}", path.display())))
}
