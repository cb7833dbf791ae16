//! `rig shop`. `POST /WHAT/ORDER` takes effect, `DELETE` undoes it, and `GET` tells whether it ever took effect.
//!
//! Replicas share one file or one PostgreSQL, which holds their books: what is in it outlives any of them.

mod database;

use std::{
    collections::HashSet,
    fs::File,
    io::{Read, Write},
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::{
    Router,
    extract::{Path, State},
    http::{Method, StatusCode},
    routing::any,
};
use parking_lot::Mutex;

const RESPONSE: &str = r#"{"ok": true}"#;

static WORK_MS: AtomicU64 = AtomicU64::new(0);

#[derive(clap::Args)]
pub struct Options {
    /// A file, or the URL of a database with a barrier.
    books: String,
    listen: SocketAddr,
    /// Do nothing for an order that was seen before.
    #[arg(long)]
    deduplicate: bool,
    #[arg(long)]
    refuse_writes: bool,
    #[arg(long, default_value_t = 10)]
    work_ms: u64,
}

struct Books {
    file: File,
    notes: File,
    /// `POST what order`, for each that is in the file.
    done: HashSet<String>,
    deduplicates: bool,
    refuses_writes: bool,
}

pub async fn run(Options { books, listen, deduplicate, refuse_writes, work_ms }: Options) {
    WORK_MS.store(work_ms, Relaxed);
    let router = if books.starts_with("postgres://") {
        database::router(books, refuse_writes)
    } else {
        let [file, notes] =
            [(); 2].map(|()| File::options().read(true).append(true).create(true).open(&books).unwrap());
        let books =
            Books { file, notes, done: HashSet::new(), deduplicates: deduplicate, refuses_writes: refuse_writes };
        Router::new().route("/{what}/{order}", any(serve)).with_state(Arc::new(Mutex::new(books)))
    };
    axum::serve(tokio::net::TcpListener::bind(listen).await.unwrap(), router).await.unwrap();
}

/// The pauses on either side of the effect are where a kill hurts.
async fn pause() {
    if let longest @ 1.. = WORK_MS.load(Relaxed) {
        tokio::time::sleep(Duration::from_millis(fastrand::u64(..longest))).await;
    }
}

/// The responses that depend on nothing but the order's number.
fn verdict_on_order(method: &Method, what: &str, order: u64, refuses_writes: bool) -> Option<StatusCode> {
    match (method.as_str(), what, order % 10) {
        ("GET", "check", 3 | 7) if !refuses_writes => Some(StatusCode::PAYMENT_REQUIRED),
        ("GET", "check", _) => Some(StatusCode::OK),
        ("POST", "charge", 3) | ("POST", "ship", 7) if refuses_writes => Some(StatusCode::PAYMENT_REQUIRED),
        _ => None,
    }
}

async fn serve(
    State(books): State<Arc<Mutex<Books>>>,
    method: Method,
    Path((what, order)): Path<(String, u64)>,
) -> (StatusCode, &'static str) {
    let mut working = Working { books: &books, line: Some(format!("CUT {what} {order}\n")) };
    pause().await;
    let status = books.lock().transact(&method, &what, order);
    pause().await;
    working.line = None;
    (status, RESPONSE)
}

/// Notes in the books a call whose connection was closed before its response.
struct Working<'a> {
    books: &'a Mutex<Books>,
    line: Option<String>,
}

impl Drop for Working<'_> {
    fn drop(&mut self) {
        if let Some(line) = &self.line {
            // Through a handle of its own, so that what the others have added before it is still read.
            self.books.lock().notes.write_all(line.as_bytes()).unwrap();
        }
    }
}

impl Books {
    fn transact(&mut self, method: &Method, what: &str, order: u64) -> StatusCode {
        self.file.lock().unwrap();
        let mut added = String::new();
        self.file.read_to_string(&mut added).unwrap();
        self.done.extend(added.lines().map(String::from));
        let (line, happened) =
            (format!("{method} {what} {order}"), self.done.contains(&format!("POST {what} {order}")));
        let status = match method.as_str() {
            _ if let Some(status) = verdict_on_order(method, what, order, self.refuses_writes) => status,
            "GET" if happened => StatusCode::OK,
            "GET" => StatusCode::NOT_FOUND,
            "POST" if happened && self.deduplicates => StatusCode::OK,
            _ => {
                self.file.write_all(format!("{line}\n").as_bytes()).unwrap();
                self.done.insert(line);
                StatusCode::OK
            }
        };
        self.file.unlock().unwrap();
        status
    }
}
