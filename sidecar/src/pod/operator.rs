//! How a pod reaches the operator.

use std::{io, path::PathBuf, sync::Arc};

use sagamesh_net::{dial, task::supervise, tls};

use crate::link::{Connection, Link};

#[derive(Clone, clap::Args)]
pub struct Operator {
    /// The operator's host and port. Several, with commas between, are tried in order.
    #[arg(long, env = "SAGAMESH_OPERATOR", value_delimiter = ',', required = true)]
    operator: Vec<String>,
    /// The roots to trust until the operator has sent newer ones, in PEM.
    #[arg(long, env = "SAGAMESH_ROOTS", allow_hyphen_values = true)]
    roots: String,
    /// The pod's bound ServiceAccount token.
    #[arg(long, env = "SAGAMESH_TOKEN_FILE")]
    token_file: PathBuf,
}

impl Operator {
    pub(super) fn trusting(self, further_roots: &str) -> Self {
        Self { roots: self.roots + further_roots, ..self }
    }

    /// Keeps the link's stream up, in the background.
    pub fn follow(self, link: &Arc<Link>) {
        let own = link.clone();
        supervise("the stream to the operator", link.clone().maintain(move || self.clone().connect(own.clone())));
    }

    async fn connect(self, link: Arc<Link>) -> io::Result<Connection> {
        let token = std::fs::read_to_string(&self.token_file)?;
        let roots =
            link.credentials.certificate().map(|certificate| certificate.roots).unwrap_or_default() + &self.roots;
        let mut failure = io::ErrorKind::NotFound.into();
        for address in &self.operator {
            let stream = async { tls::connect_to_operator(dial::tcp(address.as_str()).await?, &roots).await };
            match dial::within(dial::ENDPOINT_TIMEOUT, stream).await {
                Ok(stream) => return Ok(Connection { stream, token }),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }
}
