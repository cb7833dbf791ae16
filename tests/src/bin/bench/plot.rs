//! The headline figures as bars, in SVG.

use crate::{
    proxies::{CPU, MEMORY, ONE_HOP},
    report::{Report, number},
    sagas::{RATE, SAGAS},
};

const LINE: usize = 22;

pub fn draw(report: &Report) -> String {
    let panels = [
        ("One hop: CPU per request in µs; less is better", ONE_HOP, CPU),
        ("One hop: peak memory in MiB; less is better", ONE_HOP, MEMORY),
        ("Three-step sagas a second, on disk; more is better", SAGAS, RATE),
    ];
    let (mut shapes, mut y) = (String::new(), 0);
    for (title, table, column) in panels {
        y += LINE + 8;
        shapes += &format!("<text x='12' y='{y}' font-weight='bold'>{title}</text>\n");
        let value = |row| Some((row, report.get(table, row, column)?));
        let bars: Vec<_> = report.rows(table).into_iter().filter_map(value).collect();
        let longest = bars.iter().map(|(_, value)| *value).fold(0.0, f64::max);
        for (row, value) in bars {
            y += LINE;
            let (width, top) = ((value / longest * 400.0).max(1.0), y - 13);
            let colour = if row.starts_with("Sagamesh") { "#0b7285" } else { "#adb5bd" };
            shapes += &format!(
                "<text x='282' y='{y}' text-anchor='end'>{row}</text>\
                 <rect x='290' y='{top}' width='{width:.0}' height='16' rx='2' fill='{colour}'/>\
                 <text x='{:.0}' y='{y}'>{}</text>\n",
                width + 296.0,
                number(value)
            );
        }
    }
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='760' height='{}' font-family='sans-serif' font-size='13' \
         fill='#212529'>\n<rect width='100%' height='100%' fill='white'/>\n{shapes}</svg>\n",
        y + 16
    )
}
