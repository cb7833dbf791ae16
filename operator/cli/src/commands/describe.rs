//! `sagamesh describe`

use http::Method;
use sagamesh_saga::RunView;

use super::{Output, Report};
use crate::{
    client::{Client, Error},
    show,
};

#[derive(clap::Args)]
pub struct Options {
    saga: String,
    id: String,
    #[command(flatten)]
    output: Output,
}

pub async fn run(client: &Client, options: Options) -> Result<Report, Error> {
    let run: RunView = client.call(Method::GET, &client.run(&options.saga, &options.id), String::new(), 0).await?;
    Ok(options.output.render(&run, |run| show::description(run, &client.namespace)).into())
}
