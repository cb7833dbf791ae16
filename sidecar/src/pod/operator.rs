//! How a pod reaches the operator.

use std::{io, path::PathBuf, sync::Arc};

use sagamesh_net::{dial, task::supervise, tls};

use crate::link::{Connection, Link};

#[derive(Clone, clap::Args)]
pub struct Operator {
    /// The operator's host and port.
    #[arg(long, env = "SAGAMESH_OPERATOR")]
    operator: String,
    /// The roots to trust until the operator has sent newer ones, in PEM.
    #[arg(long, env = "SAGAMESH_ROOTS", allow_hyphen_values = true)]
    roots: String,
    /// The pod's bound ServiceAccount token.
    #[arg(long, env = "SAGAMESH_TOKEN_FILE")]
    token_file: PathBuf,
}

impl Operator {
    /// Keeps the link's stream up, in the background.
    pub fn follow(self, link: &Arc<Link>) {
        let own = link.clone();
        supervise("the stream to the operator", link.clone().maintain(move || self.clone().connect(own.clone())));
    }

    async fn connect(self, link: Arc<Link>) -> io::Result<Connection> {
        let token = std::fs::read_to_string(&self.token_file)?;
        let roots =
            link.credentials.certificate().map(|certificate| certificate.roots).unwrap_or_default() + &self.roots;
        let stream = async { tls::connect_to_operator(dial::tcp(self.operator.as_str()).await?, &roots).await };
        Ok(Connection { stream: dial::within(dial::ENDPOINT_TIMEOUT, stream).await?, token })
    }
}
