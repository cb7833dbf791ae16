//! `sagamesh signal`

use http::Method;
use sagamesh_server::api::escape;

use super::{Output, Report, json_argument};
use crate::{
    client::{Client, Error},
    show,
};

#[derive(clap::Args)]
pub struct Options {
    saga: String,
    id: String,
    signal: String,
    /// JSON, or @FILE.
    #[arg(long, default_value = "{}")]
    body: String,
    #[command(flatten)]
    output: Output,
}

pub async fn run(client: &Client, options: Options) -> Result<Report, Error> {
    let path = format!("{}/signals/{}", client.run(&options.saga, &options.id), escape(&options.signal));
    let run = client.call(Method::POST, &path, json_argument(&options.body)?.text().into(), 0).await?;
    Ok(options.output.render(&run, show::headline).into())
}
