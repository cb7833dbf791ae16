//! `sagamesh pause` and `sagamesh resume`

use http::Method;
use sagamesh_server::api::{Switched, escape};
use sagamesh_store::Scope;

use super::{Output, Report};
use crate::{
    client::{Client, Error},
    show::printable,
};

#[derive(clap::Args)]
pub struct Options {
    /// A Saga, or subscription:NAME. By default everything, or with --namespace all of that namespace.
    saga: Option<String>,
    #[command(flatten)]
    output: Output,
}

/// `has_namespace` tells that the user has named one.
pub async fn run(client: &Client, verb: &str, has_namespace: bool, options: Options) -> Result<Report, Error> {
    let namespace = (has_namespace || options.saga.is_some()).then(|| client.namespace.clone());
    let scope = Scope { namespace, saga: options.saga };
    let fields = [("namespace", &scope.namespace), ("saga", &scope.saga)];
    let query = fields.map(|(name, value)| Some(format!("{name}={}", escape(value.as_ref()?))));
    let path = format!("/v1/{verb}?{}", Vec::from_iter(query.into_iter().flatten()).join("&"));
    let switched = client.call(Method::POST, &path, String::new(), 0).await?;
    let text = |Switched { ended, pauses }: &Switched| {
        let mut lines = vec![match (verb, ended.is_empty()) {
            ("pause", _) => format!("Paused {scope}. Calls that are out will end, and no more are sent."),
            (_, true) => format!("There was no pause of {scope}."),
            (_, false) => format!("Resumed {scope}."),
        }];
        lines.extend(pauses.iter().map(|pause| format!("In force since {}: {pause}.", pause.since)));
        lines.iter().map(|line| printable(line) + "\n").collect()
    };
    Ok(options.output.render(&switched, text).into())
}
