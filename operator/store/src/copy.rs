//! Copying a whole store into an unused one, of either kind.

use std::hash::{DefaultHasher, Hash, Hasher};

use crate::{
    Error, Location, Result, Store,
    database::{self, Cell, Database, Param, Row, params},
    migrations,
};

/// Rows are sent on once this much has gathered.
const CHUNK_BYTES: usize = 2 << 20;

#[derive(Debug, thiserror::Error)]
pub enum CopyError {
    #[error("the source: {0}")]
    Source(Error),
    #[error("the target: {0}")]
    Target(Error),
    #[error("the source holds no store")]
    NoSource,
    #[error("a replica is using the source; stop it first")]
    SourceInUse,
    #[error("the target has been used; copy into a new database or file")]
    TargetUsed,
    #[error("the table {0} does not read back as it was written")]
    Mismatch(String),
}

struct Table {
    name: String,
    /// Each with whether it holds integers.
    columns: Vec<(String, bool)>,
}

/// Of a table's rows, in whatever order they come.
#[derive(Default, PartialEq)]
struct Checksum {
    rows: u64,
    sum: u64,
}

impl Checksum {
    fn add(&mut self, row: &Row) {
        let mut hasher = DefaultHasher::new();
        row.cells().hash(&mut hasher);
        (self.rows, self.sum) = (self.rows + 1, self.sum.wrapping_add(hasher.finish()));
    }
}

/// Whether nothing has been stored in it but its tables.
pub async fn is_unused(database: &Database) -> Result<bool> {
    let sql = "SELECT id FROM identity WHERE EXISTS (SELECT 1 FROM runs) OR EXISTS (SELECT 1 FROM ledger)
               OR EXISTS (SELECT 1 FROM definitions) OR EXISTS (SELECT 1 FROM cursors) OR EXISTS (SELECT 1 FROM marks)";
    Ok(database.first::<i64>(sql, &[]).await?.is_none())
}

/// The copy is one transaction, and is read back and compared before it is committed. The source is left as it was,
/// even if its format is older. Returns how many rows each table has.
pub async fn copy(from: Location, to: Location) -> std::result::Result<Vec<(String, u64)>, CopyError> {
    let runtime = tokio::runtime::Handle::current();
    let copying = tokio::task::spawn_blocking(move || runtime.block_on(copy_here(from, to)));
    copying.await.map_err(|error| CopyError::Target(Error::Disconnected(error.to_string())))?
}

async fn copy_here(from: Location, to: Location) -> std::result::Result<Vec<(String, u64)>, CopyError> {
    use CopyError::{Source, Target};
    if matches!(&from, Location::Sqlite(path) if !path.exists()) {
        return Err(CopyError::NoSource);
    }
    let (_source_lock, source) = open(&from, "BEGIN {snapshot}").await.map_err(Source)?;
    let lease = Store::LEASE.as_millis() as i64;
    let alive =
        async { source.first::<i64>("SELECT id FROM replicas WHERE seen_at > {now} - $1", params![lease]).await };
    if source.drive(migrations::apply(&source)).await.map_err(Source)? == 0 {
        return Err(CopyError::NoSource);
    } else if source.drive(alive).await.map_err(Source)?.is_some() {
        return Err(CopyError::SourceInUse);
    }
    let (_target_lock, target) = open(&to, "BEGIN").await.map_err(Target)?;
    target.drive(migrations::apply(&target)).await.map_err(Target)?;
    if !target.drive(is_unused(&target)).await.map_err(Target)? {
        return Err(CopyError::TargetUsed);
    }
    let mut counts = Vec::new();
    for table in tables().await.map_err(Target)? {
        counts.push((table.name.clone(), copy_table(&table, &source, &target).await?));
    }
    // Even the copy of an empty store is in use.
    target.send("INSERT INTO marks VALUES ('copy', 0) ON CONFLICT DO NOTHING", &[]).map_err(Target)?;
    target.drive(async { target.execute("COMMIT", &[]).await }).await.map_err(Target)?;
    Ok(counts)
}

async fn open(location: &Location, begin: &'static str) -> Result<(Option<std::fs::File>, Database)> {
    let lock = if let Location::Sqlite(path) = location { Some(database::lock(path)?) } else { None };
    let database = Database::connect(location).await?;
    database.allow_long_transactions().await?;
    database.drive(async { database.execute(begin, &[]).await }).await?;
    Ok((lock, database))
}

/// As the migrations make them, so that no table or column can be forgotten here.
async fn tables() -> Result<Vec<Table>> {
    let model = Database::connect(&Location::Sqlite(":memory:".into())).await?;
    migrations::apply(&model).await?;
    let names = "SELECT name FROM sqlite_schema WHERE type = 'table'
                 AND name NOT IN ('format', 'replicas', 'sqlite_sequence') ORDER BY name";
    let mut tables = Vec::new();
    for name in model.query::<String>(names, &[]).await? {
        let columns = model.query("SELECT name, type <> 'TEXT' FROM pragma_table_info($1)", params![&name]).await?;
        tables.push(Table { name, columns });
    }
    Ok(tables)
}

async fn copy_table(table: &Table, source: &Database, target: &Database) -> std::result::Result<u64, CopyError> {
    let Table { name, columns } = table;
    let names = Vec::from_iter(columns.iter().map(|(column, _)| column.as_str())).join(", ");
    let places = Vec::from_iter((1..=columns.len()).map(|number| format!("${number}"))).join(", ");
    let select = format!("SELECT {names} FROM {name}");
    // Statements are known by their addresses, and a process copies once.
    let insert = &*format!("INSERT INTO {name} ({names}) {{given_ids}} VALUES ({places})").leak();

    target.script(&format!("DELETE FROM {name}")).await.map_err(CopyError::Target)?;
    let (mut written, mut gathered, mut failure) = (Checksum::default(), 0, None);
    let write = async |row: Row| {
        written.add(&row);
        let values = Vec::from_iter(row.cells().iter().zip(columns).map(|(cell, (_, is_int))| match cell {
            Cell::Int(number) if *is_int => Param::Int(Some(*number)),
            Cell::Text(text) if !is_int => Param::Text(Some(text)),
            _ if *is_int => Param::Int(None),
            _ => Param::Text(None),
        }));
        gathered +=
            values.iter().map(|value| if let Param::Text(Some(text)) = value { text.len() } else { 16 }).sum::<usize>();
        let mut sent = target.send_row(insert, &values);
        if sent.is_ok() && gathered > CHUNK_BYTES {
            (gathered, sent) = (0, target.flush().await);
        }
        sent.inspect_err(|error| failure = Some(error.clone()))
    };
    let scanned = source.scan(&select, write).await;
    scanned.map_err(|error| failure.map_or(CopyError::Source(error), CopyError::Target))?;

    let mut read_back = Checksum::default();
    let verify = async {
        target.flush().await?;
        if columns[0].0 == "id" {
            target.continue_ids(name).await?;
        }
        let add = async |row: Row| {
            read_back.add(&row);
            Ok(())
        };
        target.scan(&select, add).await
    };
    verify.await.map_err(CopyError::Target)?;
    if read_back == written { Ok(written.rows) } else { Err(CopyError::Mismatch(name.clone())) }
}
