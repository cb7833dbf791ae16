//! A service's own PostgreSQL, which is reached as a step's call would be.

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use sagamesh_crds::{saga::SecretRef, template::Origin};
use sagamesh_store::tenant::{Connection, Source};
use tokio::time::timeout;

use crate::{Platform, mesh::Destinations};

const TIMEOUT: Duration = Duration::from_secs(25);

#[derive(Debug, thiserror::Error)]
pub enum DatabaseError {
    #[error("{0}")]
    SecretUnfit(String),
    #[error("{0}")]
    Unavailable(String),
}

pub struct Databases {
    pub(crate) platform: Arc<dyn Platform>,
    pub(crate) destinations: Arc<Destinations>,
}

fn unfit(why: impl ToString) -> DatabaseError {
    DatabaseError::SecretUnfit(why.to_string())
}

fn unavailable(why: impl ToString) -> DatabaseError {
    DatabaseError::Unavailable(why.to_string())
}

impl Databases {
    pub async fn in_time<T>(query: impl Future<Output = T>) -> Result<T, DatabaseError> {
        timeout(TIMEOUT, query).await.map_err(|_| unavailable("the database does not answer"))
    }

    /// `application` is the name under which the database lists the connection.
    pub async fn connect(
        &self,
        namespace: &str,
        url_from: &SecretRef,
        ca_from: Option<&SecretRef>,
        application: &str,
    ) -> Result<Connection, DatabaseError> {
        let url = self.platform.secret(namespace, url_from).await.map_err(unfit)?;
        let source = Source::parse(&url).map_err(unfit)?;
        let ca = match ca_from {
            Some(ca) => Some(self.platform.secret(namespace, ca).await.map_err(unfit)?),
            None => None,
        };
        let origin = Origin { tls: false, is_grpc: false, host: source.host.clone(), port: source.port };
        let stream = self.destinations.tunnel(namespace, origin).await.map_err(unavailable)?;
        Self::in_time(Connection::open(source, stream, ca.as_deref(), application).boxed()).await?.map_err(unavailable)
    }
}
