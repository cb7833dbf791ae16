//! Sending PostgreSQL one statement for many rows.
//!
//! Most of what a small statement costs there is the statement and not its row. So the jobs of a batch that come to the
//! same statement in the same turn hand in their parameters, and it is run once over arrays of them.

use std::{cell::RefCell, collections::HashMap, rc::Rc};

use tokio::sync::OnceCell;

use super::{Cell, Param, Row};
use crate::Result;

/// The values of one parameter.
pub enum Column {
    Ints(Vec<Option<i64>>),
    Texts(Vec<Option<String>>),
}

#[derive(Default)]
pub struct Gatherer(RefCell<HashMap<&'static str, Rc<Round>>>);

#[derive(Default)]
struct Round {
    columns: RefCell<Vec<Column>>,
    /// By their first column.
    rows: OnceCell<Result<RefCell<HashMap<Cell, Row>>>>,
}

impl Gatherer {
    /// Gives the rest of the row whose first column is the first parameter.
    pub async fn join(
        &self,
        sql: &'static str,
        params: &[Param<'_>],
        run: impl AsyncFnOnce(Vec<Column>) -> Result<Vec<Row>>,
    ) -> Result<Option<Row>> {
        let round = self.0.borrow_mut().entry(sql).or_default().clone();
        round.add(params);
        tokio::task::yield_now().await;
        let running = round.rows.get_or_init(async || {
            self.0.borrow_mut().remove(sql);
            Ok(RefCell::new(run(round.columns.take()).await?.into_iter().filter_map(Row::split_key).collect()))
        });
        let rows = running.await.as_ref().map_err(Clone::clone)?;
        Ok(rows.borrow_mut().remove(&params[0].into()))
    }
}

impl Round {
    fn add(&self, params: &[Param<'_>]) {
        let mut columns = self.columns.borrow_mut();
        for (at, param) in params.iter().enumerate() {
            match (columns.get_mut(at), *param) {
                (Some(Column::Ints(all)), Param::Int(value)) => all.push(value),
                (Some(Column::Texts(all)), Param::Text(value)) => all.push(value.map(String::from)),
                (_, Param::Int(value)) => columns.push(Column::Ints(vec![value])),
                (_, Param::Text(value)) => columns.push(Column::Texts(vec![value.map(String::from)])),
            }
        }
    }
}

/// Rewrites an `INSERT ... VALUES`, or an `UPDATE` or a `SELECT` of one table, to take arrays.
pub fn over_arrays(sql: &str, columns: &[Column]) -> String {
    let (mut arrays, mut names) = (Vec::new(), Vec::new());
    for (number, column) in (1..).zip(columns) {
        arrays.push(format!("${number}::{}[]", if let Column::Ints(_) = column { "bigint" } else { "text" }));
        names.push(format!("p{number}"));
    }
    let (source, sql) =
        (format!("unnest({}) AS given({})", arrays.join(", "), names.join(", ")), sql.replace('$', "p"));
    match sql.split_once("VALUES (") {
        Some((head, rest)) => format!("{head}SELECT {}", rest.replacen(')', &format!(" FROM {source}"), 1)),
        None if sql.starts_with("UPDATE") => sql.replacen("WHERE", &format!("FROM {source} WHERE"), 1),
        None => sql.replacen("FROM", &format!("FROM {source},"), 1),
    }
}
