//! Pauses, as a log of switches. A run that sleeps through a pause reads afterwards how long it was.

use std::{fmt, ops::Range, sync::Arc};

use sagamesh_wire::time::{Millis, now};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::{
    Result, Store,
    database::{Database, FromRow, Row, from_row, params},
    worker::{Lane, Needs, Queues},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    Person,
    /// The chart's `paused`, or `dev --paused`.
    Setting,
    WentBack,
}

impl Cause {
    pub const ALL: [Self; 3] = [Self::Person, Self::Setting, Self::WentBack];

    /// As it is stored.
    pub fn name(self) -> &'static str {
        match self {
            Self::Person => "person",
            Self::Setting => "setting",
            Self::WentBack => "went-back",
        }
    }

    /// Completes "paused".
    pub fn explain(self) -> &'static str {
        match self {
            Self::Person => "by `sagamesh pause`",
            Self::Setting => "by the setting `paused`",
            Self::WentBack => "because the store has gone back",
        }
    }
}

impl FromRow for Cause {
    fn take(row: &mut Row) -> Option<Self> {
        let name = String::take(row)?;
        Self::ALL.into_iter().find(|cause| cause.name() == name)
    }
}

/// Everything, one namespace, or one saga of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Scope {
    pub namespace: Option<String>,
    pub saga: Option<String>,
}

from_row!(Scope { namespace, saga });

impl Scope {
    pub fn covers(&self, other: &Self) -> bool {
        (self.namespace.is_none() || self.namespace == other.namespace)
            && (self.saga.is_none() || self.saga == other.saga)
    }

    fn has(&self, namespace: &str, saga: &str) -> bool {
        self.namespace.as_ref().is_none_or(|own| own == namespace) && self.saga.as_ref().is_none_or(|own| own == saga)
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.namespace, &self.saga) {
            (Some(namespace), Some(saga)) => write!(f, "{namespace}/{saga}"),
            (Some(namespace), None) => write!(f, "the namespace {namespace}"),
            (None, _) => f.write_str("everything"),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Switch {
    /// When it was made, in microseconds, and above all before it.
    pub revision: i64,
    /// Or else it resumes. A person's resume ends every pause in its scope, and the setting's only its own.
    pub pauses: bool,
    pub cause: Cause,
    pub scope: Scope,
    /// The runs that start after this row are not paused.
    pub last_run: Option<i64>,
    /// From when it counts.
    pub at: Millis,
}

from_row!(Switch { revision, pauses, cause, scope, last_run, at });

impl Switch {
    fn ends(&self, pause: &Self) -> bool {
        !self.pauses && (self.cause == Cause::Person || self.cause == pause.cause)
    }
}

/// Oldest first.
#[derive(Default)]
pub struct Pauses(pub Vec<Switch>);

/// How the pauses bear on one run.
#[derive(Default)]
pub struct RunPauses {
    /// The gravest that is in force.
    pub now: Option<Cause>,
    /// When it has been paused before, each with the revision that ended it.
    pub past: Vec<(i64, Range<Millis>)>,
}

/// A pause that has not ended everywhere.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pause {
    pub cause: Cause,
    #[serde(flatten)]
    pub scope: Scope,
    pub since: jiff::Timestamp,
    /// Its parts that have been resumed.
    pub except: Vec<Scope>,
    /// Whether the runs that started after it go on.
    #[serde(default)]
    pub spares_new_runs: bool,
}

impl fmt::Display for Pause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let older = if self.spares_new_runs { "the readers of events and the older runs of " } else { "" };
        write!(f, "a pause of {older}{}", self.scope)?;
        self.except.iter().try_for_each(|part| write!(f, ", but not of {part}"))?;
        write!(f, ", {}", self.cause.explain())
    }
}

impl Pauses {
    /// The row that a reader of events counts as, which is before every run's.
    pub const READER: i64 = 0;

    pub fn revision(&self) -> i64 {
        self.0.last().map_or(0, |switch| switch.revision)
    }

