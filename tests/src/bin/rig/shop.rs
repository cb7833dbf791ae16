//! `rig shop`. `POST /WHAT/ORDER` takes effect, `DELETE` undoes it, and `GET` tells whether it ever took effect.
//!
//! Replicas share one journal, which is their database: what is in it outlives any of them.

use std::{
    collections::HashSet,
    fs::File,
    io::{Read, Write},
    net::SocketAddr,
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use axum::{
    Router,
    extract::{Path, State},
    http::{Method, StatusCode},
    routing::any,
};
use parking_lot::Mutex;

#[derive(clap::Args)]
pub struct Options {
    journal: PathBuf,
    listen: SocketAddr,
    /// Do nothing for an order that was seen before.
    #[arg(long)]
    deduplicate: bool,
    #[arg(long)]
    refuse_writes: bool,
}

struct Books {
    journal: File,
    /// `POST what order`, for each that is in the journal.
    done: HashSet<String>,
    deduplicates: bool,
    refuses_writes: bool,
}

pub async fn run(Options { journal, listen, deduplicate, refuse_writes }: Options) {
    let open = || File::options().read(true).append(true).create(true).open(&journal).unwrap();
    let books =
        Books { journal: open(), done: HashSet::new(), deduplicates: deduplicate, refuses_writes: refuse_writes };
    let router = Router::new().route("/{what}/{order}", any(serve)).with_state(Arc::new(Mutex::new(books)));
    axum::serve(tokio::net::TcpListener::bind(listen).await.unwrap(), router).await.unwrap();
}

async fn serve(
    State(books): State<Arc<Mutex<Books>>>,
    method: Method,
    Path((what, order)): Path<(String, u64)>,
) -> (StatusCode, &'static str) {
    // The pauses on either side of the effect are where a kill hurts.
    let pause = || tokio::time::sleep(Duration::from_millis(fastrand::u64(..10)));
    pause().await;
    let status = books.lock().transact(&method, &what, order);
    pause().await;
    (status, r#"{"ok": true}"#)
}

impl Books {
    fn transact(&mut self, method: &Method, what: &str, order: u64) -> StatusCode {
        self.journal.lock().unwrap();
        let mut added = String::new();
        self.journal.read_to_string(&mut added).unwrap();
        self.done.extend(added.lines().map(String::from));
        let (line, happened) =
            (format!("{method} {what} {order}"), self.done.contains(&format!("POST {what} {order}")));
        let status = match (method.as_str(), what, order % 10) {
            ("GET", "check", 3 | 7) if !self.refuses_writes => StatusCode::PAYMENT_REQUIRED,
            ("GET", "check", _) => StatusCode::OK,
            ("GET", ..) if happened => StatusCode::OK,
            ("GET", ..) => StatusCode::NOT_FOUND,
            ("POST", "charge", 3) | ("POST", "ship", 7) if self.refuses_writes => StatusCode::PAYMENT_REQUIRED,
            ("POST", ..) if happened && self.deduplicates => StatusCode::OK,
            _ => {
                self.journal.write_all(format!("{line}\n").as_bytes()).unwrap();
                self.done.insert(line);
                StatusCode::OK
            }
        };
        self.journal.unlock().unwrap();
        status
    }
}
