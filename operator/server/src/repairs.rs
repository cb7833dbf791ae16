//! What the API and the pages can do to a run, and to many at once.

use std::{collections::BTreeMap, sync::Arc};

use sagamesh_crds::saga::Plan;
use sagamesh_engine::Error;
use sagamesh_saga::{Command, Instruction, RunView};
use sagamesh_store::{Filter, RunName};
use serde::{Deserialize, Serialize};

use crate::Server;

pub const MAX_NOTE: usize = 2000;
const AT_ONCE: usize = 200;

#[derive(Clone)]
pub enum Change {
    Command(Command),
    /// A retry under the Saga as it is now.
    Move {
        note: String,
        in_bulk: bool,
    },
    Erase {
        note: String,
    },
}

/// A run that was listed as stuck is left alone if it has moved on since.
pub struct Selected {
    name: RunName,
    situation: Option<String>,
}

/// What was done to one page of the runs that match.
#[derive(Default, Serialize, Deserialize)]
pub struct Repaired {
    pub done: Vec<String>,
    /// The reason, by id.
    pub refused: BTreeMap<String, String>,
    #[serde(rename = "continue")]
    pub next: Option<String>,
}

impl Change {
    pub fn retry(note: String, in_bulk: bool, uses_current_definition: bool) -> Self {
        if uses_current_definition {
            Self::Move { note, in_bulk }
        } else {
            Self::Command(Command::Retry { note, in_bulk })
        }
    }
}

impl Repaired {
    /// Takes in the next page.
    pub fn add(&mut self, page: Self) {
        self.done.extend(page.done);
        self.refused.extend(page.refused);
        self.next = page.next;
    }
}

impl Server {
    fn current_definition(&self, run: &RunName) -> Result<Arc<Plan>, Error> {
        let missing = || Error::Conflict(format!("there is no Saga {} now, so it has no current definition", run.saga));
        self.topology().catalog.plan(&run.namespace, &run.saga).ok_or_else(missing)
    }

    /// With a `situation`, only if the run is still in it.
    pub(crate) async fn change(
        &self,
        run: &RunName,
        change: Change,
        by: &str,
        situation: Option<String>,
    ) -> Result<RunView, Error> {
        let (command, definition) = match change {
            Change::Erase { note } => return Box::pin(self.runs.erase(run, by, &note)).await,
            Change::Command(command) => (command, None),
            Change::Move { note, in_bulk } => (Command::Retry { note, in_bulk }, Some(self.current_definition(run)?)),
        };
        self.runs.command(run, Instruction { command, by: Some(by.into()), situation, definition }).await
    }

    /// One page of a saga's runs, and where the next begins.
    pub(crate) async fn select(&self, filter: Filter) -> Result<(Vec<Selected>, Option<String>), Error> {
        let namespace = filter.namespace.clone();
        let page = self.listings.list(filter).await?;
        let selected = |run: RunView| Selected {
            situation: run.stuck.is_some().then(|| run.situation()),
            name: RunName { namespace: namespace.clone(), saga: run.saga, name: run.id },
        };
        Ok((page.items.into_iter().map(selected).collect(), page.next))
    }

    pub(crate) async fn change_all(&self, runs: &[Selected], change: &Change, by: &str) -> Repaired {
        let change_one =
            async |run: &Selected| self.change(&run.name, change.clone(), by, run.situation.clone()).await.map(drop);
        let mut repaired = Repaired::default();
        for runs in runs.chunks(AT_ONCE) {
            let results = futures::future::join_all(Vec::from_iter(runs.iter().map(change_one))).await;
            for (id, result) in runs.iter().map(|run| run.name.name.clone()).zip(results) {
                match result {
                    Ok(()) => repaired.done.push(id),
                    Err(Error::NotFound) => {}
                    Err(refusal) => drop(repaired.refused.insert(id, refusal.to_string())),
                }
            }
        }
        repaired
    }
}
