//! Finding and counting runs.
//!
//! One index sorts runs into groups by all that a listing can ask about, and by id within each. Groups are few, however
//! many runs there are, so a listing hops from group to group and merges the newest runs of those that match.

use serde::{Deserialize, Serialize};

use crate::{
    Result, RunId, Store,
    database::{Database, FromRow, Param, Row, from_row, params},
    definitions, labels,
    packing::Unpacked,
};

#[derive(Clone, Default)]
pub struct Filter {
    pub namespace: String,
    pub saga: Option<String>,
    pub phase: Option<String>,
    pub step: Option<String>,
    pub stuck: Option<bool>,
    pub unconfirmed: Option<bool>,
    /// Each name with its value.
    pub labels: Vec<(String, String)>,
    /// What they are stuck for.
    pub cause: Option<String>,
    /// Of the saga, from 1.
    pub revision: Option<usize>,
    /// Only runs that started before the one in this row.
    pub before: Option<i64>,
    pub limit: usize,
}

pub struct Listed {
    pub id: RunId,
    pub namespace: String,
    /// Its digest.
    pub definition: String,
    pub summary: String,
}

/// The runs of one saga that are stuck for one cause.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StuckGroup {
    pub namespace: String,
    pub saga: String,
    pub cause: String,
    pub count: i64,
    /// Changes when a run joins or leaves it.
    #[serde(skip)]
    pub checksum: i64,
}

from_row!(StuckGroup { namespace, saga, cause, count, checksum });

/// The runs of one saga that stand alike.
#[derive(Clone, Debug, Default)]
pub struct Group {
    pub namespace: String,
    pub saga: String,
    pub phase: String,
    pub stuck: bool,
    pub unconfirmed: bool,
    steps: String,
}

from_row!(Group { namespace, saga, phase, stuck, unconfirmed, steps });

impl FromRow for Listed {
    fn take(row: &mut Row) -> Option<Self> {
        FromRow::take(row).map(|(id, (namespace, definition, Unpacked(summary)))| Self {
            id,
            namespace,
            definition,
            summary,
        })
    }
}

impl Group {
    pub fn steps(&self) -> impl Iterator<Item = &str> {
        self.steps.split_whitespace()
    }

    fn key(&self) -> [Param<'_>; 6] {
        *params![&self.namespace, &self.saga, &self.phase, self.stuck, self.unconfirmed, &self.steps]
    }
}

impl Filter {
    /// Whether it leaves out any of a saga's runs.
    pub fn is_narrowed(&self) -> bool {
        let texts = [&self.phase, &self.step, &self.cause];
        texts.iter().any(|text| text.is_some())
            || self.stuck.or(self.unconfirmed).is_some()
            || self.revision.is_some()
            || !self.labels.is_empty()
    }

    fn spans(&self, group: &Group) -> bool {
        group.namespace == self.namespace && self.saga.as_ref().is_none_or(|saga| *saga == group.saga)
    }

    pub(crate) fn admits(&self, group: &Group) -> bool {
        self.phase.as_ref().is_none_or(|phase| *phase == group.phase)
            && self.step.as_ref().is_none_or(|wanted| group.steps().any(|step| step == wanted))
            && (self.cause.is_none() || group.stuck)
            && self.stuck.is_none_or(|stuck| stuck == group.stuck)
            && self.unconfirmed.is_none_or(|unconfirmed| unconfirmed == group.unconfirmed)
    }
}

macro_rules! of_group {
    ($before:literal, $after:literal) => {
        concat!(
            $before,
            " FROM runs WHERE namespace = $1 AND saga = $2 AND phase = $3 AND stuck = $4 AND unconfirmed = $5
              AND steps = $6 ",
            $after
        )
    };
}

/// From `first` on, for as long as they are wanted.
async fn groups(database: &Database, mut first: Group, wanted: impl Fn(&Group) -> bool) -> Result<Vec<Group>> {
    let sql = "SELECT namespace, saga, phase, stuck, unconfirmed, steps FROM runs
               WHERE (namespace, saga, phase, stuck, unconfirmed, steps) >= ($1, $2, $3, $4, $5, $6)
               ORDER BY namespace, saga, phase, stuck, unconfirmed, steps LIMIT 1";
    let mut found = Vec::new();
    while let Some(group) = database.first(sql, &first.key()).await?.filter(&wanted) {
        // Asked for a greater group with `>`, SQLite would walk through all of this one.
        first = Group { steps: format!("{}\x01", group.steps), ..group.clone() };
        found.push(group);
    }
    Ok(found)
}

/// Of the runs before a row.
pub async fn newest_in(database: &Database, groups: &[Group], before: i64) -> Result<Option<i64>> {
    let sql = of_group!("SELECT id", "AND id < $7 ORDER BY id DESC LIMIT 1");
    let ask = |group: &Group| database.first::<i64>(sql, &[&group.key()[..], params![before]].concat());
    let mut newest = None;
    for row in Vec::from_iter(groups.iter().map(ask)) {
        newest = newest.max(row.await?);
    }
    Ok(newest)
}

