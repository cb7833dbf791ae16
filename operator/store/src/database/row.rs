//! Reading a row as Rust values. A column of another type than was asked for is an error.

use super::Param;
use crate::{Error, Result};

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Cell {
    Null,
    Int(i64),
    Text(String),
    /// Of a type that the store never writes.
    Other,
}

impl From<Param<'_>> for Cell {
    fn from(param: Param<'_>) -> Self {
        match param {
            Param::Int(number) => number.map_or(Self::Null, Self::Int),
            Param::Text(text) => text.map_or(Self::Null, |text| Self::Text(text.into())),
        }
    }
}

/// The cells that have not been read yet.
#[derive(Clone)]
pub struct Row(std::vec::IntoIter<Cell>);

impl FromIterator<Cell> for Row {
    fn from_iter<I: IntoIterator<Item = Cell>>(cells: I) -> Self {
        Self(Vec::from_iter(cells).into_iter())
    }
}

impl Row {
    pub fn cells(&self) -> &[Cell] {
        self.0.as_slice()
    }

    /// The first cell, and the rest.
    pub fn split_key(mut self) -> Option<(Cell, Self)> {
        Some((self.0.next()?, self))
    }

    pub fn read<T: FromRow>(mut self, sql: &str) -> Result<T> {
        let columns = self.0.len();
        T::take(&mut self).ok_or_else(|| {
            let (column, sql) = (columns - self.0.len(), Vec::from_iter(sql.split_whitespace()).join(" "));
            Error::Failed(format!("the store is damaged: column {column} has the wrong type in: {sql}"))
        })
    }
}

/// A value that takes up one or more cells, from left to right.
pub trait FromRow: Sized {
    /// `None` at a cell of the wrong type.
    fn take(row: &mut Row) -> Option<Self>;
}

impl FromRow for i64 {
    fn take(row: &mut Row) -> Option<Self> {
        if let Cell::Int(number) = row.0.next()? { Some(number) } else { None }
    }
}

impl FromRow for bool {
    fn take(row: &mut Row) -> Option<Self> {
        i64::take(row).filter(|number| matches!(number, 0 | 1)).map(|number| number == 1)
    }
}

impl FromRow for String {
    fn take(row: &mut Row) -> Option<Self> {
        if let Cell::Text(text) = row.0.next()? { Some(text) } else { None }
    }
}

impl<T: FromRow> FromRow for Option<T> {
    fn take(row: &mut Row) -> Option<Self> {
        if *row.0.as_slice().first()? == Cell::Null { row.0.next().map(|_| None) } else { T::take(row).map(Some) }
    }
}

macro_rules! tuples {
    ($(($($part:ident),+))+) => {$(
        impl<$($part: FromRow),+> FromRow for ($($part,)+) {
            fn take(row: &mut Row) -> Option<Self> {
                Some(($($part::take(row)?,)+))
            }
        }
    )+};
}
tuples!((A, B)(A, B, C));

/// Reads a struct from the columns of these names, in this order.
macro_rules! from_row {
    ($name:ident { $($field:ident),+ }) => {
        impl $crate::database::FromRow for $name {
            fn take(row: &mut $crate::database::Row) -> Option<Self> {
                Some(Self { $($field: $crate::database::FromRow::take(row)?),+ })
            }
        }
    };
}
pub(crate) use from_row;
