//! What a sidecar knows of its open claims, in files that outlive its process.
//!
//! Each claim has a page, which is one file of JSON lines. It is wiped once the ledger knows all that it says, and is then
//! used for another. Nothing is synced, so a page is sure to be whole only until the machine goes down.

use std::{
    borrow::Cow,
    fs::{self, DirBuilder, File},
    io::{self, Read},
    os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use sagamesh_wire::{ClaimId, Ending, EntryId, OperatorRequest};
use serde::{Deserialize, Serialize};

/// A claim beyond these has no page.
const MAX_PAGES: usize = 1024;
/// For the responses on all pages together. One that does not fit is not noted.
const MAX_BYTES: usize = 8 << 20;
/// A page up to this size is wiped with zeros, which costs far less than to free its memory and take it again.
const SMALL_PAGE: usize = 4096;
const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

/// A page has these in this order. Sidecars of different versions may follow each other on one journal.
#[derive(Serialize, Deserialize)]
pub enum Note<'a> {
    /// The claim is about to be asked for. `boot` tells this start of the machine from any other.
    Asking {
        entry: Cow<'a, EntryId>,
        claim: ClaimId,
        ttl: Duration,
        boot: Option<Cow<'a, str>>,
    },
    /// The first byte is about to go to the service.
    Leaving,
    Ended(Cow<'a, Ending>),
}

impl Note<'_> {
    pub fn to_line(&self) -> Vec<u8> {
        let mut line = Vec::with_capacity(512);
        serde_json::to_writer(&mut line, self).expect("our own types are valid JSON");
        line.push(b'\n');
        line
    }
}

/// The record that the ledger is owed for a page that an earlier process left.
pub fn recover(page: &[u8], this_boot: Option<&str>) -> Option<OperatorRequest> {
    let mut lines = page.split(|&byte| byte == 0).next()?.split_inclusive(|&byte| byte == b'\n');
    let Note::Asking { entry, claim, ttl, boot } = serde_json::from_slice(lines.next()?).ok()? else { return None };
    let is_whole = this_boot.is_some() && boot.as_deref() == this_boot;
    let ending = match lines.next_back().map(serde_json::from_slice) {
        Some(Ok(Note::Ended(ending))) => ending.into_owned(),
        None if is_whole => Ending::Released,
        _ => Ending::Overran,
    };
    Some(OperatorRequest::Record { entry: entry.into_owned(), claim, ending, ttl })
}

pub struct Journal {
    directory: PathBuf,
    boot: Option<String>,
    shelf: Mutex<Shelf>,
    /// A second process would take this one's open claims for abandoned.
    _lock: File,
}

#[derive(Default)]
struct Shelf {
    empty: Vec<File>,
    /// How many files there are.
    pages: usize,
    bytes: usize,
}

/// Dropping it leaves its file as it is, for the next process.
#[derive(Default)]
pub struct Page(Option<OpenPage>);

/// The records that an earlier process still owed the ledger, each with its page.
pub type Owed = Vec<(OperatorRequest, Page)>;

struct OpenPage {
    journal: Arc<Journal>,
    file: File,
    /// How far it may have been written.
    length: usize,
    /// Of its response.
    bytes: usize,
}

impl Journal {
    pub fn open(directory: &Path) -> io::Result<(Arc<Self>, Owed)> {
        DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
        let _lock = File::open(directory)?;
        _lock.try_lock()?;
        let boot = fs::read_to_string(BOOT_ID).ok().map(|id| id.trim().to_owned());
        let journal = Arc::new(Self { directory: directory.into(), boot, shelf: Mutex::default(), _lock });
        let mut owed = Vec::new();
        while journal.path(journal.shelf.lock().pages).exists() {
            let (mut file, mut text) = (journal.add_file(&mut journal.shelf.lock())?, Vec::new());
            file.read_to_end(&mut text)?;
            let page = Page(Some(OpenPage { journal: journal.clone(), file, length: text.len(), bytes: 0 }));
            match recover(&text, journal.boot.as_deref()) {
                Some(record) => owed.push((record, page)),
                None => page.clear(),
            }
        }
        Ok((journal, owed))
    }

    fn path(&self, number: usize) -> PathBuf {
        self.directory.join(number.to_string())
    }

    fn add_file(&self, shelf: &mut Shelf) -> io::Result<File> {
        let file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(self.path(shelf.pages))?;
        shelf.pages += 1;
        Ok(file)
    }

    /// A claim that cannot be noted goes on without a page, since a missing one proves nothing.
    pub fn note_asking(self: &Arc<Self>, entry: &EntryId, claim: ClaimId, ttl: Duration) -> Page {
        let file = {
            let mut shelf = self.shelf.lock();
            shelf.empty.pop().or_else(|| (shelf.pages < MAX_PAGES).then(|| self.add_file(&mut shelf).ok())?)
        };
        let mut page = Page(file.map(|file| OpenPage { journal: self.clone(), file, length: 0, bytes: 0 }));
        let boot = self.boot.as_deref().map(Cow::Borrowed);
        if page.write(&Note::Asking { entry: Cow::Borrowed(entry), claim, ttl, boot }).is_err() {
            std::mem::take(&mut page).clear();
        }
        page
    }
}

impl Page {
    fn write(&mut self, note: &Note<'_>) -> io::Result<()> {
        let Some(page) = &mut self.0 else { return Ok(()) };
        let (line, end) = (note.to_line(), page.length);
        page.length += line.len();
        page.file.write_all_at(&line, end as u64)
    }

    /// Fails only if the page still says that nothing has left, and then nothing may.
    pub fn note_leaving(&mut self) -> io::Result<()> {
        self.write(&Note::Leaving).or_else(|_| self.0.take().map_or(Ok(()), OpenPage::clear))
    }

    pub fn note_ending(&mut self, ending: &Ending) {
        let Some(page) = &mut self.0 else { return };
        let mut shelf = page.journal.shelf.lock();
        if shelf.bytes + ending.bytes() <= MAX_BYTES {
            (shelf.bytes, page.bytes) = (shelf.bytes + ending.bytes(), ending.bytes());
            drop(shelf);
            // A line that is missing or torn leaves the delivery in doubt.
            drop(self.write(&Note::Ended(Cow::Borrowed(ending))));
        }
    }

    /// The ledger knows all that it says. Should the page stay, its record is only sent again.
    pub fn clear(self) {
        drop(self.0.map(OpenPage::clear));
    }
}

impl OpenPage {
    fn clear(self) -> io::Result<()> {
        if self.length > SMALL_PAGE || self.file.write_all_at(&[0; SMALL_PAGE][..self.length], 0).is_err() {
            self.file.set_len(0)?;
        }
        let mut shelf = self.journal.shelf.lock();
        shelf.bytes -= self.bytes;
        shelf.empty.push(self.file);
        Ok(())
    }
}

#[cfg(test)]
mod tests;