    /// The revision at which the store was last seen to have gone back.
    pub fn went_back_at(&self) -> i64 {
        self.0.iter().rfind(|switch| switch.cause == Cause::WentBack).map_or(0, |switch| switch.revision)
    }

    pub fn of_run(&self, namespace: &str, saga: &str, row: i64) -> RunPauses {
        let applies =
            |switch: &&Switch| switch.scope.has(namespace, saga) && switch.last_run.is_none_or(|last| row <= last);
        let (mut open, mut past, mut since) = (Vec::<&Switch>::new(), Vec::new(), None::<Millis>);
        for switch in self.0.iter().filter(applies) {
            open.retain(|pause| !switch.ends(pause));
            if switch.pauses {
                open.push(switch);
                since = Some(since.map_or(switch.at, |earlier| earlier.min(switch.at)));
            }
            past.extend(since.take_if(|_| open.is_empty()).map(|since| (switch.revision, since..switch.at)));
        }
        RunPauses { now: open.iter().map(|pause| pause.cause).max(), past }
    }

    /// What stops the readers of this saga's events.
    pub fn of_reader(&self, namespace: &str, saga: &str) -> Option<Cause> {
        self.of_run(namespace, saga, Self::READER).now
    }

    pub fn in_force(&self) -> Vec<Pause> {
        let mut open = Vec::<(&Switch, Vec<Scope>)>::new();
        for switch in &self.0 {
            open.retain(|(pause, _)| !(switch.ends(pause) && switch.scope.covers(&pause.scope)));
            for (_, except) in open.iter_mut().filter(|(pause, _)| pause.scope.covers(&switch.scope)) {
                except.retain(|part| !switch.scope.covers(part) || switch.pauses);
                except.extend((!switch.pauses && switch.cause == Cause::Person).then(|| switch.scope.clone()));
            }
            if switch.pauses {
                open.retain(|(pause, _)| (pause.cause, &pause.scope) != (switch.cause, &switch.scope));
                open.push((switch, Vec::new()));
            }
        }
        let pause = |(switch, except): (&Switch, _)| Pause {
            cause: switch.cause,
            scope: switch.scope.clone(),
            since: jiff::Timestamp::from_second(switch.revision / 1_000_000).unwrap_or_default(),
            except,
            spares_new_runs: switch.last_run.is_some(),
        };
        open.into_iter().map(pause).collect()
    }
}

pub async fn read(database: &Database) -> Result<Pauses> {
    let sql = "SELECT revision, pauses, cause, namespace, saga, last_run, at FROM pauses ORDER BY revision";
    database.query(sql, &[]).await.map(Pauses)
}

/// Other replicas must be excluded.
fn add(database: &Database, log: &mut Pauses, mut switch: Switch) -> Result<()> {
    switch.revision = switch.revision.max(now() * 1000).max(log.revision() + 1);
    let Switch { revision, pauses, cause, scope, last_run, at } = &switch;
    let (cause, namespace, saga) = (cause.name().to_owned(), scope.namespace.as_ref(), scope.saga.as_ref());
    let values = params![*revision, *pauses, &cause, namespace, saga, *last_run, *at];
    database.send("INSERT INTO pauses VALUES ($1, $2, $3, $4, $5, $6, $7)", values)?;
    log.0.push(switch);
    Ok(())
}

/// A pause that no person asked for. It counts from the last moment that the store knows of, so that the age of a
/// backup counts against no timeout.
async fn own(database: &Database, cause: Cause) -> Result<Switch> {
    let at = database.first("SELECT seen_at FROM identity", &[]).await?.unwrap_or(0);
    Ok(Switch { at, ..switch(true, cause, Scope::default()) })
}

/// Another store altogether knows no earlier run, so in it any new run may be a repeat, and none is spared.
pub async fn add_went_back(database: &Database, log: &mut Pauses, least_revision: i64, is_another: bool) -> Result<()> {
    let last_run = database.first("SELECT coalesce(max(id), 0) FROM runs", &[]).await?.filter(|_| !is_another);
    add(database, log, Switch { revision: least_revision, last_run, ..own(database, Cause::WentBack).await? })
}

