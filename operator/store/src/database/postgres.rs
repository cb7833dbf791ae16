//! A connection to PostgreSQL.

use std::{
    cell::RefCell, collections::HashMap, convert::identity, error::Error as _, path::Path, rc::Rc, time::Duration,
};

use rustls::pki_types::pem::{self, PemObject};
use tokio::{sync::OnceCell, task::AbortHandle};
use tokio_postgres::{
    Client, Statement,
    error::Severity,
    types::{IsNull, ToSql, Type, to_sql_checked},
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{
    Cell, DIALECTS, Param, Row,
    gather::{Column, Gatherer, over_arrays},
    tls,
    url::Url,
};
use crate::{Error, Result};

/// A frozen replica must not hold its locks, and no server setting may make a commit less than durable. Each
/// statement is planned once, and for its index: a plan made while a table was small would go on scanning it.
const SESSION: &str = "SET idle_in_transaction_session_timeout = '5s'; SET jit = off;
    SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off; SET enable_bitmapscan = off;
    SET enable_hashjoin = off; SET enable_mergejoin = off;
    SET default_transaction_isolation = 'read committed';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        match (error.as_db_error(), error.source()) {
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
    statements: RefCell<HashMap<&'static str, Rc<OnceCell<Statement>>>>,
    gatherer: Gatherer,
}

fn translate(sql: &str) -> String {
    DIALECTS.iter().fold(sql.into(), |sql, (word, _, spelling)| sql.replace(word, spelling))
}

impl Connection {
    pub async fn open(url: &Url) -> Result<Self> {
        let mut config = url.config.clone();
        config.application_name("sagamesh").connect_timeout(Duration::from_secs(5));
        let (client, socket) = config.connect(connector(url)?).await?;
        let (socket, (statements, gatherer)) = (tokio::spawn(socket).abort_handle(), Default::default());
        let connection = Self { client, socket, statements, gatherer };
        connection.script(SESSION).await?;
        Ok(connection)
    }

    pub fn is_closed(&self) -> bool {
        self.client.is_closed()
    }

    async fn prepare(&self, sql: &'static str, rewrite: impl FnOnce(String) -> String) -> Result<Statement> {
        let cell = self.statements.borrow_mut().entry(sql).or_default().clone();
        Ok(cell.get_or_try_init(async || self.client.prepare(&rewrite(translate(sql))).await).await?.clone())
    }

    pub async fn query(&self, sql: &'static str, params: &[Param<'_>]) -> Result<Vec<Row>> {
        let params: Vec<_> = params.iter().map(|param| param as &(dyn ToSql + Sync)).collect();
        self.rows(&self.prepare(sql, identity).await?, &params).await
    }

    pub async fn gathered(&self, sql: &'static str, key: Option<&str>, params: &[Param<'_>]) -> Result<Option<Row>> {
        let run = async |columns: Vec<Column>| {
            let returning = key.map(|key| format!(" RETURNING {key}")).unwrap_or_default();
            let statement = self.prepare(sql, |sql| over_arrays(&sql, &columns) + &returning).await?;
            let arrays = columns.iter().map(|column| match column {
                Column::Ints(array) => array as &(dyn ToSql + Sync),
                Column::Texts(array) => array,
            });
            self.rows(&statement, &Vec::from_iter(arrays)).await
        };
        self.gatherer.join(sql, params, run).await
    }

    async fn rows(&self, statement: &Statement, params: &[&(dyn ToSql + Sync)]) -> Result<Vec<Row>> {
        let rows = self.client.query(statement, params).await?;
        let cell = |row: &tokio_postgres::Row, column: usize| match *row.columns()[column].type_() {
            Type::INT8 => {
                row.try_get(column).map_or(Cell::Other, |number: Option<_>| number.map_or(Cell::Null, Cell::Int))
            }
            _ => row.try_get(column).map_or(Cell::Other, |text: Option<_>| text.map_or(Cell::Null, Cell::Text)),
        };
        Ok(rows.iter().map(|row| (0..row.len()).map(|at| cell(row, at)).collect()).collect())
    }

    pub async fn execute(&self, sql: &'static str, params: &[Param<'_>]) -> Result<u64> {
        Ok(self.client.execute_raw(&self.prepare(sql, identity).await?, params).await?)
    }

    pub async fn script(&self, sql: &str) -> Result<()> {
        Ok(self.client.batch_execute(&translate(sql)).await?)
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

impl ToSql for Param<'_> {
    fn to_sql(
        &self,
        kind: &Type,
        out: &mut bytes::BytesMut,
    ) -> std::result::Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        match self {
            Self::Int(number) => number.to_sql_checked(kind, out),
            Self::Text(text) => text.to_sql_checked(kind, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}
