//! Where each field of a YAML file stands.

use std::collections::HashMap;

use serde_saphyr::granit_parser::{Event, Parser};

use super::Problem;

const MAX_DEPTH: usize = 64;

/// The lines of one document, by paths such as `spec.steps[2].name`.
#[derive(Default)]
pub struct Outline {
    first_line: usize,
    lines: HashMap<String, usize>,
}

impl Outline {
    /// Of the document that holds this line.
    pub fn at(outlines: &[Self], line: usize) -> &Self {
        &outlines[outlines.partition_point(|outline| outline.first_line <= line).saturating_sub(1)]
    }

    /// The field's line, or that of the nearest field around it.
    pub fn line(&self, mut path: &str) -> usize {
        loop {
            match (self.lines.get(path), path.rfind(['.', '['])) {
                (Some(&line), _) => return line,
                (None, Some(parent)) => path = &path[..parent],
                (None, None) => return self.lines.get("").copied().unwrap_or(self.first_line),
            }
        }
    }
}

enum Open {
    /// With the key whose value comes next.
    Mapping(Option<String>),
    Sequence(usize),
}

/// Also refuses tags: none has a meaning here, and `when: !has(x)` would silently lose its expression to one.
pub fn read(text: &str) -> Result<Vec<Outline>, Problem> {
    let (mut outlines, mut open) = (vec![Outline::default()], Vec::<(String, Open)>::new());
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|error| {
            let line = error.marker().line();
            let remedy = match text.lines().nth(line.saturating_sub(1)) {
                Some(source) if source.contains("${") || source.contains(" !") => {
                    "; put the value with the expression in quotes"
                }
                _ => "",
            };
            Problem { line, message: format!("this is not valid YAML: {}{remedy}", error.info()) }
        })?;
        let line = span.start.line();
        if let Some(tag) = event.tag().filter(|tag| !tag.original().starts_with("!!")) {
            let message =
                format!("YAML reads `{}` as a tag, and drops it; put the whole value in quotes", tag.original());
            let line = text
                .lines()
                .take(line)
                .enumerate()
                .filter(|(_, written)| written.contains('!'))
                .last()
                .map_or(line, |(at, _)| at + 1);
            return Err(Problem { line, message });
        }
        match event {
            Event::DocumentStart(..) => outlines.push(Outline { first_line: line, lines: HashMap::new() }),
            Event::MappingEnd | Event::SequenceEnd => drop(open.pop()),
            _ if event.is_node() || event.is_alias() => {
                let path = match open.last_mut() {
                    None => String::new(),
                    Some((parent, Open::Sequence(next))) => format!("{parent}[{}]", std::mem::replace(next, *next + 1)),
                    Some((parent, Open::Mapping(pending))) => pending.take().unwrap_or_else(|| {
                        let key = event.scalar().map_or("", |(key, _)| key);
                        pending
                            .insert(if parent.is_empty() { key.into() } else { format!("{parent}.{key:.100}") })
                            .clone()
                    }),
                };
                if let Some(outline) = outlines.last_mut() {
                    outline.lines.entry(path.clone()).or_insert(line);
                }
                match event {
                    _ if open.len() > MAX_DEPTH => {
                        return Err(Problem { line, message: format!("this is nested more than {MAX_DEPTH} deep") });
                    }
                    Event::MappingStart(..) => open.push((path, Open::Mapping(None))),
                    Event::SequenceStart(..) => open.push((path, Open::Sequence(0))),
                    _ => {}
                }
            }
            _ => {}
        }
    }
    Ok(outlines)
}