pub async fn apply_setting(database: &Database, log: &mut Pauses, paused: bool) -> Result<()> {
    let current = log.in_force().into_iter().find(|pause| pause.cause == Cause::Setting);
    match (current, paused) {
        (Some(whole), true) if whole.except.is_empty() => Ok(()),
        (_, true) => add(database, log, own(database, Cause::Setting).await?),
        (Some(_), false) => add(database, log, switch(false, Cause::Setting, Scope::default())),
        (None, false) => Ok(()),
    }
}

/// Makes again the pauses that a store has lost by going back. Someone may have paused for the very work that caused that.
pub async fn add_lost(database: &Database, log: &mut Pauses, known: &Pauses) -> Result<()> {
    let (at, kept) = (database.first("SELECT seen_at FROM identity", &[]).await?.unwrap_or(0), log.in_force());
    for Pause { cause, scope, .. } in known.in_force().into_iter().filter(|pause| pause.cause != Cause::WentBack) {
        if !kept.iter().any(|pause| pause.cause == cause && pause.scope == scope && pause.except.is_empty()) {
            add(database, log, Switch { at, revision: known.revision() + 1, ..switch(true, cause, scope) })?;
        }
    }
    Ok(())
}

fn switch(pauses: bool, cause: Cause, scope: Scope) -> Switch {
    Switch { revision: 0, pauses, cause, scope, last_run: None, at: now() }
}

impl Store {
    /// This replica knows of its own switches at once, and of another's within a second.
    pub fn watch_pauses(&self) -> watch::Receiver<Arc<Pauses>> {
        self.continuity.pauses.subscribe()
    }

    /// A person's pause or resume.
    pub async fn set_paused(&self, scope: Scope, paused: bool) -> Result<()> {
        let work = async move |database: &Database| {
            let mut log = read(database).await?;
            add(database, &mut log, switch(paused, Cause::Person, scope.clone())).map(|()| log)
        };
        let needs = Needs { queues: Some(Queues::All), ..Lane::Pauses.into() };
        self.continuity.learn(self.writer.run_with(needs, work).await?);
        Ok(())
    }

    /// As they are in the store now.
    pub async fn read_pauses(&self) -> Result<Arc<Pauses>> {
        self.continuity.learn(self.reader.run(read).await?);
        Ok(self.continuity.pauses.borrow().clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn log(switches: &[(bool, Cause, Option<&str>, Option<i64>)]) -> Pauses {
        let at_each_tenth = (1..).zip(switches).map(|(number, &(pauses, cause, saga, last_run))| {
            let scope = Scope { namespace: saga.map(|_| "shop".into()), saga: saga.map(String::from) };
            Switch { revision: number, pauses, cause, scope, last_run, at: number * 10 }
        });
        Pauses(at_each_tenth.collect())
    }

    #[test]
    fn ending_the_setting_leaves_the_pause_of_a_store_that_went_back() {
        let log = log(&[
            (true, Cause::WentBack, None, Some(7)),
            (true, Cause::Setting, None, None),
            (false, Cause::Setting, None, None),
        ]);
        let (old, new) = (log.of_run("shop", "a", 7), log.of_run("shop", "a", 8));
        assert_eq!((old.now, old.past, new.now, new.past), (Some(Cause::WentBack), vec![], None, vec![(3, 20..30)]));
        assert_eq!(log.in_force().len(), 1);
    }

    #[test]
    fn one_saga_is_resumed_while_the_rest_stay_paused() {
        let log = log(&[
            (true, Cause::Person, None, None),
            (true, Cause::Person, Some("a"), None),
            (false, Cause::Person, Some("a"), None),
        ]);
        assert_eq!((log.of_reader("shop", "a"), log.of_reader("shop", "b")), (None, Some(Cause::Person)));
        assert_eq!(log.of_run("shop", "a", 1).past, [(3, 10..30)]);
        let [Pause { except, .. }] = &log.in_force()[..] else { panic!("only the first is in force") };
        assert_eq!(except[0].to_string(), "shop/a");
    }
}
