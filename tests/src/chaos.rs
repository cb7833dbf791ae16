//! The processes that a soak kills.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use tokio::{process::Command, time::sleep};

use crate::{layout::Layout, process::Process};

#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct Options {
    /// Kill nothing but sidecars.
    #[arg(long)]
    pub only_sidecars: bool,
    /// Run the sidecars without their journals.
    #[arg(long)]
    pub no_journal: bool,
}

impl Options {
    pub fn layout(self, store: String) -> Layout {
        let layout = Layout::new(store);
        Layout { journals: layout.journals.filter(|_| !self.no_journal), ..layout }
    }
}

pub struct Victim {
    pub kind: &'static str,
    command: Command,
    process: Process,
    /// A journal that is lost at every other kill, as with its pod.
    frail_journal: Option<PathBuf>,
}

impl Victim {
    pub fn new(kind: &'static str, mut command: Command) -> Self {
        Self { kind, process: Process::spawn(&mut command), command, frail_journal: None }
    }

    pub fn losing(self, frail_journal: Option<PathBuf>) -> Self {
        Self { frail_journal, ..self }
    }

    pub async fn kill_and_restart(&mut self, random: &mut fastrand::Rng) {
        self.process.stop("KILL").await;
        if let Some(journal) = self.frail_journal.as_ref().filter(|journal| journal.exists() && random.bool()) {
            std::fs::remove_dir_all(journal).unwrap();
        }
        sleep(Duration::from_millis(random.u64(..300))).await;
        self.process = Process::spawn(&mut self.command);
    }
}

/// How often each kind of process was killed.
#[derive(Default)]
pub struct Kills(BTreeMap<&'static str, u32>);

impl Kills {
    pub fn count(&mut self, kind: &'static str) {
        *self.0.entry(kind).or_default() += 1;
    }
}

impl std::fmt::Display for Kills {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let kinds = Vec::from_iter(self.0.iter().map(|(kind, times)| format!("{kind} {times}")));
        write!(f, "{} kills ({})", self.0.values().sum::<u32>(), kinds.join(", "))
    }
}
