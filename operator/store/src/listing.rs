//! Finding and counting runs.
//!
//! One index sorts runs into groups by all that a listing can ask about, and by id within each. Groups are few, however
//! many runs there are, so a listing hops from group to group and merges the newest runs of those that match.

use crate::{
    Result, RunId, Store,
    database::{Database, FromRow, Param, Row, from_row, params},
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
    /// Only runs that started before the one in this row.
    pub before: Option<i64>,
    pub limit: usize,
}

pub struct Listed {
    pub id: RunId,
    pub summary: String,
}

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
        FromRow::take(row).map(|(id, Unpacked(summary))| Self { id, summary })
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
    fn spans(&self, group: &Group) -> bool {
        group.namespace == self.namespace && self.saga.as_ref().is_none_or(|saga| *saga == group.saga)
    }

    fn admits(&self, group: &Group) -> bool {
        self.phase.as_ref().is_none_or(|phase| *phase == group.phase)
            && self.step.as_ref().is_none_or(|wanted| group.steps().any(|step| step == wanted))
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

async fn list(database: &Database, filter: &Filter) -> Result<Vec<Listed>> {
    let (namespace, saga) = (filter.namespace.clone(), filter.saga.clone().unwrap_or_default());
    let spanned = groups(database, Group { namespace, saga, ..Group::default() }, |group| filter.spans(group)).await?;
    let (mut ids, before) = (Vec::new(), filter.before.unwrap_or(i64::MAX));
    for group in spanned.iter().filter(|group| filter.admits(group)) {
        let sql = of_group!("SELECT id", "AND id < $7 AND id > $8 ORDER BY id DESC LIMIT $9");
        let oldest = ids.get(filter.limit.saturating_sub(1)).copied().unwrap_or(0);
        let values = [&group.key()[..], params![before, oldest, filter.limit as i64]].concat();
        ids.extend(database.query::<i64>(sql, &values).await?);
        ids.sort_unstable_by(|one, other| other.cmp(one));
        ids.truncate(filter.limit);
    }
    let sql = "SELECT id, id, uid, summary FROM runs WHERE id = $1";
    let mut listed = Vec::new();
    for run in Vec::from_iter(ids.into_iter().map(|id: i64| database.keyed_first::<Listed>(sql, params![id]))) {
        listed.extend(run.await?);
    }
    Ok(listed)
}

impl Store {
    /// Newest first.
    pub async fn list(&self, filter: Filter) -> Result<Vec<Listed>> {
        self.snapshot_reader.run(async move |database| list(database, &filter).await).await
    }

    /// The runs of any saga whose ids start with this text. In each saga, an exact match comes first.
    pub async fn search(&self, prefix: String, limit: usize) -> Result<Vec<(String, Listed)>> {
        let sql = "SELECT id, uid, summary FROM runs WHERE namespace = $1 AND saga = $2 AND name >= $3 AND name <= $4
                   ORDER BY name LIMIT $5";
        let work = async move |database: &Database| {
            let mut sagas = groups(database, Group::default(), |_| true).await?;
            sagas.dedup_by(|one, other| (&one.namespace, &one.saga) == (&other.namespace, &other.saga));
            let (mut found, last) = (Vec::new(), format!("{prefix}{}", char::MAX));
            for Group { namespace, saga, .. } in sagas {
                for run in database.query(sql, params![&namespace, &saga, &prefix, &last, limit as i64]).await? {
                    found.push((namespace.clone(), run));
                }
            }
            Ok(found)
        };
        self.snapshot_reader.run(work).await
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
