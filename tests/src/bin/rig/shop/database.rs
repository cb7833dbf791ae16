//! The shop's books in PostgreSQL. It knows nothing of repeats, and only inserts each request's token with its change.

use std::sync::Arc;

use axum::{
    Router,
    extract::{Path, State},
    http::{HeaderMap, Method, StatusCode},
    routing::any,
};
use parking_lot::Mutex;
use sagamesh_tests::barrier::INSERT;
use tokio_postgres::{Client, Error, NoTls, types::Type};

use super::{RESPONSE, pause, verdict_on_order};

struct Books {
    url: String,
    idle: Mutex<Vec<Client>>,
    refuses_writes: bool,
}

pub fn router(url: String, refuses_writes: bool) -> Router {
    let books = Books { url, idle: Mutex::default(), refuses_writes };
    Router::new().route("/{what}/{order}", any(serve)).with_state(Arc::new(books))
}

async fn serve(
    State(books): State<Arc<Books>>,
    method: Method,
    headers: HeaderMap,
    Path((what, order)): Path<(String, u64)>,
) -> (StatusCode, &'static str) {
    if let Some(status) = verdict_on_order(&method, &what, order, books.refuses_writes) {
        return (status, RESPONSE);
    }
    let token = headers["sagamesh-barrier"].to_str().unwrap().to_owned();
    // A task of its own: like most services, it goes on when its caller has gone.
    let written = tokio::spawn(async move { books.write(&token, &format!("{method} {what} {order}")).await }).await;
    pause().await;
    (written.unwrap().map_or(StatusCode::INTERNAL_SERVER_ERROR, |()| StatusCode::OK), RESPONSE)
}

impl Books {
    async fn write(&self, token: &str, line: &str) -> Result<(), Error> {
        // Now and then a transaction begins, or commits, only after a sidecar has had time to restart.
        let dawdle = async || {
            if fastrand::u8(..100) == 0 {
                tokio::time::sleep(std::time::Duration::from_millis(500)).await
            }
        };
        let mut client = self.connection().await?;
        dawdle().await;
        let transaction = client.transaction().await?;
        transaction.execute_typed(INSERT, &[(&token, Type::TEXT), (&RESPONSE, Type::TEXT)]).await?;
        transaction.execute_typed("INSERT INTO books (line) VALUES ($1)", &[(&line, Type::TEXT)]).await?;
        tokio::join!(pause(), dawdle());
        transaction.commit().await?;
        self.idle.lock().push(client);
        Ok(())
    }

    async fn connection(&self) -> Result<Client, Error> {
        if let Some(client) = std::iter::from_fn(|| self.idle.lock().pop()).find(|client| !client.is_closed()) {
            return Ok(client);
        }
        let (client, socket) = tokio_postgres::connect(&self.url, NoTls).await?;
        tokio::spawn(socket);
        Ok(client)
    }
}
