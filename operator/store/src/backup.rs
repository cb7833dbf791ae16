//! Backing up an SQLite store that is in use, and putting a backup in its place.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use rusqlite::{Connection, OpenFlags};

use crate::migrations;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Store(#[from] crate::Error),
    #[error("it is damaged: {0}")]
    Damaged(String),
}

/// A file beside the store that is deleted on drop.
struct Draft(PathBuf);

impl Draft {
    /// One that a crash has left is deleted first.
    fn beside(store: &Path, extension: &str) -> Self {
        drop(Self(store.with_added_extension(extension)));
        Self(store.with_added_extension(extension))
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        drop(fs::remove_file(&self.0));
    }
}

fn staged(store: &Path) -> PathBuf {
    store.with_added_extension("restored")
}

/// As it was at one moment.
pub fn write(store: &Path, to: &mut impl Write) -> Result<(), Error> {
    let draft = Draft::beside(store, "backup");
    Connection::open_with_flags(store, OpenFlags::SQLITE_OPEN_READ_ONLY)?
        .execute("VACUUM INTO ?1", [draft.0.to_str()])?;
    io::copy(&mut File::open(&draft.0)?, to)?;
    Ok(to.flush()?)
}

/// Checks a backup, and leaves it to take the store's place when that is next opened.
pub fn stage(store: &Path, from: &mut impl Read) -> Result<(), Error> {
    let draft = Draft::beside(store, "arriving");
    let mut file = File::create(&draft.0)?;
    io::copy(from, &mut file)?;
    file.sync_all()?;
    let backup = Connection::open(&draft.0)?;
    migrations::refuse_newer(backup.query_row(migrations::VERSION, [], |row| row.get(0))?)?;
    let verdict: String = backup.query_row("PRAGMA quick_check", [], |row| row.get(0))?;
    drop(backup);
    if verdict == "ok" { Ok(fs::rename(&draft.0, staged(store))?) } else { Err(Error::Damaged(verdict)) }
}

/// Under the store's lock. The old log goes first, since it would be applied to the backup.
pub(crate) fn take_staged(store: &Path) -> io::Result<()> {
    if staged(store).exists() {
        for suffix in ["-wal", "-shm"] {
            let mut path = store.as_os_str().to_owned();
            path.push(suffix);
            fs::remove_file(path)
                .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })?;
        }
        fs::rename(staged(store), store)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Location, Opening, Scope, Store};

    #[tokio::test]
    async fn only_a_whole_backup_takes_the_stores_place() {
        let directory = tempfile::tempdir().unwrap();
        let (path, mut backup) = (directory.path().join("store.db"), Vec::new());
        let open = async || Store::open(Location::Sqlite(path.clone()), Opening::default()).await.unwrap();
        let store = open().await;
        store.set_paused(Scope::default(), true).await.unwrap();
        write(&path, &mut backup).unwrap();
        store.set_paused(Scope::default(), false).await.unwrap();
        for bad in [&backup[..backup.len() / 2], b"", b"no database at all, but longer than a few bytes"] {
            assert!(stage(&path, &mut &*bad).is_err() && !staged(&path).exists());
        }
        stage(&path, &mut &backup[..]).unwrap();
        assert_eq!(store.read_pauses().await.unwrap().in_force().len(), 0);
        drop(store);
        assert_eq!(open().await.read_pauses().await.unwrap().in_force().len(), 1);
    }
}
