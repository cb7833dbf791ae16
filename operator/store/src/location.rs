//! Where a store is.

use std::{fmt, path::PathBuf, str::FromStr};

use crate::{Url, UrlError};

#[derive(Clone)]
pub enum Location {
    Sqlite(PathBuf),
    Postgres(Box<Url>),
}

impl FromStr for Location {
    type Err = UrlError;

    /// Other kinds of connection string must not pass for a file, whose name is shown. A `./` makes any name a file's.
    fn from_str(text: &str) -> Result<Self, UrlError> {
        let start = text.split('/').next().unwrap_or_default();
        if start.contains([':', '=']) || text.trim().is_empty() {
            return Ok(Self::Postgres(Box::new(text.parse()?)));
        }
        Ok(Self::Sqlite(text.into()))
    }
}

/// Never shows the URL, which may hold a password.
impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite(path) => write!(f, "SQLite at {}", path.display()),
            Self::Postgres(_) => f.write_str("PostgreSQL"),
        }
    }
}
