//! One module for each command, and what they share.

pub mod check;
pub mod dashboard;
pub mod describe;
pub mod events;
pub mod explain;
pub mod graph;
pub mod pause;
pub mod repair;
pub mod runs;
pub mod signal;
pub mod start;
pub mod store;

use clap::builder::NonEmptyStringValueParser;
use sagamesh_crds::Json;
use sagamesh_server::api::escape;
use serde::Serialize;

use crate::{client::Error, files, yaml};

/// What a command prints, and how it exits.
pub struct Report {
    pub text: String,
    pub succeeded: bool,
}

impl From<String> for Report {
    fn from(text: String) -> Self {
        Self { text, succeeded: true }
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Json,
    Yaml,
}

#[derive(clap::Args)]
struct Output {
    /// Print the API's response in place of text.
    #[arg(short, long)]
    output: Option<Format>,
}

impl Output {
    fn render<T: Serialize>(&self, value: &T, as_text: impl FnOnce(&T) -> String) -> String {
        match self.output {
            Some(Format::Json) => serde_json::to_string_pretty(value).unwrap_or_default() + "\n",
            Some(Format::Yaml) => yaml::of(&Json::of(value)),
            None => as_text(value),
        }
    }
}

#[derive(clap::Args)]
struct Selection {
    /// Only runs that are stuck.
    #[arg(long)]
    stuck: bool,
    /// Only runs that may have left an effect that their phase does not tell of.
    #[arg(long)]
    unconfirmed: bool,
    /// Only runs in this phase.
    #[arg(long)]
    phase: Option<String>,
    /// Only runs with this label. It may be given more than once.
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = NonEmptyStringValueParser::new())]
    label: Vec<String>,
    /// Only runs that use this revision of their Saga.
    #[arg(long, value_name = "NUMBER", value_parser = NonEmptyStringValueParser::new())]
    revision: Option<String>,
    /// Only runs that are stuck for this cause, as `runs --by-cause` words it.
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    cause: Option<String>,
}

impl Selection {
    fn is_of_stuck_runs(&self) -> bool {
        self.stuck || self.cause.is_some()
    }

    fn query(&self, step: Option<&str>, after: Option<&str>) -> String {
        let fields = [
            ("stuck", self.stuck.then_some("true")),
            ("unconfirmed", self.unconfirmed.then_some("true")),
            ("phase", self.phase.as_deref()),
            ("revision", self.revision.as_deref()),
            ("cause", self.cause.as_deref()),
            ("step", step),
            ("continue", after),
        ];
        fields
            .into_iter()
            .chain(self.label.iter().map(|label| ("label", Some(label.as_str()))))
            .filter_map(|(name, value)| Some(format!("{name}={}", escape(value?))))
            .collect::<Vec<_>>()
            .join("&")
    }
}

/// JSON, or `@FILE`, or `@-` for standard input.
pub(crate) fn json_argument(argument: &str) -> Result<Json, Error> {
    let Some(path) = argument.strip_prefix('@') else {
        return Json::parse(argument.as_bytes())
            .map_err(|why| Error::Usage(format!("this is not JSON ({why}); for a file, write @FILE")));
    };
    let content = files::read(path.as_ref()).map_err(|error| Error::Usage(format!("cannot read {path}: {error}")))?;
    Json::parse(&content).map_err(|why| Error::Usage(format!("{path} is not JSON in UTF-8: {why}")))
}