pub async fn read(database: &Database, rows: impl Iterator<Item = i64>) -> Result<Vec<Listed>> {
    let sql = "SELECT id, id, uid, namespace, definition, summary FROM runs WHERE id = $1";
    let mut listed = Vec::new();
    for run in Vec::from_iter(rows.map(|row| database.keyed_first::<Listed>(sql, params![row]))) {
        listed.extend(run.await?);
    }
    Ok(listed)
}

async fn list(database: &Database, filter: &Filter) -> Result<Vec<Listed>> {
    const NEWEST: &str = of_group!(
        "SELECT id",
        "AND id < $7 AND id > $8 AND ($10 = '' OR cause = $10) AND ($11 = '' OR definition = $11) ORDER BY id DESC LIMIT $9"
    );
    let (namespace, saga) = (filter.namespace.clone(), filter.saga.clone().unwrap_or_default());
    let mut definition = None;
    if let Some(revision) = filter.revision {
        definition =
            definitions::revisions(database, &namespace, &saga).await?.into_iter().nth(revision.wrapping_sub(1));
        if definition.is_none() {
            return Ok(Vec::new());
        }
    }
    let mut admitted =
        groups(database, Group { namespace, saga, ..Group::default() }, |group| filter.spans(group)).await?;
    admitted.retain(|group| filter.admits(group));
    let (mut ids, before) = (Vec::new(), filter.before.unwrap_or(i64::MAX));
    let (cause, digest) = (filter.cause.clone().unwrap_or_default(), definition.clone().unwrap_or_default());
    // The index of labels is by saga, and the other by group.
    for groups in admitted.chunk_by(|one, other| !filter.labels.is_empty() && one.saga == other.saga) {
        if filter.labels.is_empty() {
            let oldest = ids.get(filter.limit.saturating_sub(1)).copied().unwrap_or(0);
            let values = [&groups[0].key()[..], params![before, oldest, filter.limit as i64, &cause, &digest]].concat();
            ids.extend(database.query::<i64>(NEWEST, &values).await?);
        } else {
            ids.extend(labels::list(database, filter, groups, definition.as_ref()).await?);
        }
        ids.sort_unstable_by(|one, other| other.cmp(one));
        ids.truncate(filter.limit);
    }
    read(database, ids.into_iter()).await
}

impl Store {
    /// Newest first.
    pub async fn list(&self, filter: Filter) -> Result<Vec<Listed>> {
        self.snapshot_reader.run(async move |database| list(database, &filter).await).await
    }

    /// Those that have runs, each with its namespace.
    pub async fn sagas(&self) -> Result<Vec<(String, String)>> {
        let groups = self.run_counts(|_| false).await?.into_iter();
        let mut sagas = Vec::from_iter(groups.map(|(group, _)| (group.namespace, group.saga)));
        sagas.dedup();
        Ok(sagas)
    }

    /// The largest first.
    pub async fn stuck_groups(&self) -> Result<Vec<StuckGroup>> {
        let sql = "SELECT namespace, saga, cause, count(*), CAST(sum(id) AS BIGINT) FROM runs WHERE cause IS NOT NULL
                   GROUP BY namespace, saga, cause ORDER BY count(*) DESC, namespace, saga, cause";
        self.snapshot_reader.run(async move |database| database.query(sql, &[]).await).await
    }

    /// How many of a saga's runs are in this phase, and not stuck; and the least of their uids.
    pub async fn unstuck(&self, namespace: &str, saga: &str, phase: &str) -> Result<(i64, Option<String>)> {
        let sql = "SELECT count(*), min(uid) FROM runs WHERE namespace = $1 AND saga = $2 AND phase = $3 AND stuck = 0";
        let [namespace, saga, phase] = [namespace, saga, phase].map(String::from);
        let row = self.reader.run(async move |database| database.first(sql, params![&namespace, &saga, &phase]).await);
        Ok(row.await?.unwrap_or_default())
    }

    /// The digests of the definitions that the runs of some groups have.
    pub async fn definitions_in_use(&self, is_wanted: fn(&Group) -> bool) -> Result<Vec<(Group, String)>> {
        let work = async move |database: &Database| {
            let mut found = Vec::new();
            for group in groups(database, Group::default(), |_| true).await?.into_iter().filter(is_wanted) {
                let rows = database.query(of_group!("SELECT DISTINCT definition", ""), &group.key()).await?;
                found.extend(rows.into_iter().map(|digest| (group.clone(), digest)));
            }
            Ok(found)
        };
        self.snapshot_reader.run(work).await
    }

    /// Every group. Counting takes time for each run, so only some are counted.
    pub async fn run_counts(&self, is_counted: fn(&Group) -> bool) -> Result<Vec<(Group, Option<i64>)>> {
        let work = async move |database: &Database| {
            let ask = |group: Group| {
                (is_counted(&group).then(|| database.first(of_group!("SELECT count(*)", ""), &group.key())), group)
            };
            let mut run_counts = Vec::new();
            for (count, group) in
                Vec::from_iter(groups(database, Group::default(), |_| true).await?.into_iter().map(ask))
            {
                run_counts.push((group, if let Some(count) = count { count.await? } else { None }));
            }
            Ok(run_counts)
        };
        self.snapshot_reader.run(work).await
    }
}
