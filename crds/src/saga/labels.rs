//! The values by which a Saga's runs can be found.

use super::{SagaSpec, references::Visible};
use crate::{ValidationErrors, template::Template};

const MAX_LABELS: usize = 8;

fn is_name(name: &str) -> bool {
    (1..=63).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

pub(super) fn compile(spec: &SagaSpec, sees: &Visible<'_>, errors: &mut ValidationErrors) -> Vec<(String, Template)> {
    let labels = Vec::from_iter(spec.labels.iter().flatten());
    errors.require(labels.len() <= MAX_LABELS, "spec.labels", "there may be 8 at most");
    let compile = |(name, text): (&String, &String)| {
        let path = format!("spec.labels.{name}");
        errors.require(
            is_name(name),
            &path,
            "a label's name is up to 63 letters, digits, hyphens, underscores and dots",
        );
        Some((name.clone(), errors.note(path, sees.template(text))?))
    };
    labels.into_iter().take(MAX_LABELS).filter_map(compile).collect()
}
