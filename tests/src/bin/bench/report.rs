//! The samples, and their medians as Markdown.

use std::cell::RefCell;

use sagamesh_tests::repository;

#[derive(Default)]
pub struct Report(RefCell<Vec<Sample>>);

struct Sample {
    table: &'static str,
    row: &'static str,
    column: &'static str,
    value: f64,
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2].midpoint(values[(values.len() - 1) / 2])
}

/// Three significant digits at least, with thousands set off.
pub fn number(value: f64) -> String {
    match value {
        ..10.0 => format!("{value:.2}"),
        ..100.0 => format!("{value:.1}"),
        _ => {
            let digits = format!("{value:.0}");
            Vec::from_iter(digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy)).join(",")
        }
    }
}

impl Report {
    pub fn record(&self, table: &'static str, row: &'static str, column: &'static str, value: f64) {
        eprintln!("  {table}: {row}: {column}: {}", number(value));
        self.0.borrow_mut().push(Sample { table, row, column, value });
    }

    /// One for each round.
    pub fn samples(&self, table: &str, row: &str, column: &str) -> Vec<f64> {
        let samples = self.0.borrow();
        let samples = samples.iter().filter(|sample| (sample.table, sample.row, sample.column) == (table, row, column));
        samples.map(|sample| sample.value).collect()
    }

    pub fn get(&self, table: &str, row: &str, column: &str) -> Option<f64> {
        Some(self.samples(table, row, column)).filter(|values| !values.is_empty()).map(median)
    }

    /// In the order in which they were first recorded.
    fn distinct(&self, name: impl Fn(&Sample) -> Option<&'static str>) -> Vec<&'static str> {
        let mut seen = std::collections::HashSet::new();
        self.0.borrow().iter().filter_map(name).filter(|name| seen.insert(*name)).collect()
    }

    pub fn rows(&self, table: &str) -> Vec<&'static str> {
        self.distinct(|sample| (sample.table == table).then_some(sample.row))
    }

    pub fn tables(&self) -> String {
        let mut text = String::new();
        for table in self.distinct(|sample| Some(sample.table)) {
            let columns = self.distinct(|sample| (sample.table == table).then_some(sample.column));
            text += &format!("\n| {table} | {} |\n|---|{}\n", columns.join(" | "), "--:|".repeat(columns.len()));
            for row in self.rows(table) {
                let cells = columns.iter().map(|column| self.get(table, row, column).map(number).unwrap_or_default());
                text += &format!("| {row} | {} |\n", Vec::from_iter(cells).join(" | "));
            }
        }
        text
    }
}

pub fn write(tables: &str, plot: &str) {
    const MARK: &str = "<!-- tests/bench --write -->\n";
    let page = repository().join("docs/performance.md");
    let text = std::fs::read_to_string(&page).unwrap();
    let [before, _, after] = text.split(MARK).collect::<Vec<_>>()[..] else { panic!("the page needs two of {MARK}") };
    std::fs::write(&page, [before, &format!("\n{tables}\n"), after].join(MARK)).unwrap();
    std::fs::write(page.with_extension("svg"), plot).unwrap();
}
