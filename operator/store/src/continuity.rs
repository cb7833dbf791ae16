//! Noticing that the store has gone back in time, after a restore or a failover to a standby that lagged.
//!
//! Whoever is to notice holds a [`Mark`], and the store has a row for each holder. The row is raised before the holder's
//! mark is, so a store whose row is lower, or whose id is another, has lost a commit. Each holder has a row of its own,
//! since a shared counter could be raised past a mark again before its holder had looked.
//!
//! The holders are the writers of each process, whose marks are in memory, and witnesses outside: a Kubernetes object,
//! and the broker. Counters are times in microseconds, so one pause answers for all the marks that came before it.

use std::{
    collections::HashMap,
    fmt,
    str::FromStr,
    sync::{
        Arc,
        atomic::{AtomicI64, AtomicU64, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;
use sagamesh_wire::time::{Millis, now};
use tokio::sync::watch;

use crate::{
    Error, Result, Store, copy,
    database::{Database, params},
    migrations, ownership,
    pauses::{self, Pauses},
};

const WRITER: &str = "writer ";
/// A writer's mark is forgotten after this long, and its row is deleted after twice as long.
const WRITER_REMEMBERED: Millis = 7 * 24 * 3_600_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Mark {
    store: i64,
    counter: i64,
}

impl Mark {
    fn is_recent(&self) -> bool {
        self.counter / 1000 > now() - WRITER_REMEMBERED
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.store, self.counter)
    }
}

impl FromStr for Mark {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        let (store, counter) = text.split_once('/').unwrap_or_default();
        Ok(Self { store: store.parse()?, counter: counter.parse()? })
    }
}

/// By holder.
type Marks = HashMap<String, Mark>;

/// What is seen to before the store is first used.
#[derive(Clone, Default)]
pub struct Opening {
    /// A witness's name, and the mark that it holds.
    pub witness: Option<(String, Mark)>,
    /// Begins or ends the pause that is a setting.
    pub paused: bool,
    /// An unused store is left alone, since another is about to be copied into it.
    pub awaits_copy: bool,
}

pub struct Continuity {
    opening: Mutex<Option<Opening>>,
    is_shared: bool,
    store: AtomicI64,
    writers: Mutex<Marks>,
    generation: AtomicU64,
    /// By the database's clock. Zero until a connection has been lost.
    pub reconnected_at: AtomicI64,
    pub pauses: watch::Sender<Arc<Pauses>>,
}

/// What a look at the store found.
struct Look {
    store: i64,
    rows: HashMap<String, i64>,
    pauses: Pauses,
}

impl Continuity {
    pub fn new(opening: Opening, is_shared: bool) -> Self {
        let (store, writers, generation, reconnected_at, pauses) = Default::default();
        Self { opening: Some(opening).into(), is_shared, store, writers, generation, reconnected_at, pauses }
    }

    pub fn new_writer() -> String {
        format!("{WRITER}{}", fastrand::u64(..))
    }

    /// Connections of an earlier generation are not used again, nor is anything that they have cached.
    pub fn generation(&self) -> u64 {
        self.generation.load(Relaxed)
    }

    pub fn end_generation(&self, generation: u64) {
        self.generation.fetch_max(generation + 1, Relaxed);
    }

    pub fn next_mark(&self, holder: &str) -> Mark {
        let last = self.writers.lock().get(holder).map_or(0, |mark| mark.counter);
        let counter = (now() * 1000).max(last.max(self.went_back_at()) + 1);
        Mark { store: self.store.load(Relaxed), counter }
    }

    pub fn store_mark(database: &Database, holder: &String, mark: &Mark) -> Result<()> {
        let sql = "INSERT INTO marks VALUES ($1, $2) ON CONFLICT (holder) DO UPDATE SET counter = excluded.counter
                   WHERE marks.counter < excluded.counter";
        database.send(sql, params![holder, mark.counter])
    }

    /// For each batch, before it raises its mark. A proxy can change the server, and a person restore a dump, under a
    /// connection that stays open. The failure ends that connection, and the next one pauses the runs.
    pub fn check_writer(&self, database: &Database, holder: &String) -> impl Future<Output = Result<()>> + use<> {
        let stored = database.first::<i64>("SELECT counter FROM marks WHERE holder = $1", params![holder]);
        let held = self.writers.lock().get(holder).filter(|mark| mark.is_recent()).map(|mark| mark.counter);
        let held = held.filter(|&counter| counter > self.went_back_at());
        async move { if stored.await? < held { Err(Error::Disconnected("it has lost a commit".into())) } else { Ok(()) } }
    }

    pub fn committed(&self, holder: &str, mark: Mark) {
        self.writers.lock().insert(holder.into(), mark);
    }

    /// Taken before the store is read, so that every mark in it has been committed by then.
    fn remembered(&self) -> Marks {
        let mut marks = self.writers.lock().clone();
        marks.retain(|_, mark| self.is_shared && mark.is_recent());
        marks
    }

    /// Comes before any job on a new connection.
    pub async fn greet(&self, database: &Database) -> Result<()> {
        let (opening, mut marks) = (self.opening.lock().clone(), self.remembered());
        marks.extend(opening.as_ref().and_then(|opening| opening.witness.clone()));
        let known = self.pauses.borrow().clone();
        let work = async {
            migrations::apply(database).await?;
            if opening.as_ref().is_some_and(|opening| opening.awaits_copy) && copy::is_unused(database).await? {
                return Err(Error::AwaitsCopy);
            }
            let mut look = look(database, &marks, &known).await?;
            if let Some(opening) = &opening {
                pauses::apply_setting(database, &mut look.pauses, opening.paused).await?;
            }
            Ok((look, database.first("SELECT {now}", &[]).await?.unwrap_or(0)))
        };
        let (look, time) = database.transact("BEGIN", work).await?;
        if self.generation() > 0 {
            self.reconnected_at.store(time, Relaxed);
        }
        *self.opening.lock() = None;
        self.store.store(look.store, Relaxed);
        if opening.is_none() {
            self.distrust_connections(&look.pauses);
        }
        self.pauses.send_replace(look.pauses.into());
        Ok(())
    }

    pub fn went_back_at(&self) -> i64 {
        self.pauses.borrow().went_back_at()
    }

    /// Whichever replica has noticed it, a store that has gone back may lack what this one's connections have cached.
    fn distrust_connections(&self, pauses: &Pauses) {
        if self.is_shared && pauses.went_back_at() > self.went_back_at() {
            self.end_generation(self.generation());
        }
    }

    pub fn learn(&self, pauses: Pauses) {
        self.distrust_connections(&pauses);
        self.pauses.send_if_modified(|known| {
            let is_newer = pauses.revision() > known.revision();
            if is_newer {
                *known = pauses.into();
            }
            is_newer
        });
    }
}

/// Pauses the runs if the store has lost one of these marks. `known` are the pauses that it had when last seen.
async fn look(database: &Database, marks: &Marks, known: &Pauses) -> Result<Look> {
    let identity = database.first("SELECT id FROM identity", &[]);
    let rows = database.query::<(String, i64)>("SELECT holder, counter FROM marks", &[]);
    let mut pauses = pauses::read(database).await?;
    let (store, rows) = (identity.await?.unwrap_or(0), HashMap::from_iter(rows.await?));
    let is_lost = |(holder, mark): &(&String, &Mark)| {
        mark.store != store || rows.get(*holder).is_none_or(|&counter| counter < mark.counter)
    };
    let latest_lost = marks.iter().filter(is_lost).map(|(_, mark)| mark.counter).max().unwrap_or(0);
    if latest_lost > pauses.went_back_at() {
        // Another connection may be doing the same.
        database.exclude_other_replicas();
        pauses = pauses::read(database).await?;
    }
    if latest_lost > pauses.went_back_at() {
        pauses::add_lost(database, &mut pauses, known).await?;
        let is_another = marks.values().any(|mark| mark.store != store && mark.counter == latest_lost);
        pauses::add_went_back(database, &mut pauses, latest_lost, is_another).await?;
        ownership::interrupt_all(database)?;
        tracing::error!("the store has gone back, or is another one; see `sagamesh explain SagameshStoreWentBack`");
    }
    Ok(Look { store, rows, pauses })
}

impl Store {
    /// Checks a shared store against the marks in memory, and learns of the other replicas' marks and pauses.
    pub(crate) async fn look_around(&self) -> Result<()> {
        let Look { store, rows, .. } = self.compare(self.continuity.remembered()).await?;
        let mut writers = self.continuity.writers.lock();
        for (holder, counter) in rows.into_iter().filter(|(holder, _)| holder.starts_with(WRITER)) {
            if writers.get(&holder).is_none_or(|known| known.counter < counter) {
                writers.insert(holder, Mark { store, counter });
            }
        }
        Ok(())
    }

    async fn compare(&self, marks: Marks) -> Result<Look> {
        let known = self.continuity.pauses.borrow().clone();
        let mut look = self.heart.run(async move |database| look(database, &marks, &known).await).await?;
        self.continuity.learn(std::mem::take(&mut look.pauses));
        Ok(look)
    }

    /// Checks the store against the mark that a witness holds.
    pub async fn check_against(&self, witness: &str, held: Mark) -> Result<()> {
        self.compare(Marks::from([(witness.to_owned(), held)])).await.map(drop)
    }

    /// Does the same, and returns the mark that the witness is to hold next.
    pub async fn show_to_witness(&self, witness: &str, held: Option<Mark>) -> Result<Mark> {
        let holder = witness.to_owned();
        let look = self.compare(Marks::from_iter(held.map(|mark| (holder.clone(), mark)))).await?;
        let mut mark = self.continuity.next_mark(witness);
        mark.counter = mark.counter.max(look.rows.get(witness).map_or(0, |counter| counter + 1));
        let store =
            async move |database: &Database| Continuity::store_mark(database, &holder, &mark).map(|()| mark.clone());
        self.heart.run(store).await
    }

    /// Changes whenever a run, a key or a pause has been written.
    pub fn progress(&self) -> i64 {
        self.continuity.writers.lock().values().fold(0, |sum, mark| sum.wrapping_add(mark.counter))
    }

    pub async fn expire_marks(&self, now: Millis) -> Result<()> {
        let (sql, before) =
            ("DELETE FROM marks WHERE holder LIKE 'writer %' AND counter < $1", (now - 2 * WRITER_REMEMBERED) * 1000);
        self.writer.run(async move |database| database.send(sql, params![before])).await
    }
}
