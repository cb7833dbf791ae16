//! A store of the test's own, of the kind that `STORE` names, so that one suite runs on both.

use std::path::Path;

use sagamesh_ledger::OperatorKey;
use sagamesh_wire::StoredResponse;
use tempfile::TempDir;

use crate::postgres::Postgres;

pub enum TestStore {
    Sqlite(TempDir),
    Postgres(Box<Postgres>),
}

impl TestStore {
    pub async fn new() -> Self {
        Self::of_kind(std::env::var("STORE").as_deref().unwrap_or("sqlite")).await
    }

    pub async fn of_kind(kind: &str) -> Self {
        match kind {
            "sqlite" => Self::Sqlite(tempfile::tempdir().unwrap()),
            "postgres" => Self::Postgres(Postgres::start().await.into()),
            _ => panic!("the store is sqlite or postgres, not {kind}"),
        }
    }

    pub fn location(&self) -> String {
        match self {
            Self::Sqlite(directory) => directory.path().join("store.db").display().to_string(),
            Self::Postgres(postgres) => postgres.url(),
        }
    }

    /// Runs a statement behind Sagamesh's back, and gives the first column of its rows.
    pub async fn sql(&self, sql: &str) -> Vec<String> {
        if let Self::Postgres(postgres) = self {
            return postgres.sql(sql).await.lines().map(String::from).collect();
        }
        let connection = rusqlite::Connection::open(self.location()).unwrap();
        let mut statement = connection.prepare(sql).unwrap();
        let text = |row: &rusqlite::Row| {
            row.get::<_, String>(0).or_else(|_| row.get::<_, i64>(0).map(|number| number.to_string()))
        };
        statement.query_map([], text).unwrap().map(Result::unwrap).collect()
    }

    /// Everything that it holds about runs and keys, with stored responses decrypted as `dev` would, and decoded.
    pub async fn contents(&self) -> String {
        let tables =
            "SELECT records FROM history UNION ALL SELECT summary FROM runs UNION ALL SELECT spec FROM definitions
                      UNION ALL SELECT key || state || coalesce(answer, '') FROM ledger";
        let (key, mut contents) = (OperatorKey::new(b"dev"), self.sql(tables).await.concat());
        for stored in self.sql("SELECT answer FROM ledger WHERE answer <> ''").await {
            let json = key.open_json(&stored).unwrap();
            contents += &json;
            contents += &String::from_utf8_lossy(&serde_json::from_str::<StoredResponse>(&json).unwrap().body);
        }
        contents
    }

    /// The bytes of SQLite's files, free pages and journals too. PostgreSQL keeps old rows until it vacuums, so of it, a dump.
    pub async fn bytes(&self) -> Vec<u8> {
        match self {
            Self::Sqlite(directory) => bytes_under(directory.path()),
            Self::Postgres(postgres) => postgres.run("pg_dump", &[]).await.into(),
        }
    }
}

fn bytes_under(path: &Path) -> Vec<u8> {
    if path.is_file() {
        return std::fs::read(path).unwrap();
    }
    std::fs::read_dir(path).unwrap().flat_map(|entry| bytes_under(&entry.unwrap().path())).collect()
}
