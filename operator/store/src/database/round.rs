//! The statements that go to PostgreSQL in one round trip.
//!
//! Most of what a small statement costs there is the statement and not its row. So the jobs that come to the same busy
//! statement hand in their parameters, and it is run once over arrays of them.

use std::collections::HashMap;

use futures::channel::oneshot;
use tokio_postgres::types::ToSql;

use super::{Cell, Param, Row};

#[derive(Default)]
pub struct Round {
    pub statements: Vec<Queued>,
    /// Where in `statements` each gathered one stands.
    gathered: HashMap<&'static str, usize>,
}

pub struct Queued {
    pub sql: &'static str,
    pub values: Vec<Value>,
    pub waiters: Waiters,
}

pub enum Waiters {
    One(oneshot::Sender<Outcome>),
    /// Each waits for the row whose first column is its first parameter. `returning` names that column of a write.
    Gathered {
        returning: Option<&'static str>,
        by_key: Vec<(Cell, oneshot::Sender<Option<Row>>)>,
    },
}

#[derive(Default)]
pub struct Outcome {
    pub rows: Vec<Row>,
    pub changed: u64,
}

pub enum Value {
    Int(Option<i64>),
    Text(Option<String>),
    Ints(Vec<Option<i64>>),
    Texts(Vec<Option<String>>),
}

impl From<&Param<'_>> for Value {
    fn from(param: &Param<'_>) -> Self {
        match *param {
            Param::Int(number) => Self::Int(number),
            Param::Text(text) => Self::Text(text.map(String::from)),
        }
    }
}

impl Value {
    pub fn as_sql(&self) -> &(dyn ToSql + Sync) {
        match self {
            Self::Int(number) => number,
            Self::Text(text) => text,
            Self::Ints(numbers) => numbers,
            Self::Texts(texts) => texts,
        }
    }
}

impl Round {
    pub fn add(&mut self, sql: &'static str, values: Vec<Value>) -> oneshot::Receiver<Outcome> {
        let (waiter, outcome) = oneshot::channel();
        self.statements.push(Queued { sql, values, waiters: Waiters::One(waiter) });
        outcome
    }

    /// The statement runs where it was first added.
    pub fn gather(
        &mut self,
        sql: &'static str,
        returning: Option<&'static str>,
        params: &[Param<'_>],
    ) -> oneshot::Receiver<Option<Row>> {
        let at = *self.gathered.entry(sql).or_insert_with(|| {
            let empty = |param: &Param<'_>| match param {
                Param::Int(_) => Value::Ints(Vec::new()),
                Param::Text(_) => Value::Texts(Vec::new()),
            };
            let waiters = Waiters::Gathered { returning, by_key: Vec::new() };
            self.statements.push(Queued { sql, values: params.iter().map(empty).collect(), waiters });
            self.statements.len() - 1
        });
        let Queued { values, waiters, .. } = &mut self.statements[at];
        for (array, param) in values.iter_mut().zip(params) {
            match (array, *param) {
                (Value::Ints(all), Param::Int(number)) => all.push(number),
                (Value::Texts(all), Param::Text(text)) => all.push(text.map(String::from)),
                _ => unreachable!("a parameter keeps its type"),
            }
        }
        let (waiter, row) = oneshot::channel();
        if let Waiters::Gathered { by_key, .. } = waiters {
            by_key.push((params[0].into(), waiter));
        }
        row
    }
}

impl Queued {
    /// Rewrites a gathered `INSERT ... VALUES`, or an `UPDATE` or a `SELECT` of one table, to take arrays.
    pub fn shape(&self, sql: String) -> String {
        let Waiters::Gathered { returning, .. } = self.waiters else { return sql };
        let (mut arrays, mut names) = (Vec::new(), Vec::new());
        for (number, value) in (1..).zip(&self.values) {
            arrays.push(format!("${number}::{}[]", if let Value::Ints(_) = value { "bigint" } else { "text" }));
            names.push(format!("p{number}"));
        }
        let (source, sql) =
            (format!("unnest({}) AS given({})", arrays.join(", "), names.join(", ")), sql.replace('$', "p"));
        let over_arrays = match sql.split_once("VALUES (") {
            Some((head, rest)) => format!("{head}SELECT {}", rest.replacen(')', &format!(" FROM {source}"), 1)),
            None if sql.starts_with("UPDATE") => sql.replacen("WHERE", &format!("FROM {source} WHERE"), 1),
            None => sql.replacen("FROM", &format!("FROM {source},"), 1),
        };
        over_arrays + &returning.map(|key| format!(" RETURNING {key}")).unwrap_or_default()
    }
}

impl Waiters {
    pub fn tell(self, outcome: Outcome) {
        match self {
            Self::One(waiter) => drop(waiter.send(outcome)),
            Self::Gathered { by_key, .. } => {
                let rows: HashMap<_, _> = outcome.rows.into_iter().filter_map(Row::split_key).collect();
                for (key, waiter) in by_key {
                    drop(waiter.send(rows.get(&key).cloned()));
                }
            }
        }
    }
}
