//! `sagamesh signal`

use http::Method;
use sagamesh_server::api::escape;

use super::{Report, json_argument};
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
}

pub async fn run(client: &Client, options: Options) -> Result<Report, Error> {
    let path = format!("{}/signals/{}", client.run(&options.saga, &options.id), escape(&options.signal));
    Ok(show::headline(&client.call(Method::POST, &path, json_argument(&options.body)?.text().into(), 0).await?).into())
}
