//! `sagamesh explain`

use sagamesh_server::help::{self, Topic};

use super::Report;

#[derive(clap::Args)]
pub struct Options {
    /// An error's code, such as outcome-unknown, or an alert's name. Without it, all are listed.
    #[arg(value_name = "CODE_OR_ALERT")]
    name: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is neither an error code nor an alert; `sagamesh explain` lists them")]
pub struct Unknown(String);

fn list(topics: impl Iterator<Item = Topic>) -> String {
    topics.flat_map(|topic| ["  ", topic.name, "\n"]).collect()
}

pub fn run(Options { name }: Options) -> Result<Report, Unknown> {
    let Some(name) = name else {
        return Ok(format!("Error codes:\n{}\nAlerts:\n{}", list(help::errors()), list(help::alerts())).into());
    };
    let topic = help::find(&name).ok_or(Unknown(name))?;
    Ok(format!("{}\n\n{}\n", topic.name, topic.text()).into())
}
