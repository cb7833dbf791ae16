//! How much room an SQLite file has left.
//!
//! The end of the volume is a reserve. New runs and keys stop where it begins, and runs in flight may use half of it. The
//! other half is for the write-ahead log, without which not even a deletion could be written.

const MAX_RESERVE: u64 = 256 << 20;
/// By one transaction of expiry, with the largest runs.
const MOST_FREED_AT_ONCE: u64 = 4 << 30;

/// In bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Disk {
    pub used: u64,
    /// What new runs and keys may still take.
    pub room: u64,
}

/// In bytes.
pub struct Volume {
    pub size: u64,
    pub free: u64,
    /// The file as it is on the volume.
    pub file: u64,
    /// The file as it will be once the log is written back.
    pub pages: u64,
    pub free_pages: u64,
}

impl Volume {
    pub fn reserve(&self) -> u64 {
        (self.size / 8).min(MAX_RESERVE)
    }

    fn unpromised(&self) -> u64 {
        self.free.saturating_sub(self.pages.saturating_sub(self.file))
    }

    pub fn disk(&self) -> Disk {
        let room = (self.unpromised() + self.free_pages).saturating_sub(self.reserve());
        Disk { used: self.pages - self.free_pages, room }
    }

    /// That takes as much room in the log as was freed, and expiry must work on a disk that is full.
    pub fn can_overwrite_freed_pages(&self) -> bool {
        self.unpromised() > self.disk().used.min(MOST_FREED_AT_ONCE) + self.reserve()
    }

    pub fn largest_file(&self) -> u64 {
        self.pages + self.unpromised().saturating_sub(self.reserve() / 2)
    }
}
