//! `sagamesh check`

use std::path::PathBuf;

use sagamesh_crds::manifest::Resource;

use super::Report;
use crate::files::{Error, Files};

#[derive(clap::Args)]
pub struct Options {
    /// A file, a directory, or - for standard input. May be repeated.
    #[arg(short = 'f', long = "filename", required = true, num_args = 1..)]
    files: Vec<PathBuf>,
}

pub fn run(options: &Options) -> Result<Report, Error> {
    let resources = Files::read(&options.files)?.resources()?;
    let report = |resource: &Resource| {
        let hints = resource.content.hints().into_iter().map(|hint| format!("  hint: {hint}\n"));
        format!(
            "{} {}/{} is valid\n{}",
            resource.content.kind(),
            resource.namespace,
            resource.name,
            String::from_iter(hints)
        )
    };
    let lines: String = resources.iter().map(report).collect();
    let succeeded = !lines.is_empty();
    Ok(Report {
        text: if succeeded { lines } else { "There is no Sagamesh resource in these files.\n".into() },
        succeeded,
    })
}
