//! A consumer that writes down all that it is sent.

use std::{
    collections::{BTreeSet, HashMap},
    net::SocketAddr,
    sync::Arc,
};

use axum::{Json, Router, routing::post};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;

use crate::private_address;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct Numbered {
    pub key: i32,
    pub number: i32,
}

#[derive(Default)]
struct Books {
    heard: BTreeSet<Numbered>,
    latest: HashMap<i32, i32>,
    repeats: u64,
    wrongs: Vec<String>,
}

pub struct Consumer {
    pub address: SocketAddr,
    books: Arc<Mutex<Books>>,
}

impl Books {
    fn receive(&mut self, data: Value) {
        let event = Numbered::deserialize(&data).unwrap();
        if data["committed"] != true {
            self.wrongs.push(format!("{event:?} was rolled back"));
        } else if !self.heard.insert(event) {
            self.repeats += 1;
        } else if let Some(later) = self.latest.insert(event.key, event.number).filter(|&latest| latest > event.number)
        {
            self.wrongs.push(format!("{event:?} came after {later}"));
        }
    }
}

impl Consumer {
    pub async fn start() -> Self {
        let consumer = Self { address: (private_address(), 8080).into(), books: Arc::default() };
        let (books, listener) =
            (consumer.books.clone(), tokio::net::TcpListener::bind(consumer.address).await.unwrap());
        let router = Router::new().route("/", post(async move |Json(data)| books.lock().receive(data)));
        tokio::spawn(axum::serve(listener, router).into_future());
        consumer
    }

    /// Without repeats.
    pub fn count(&self) -> u64 {
        self.books.lock().heard.len() as u64
    }

    pub fn has(&self, event: Numbered) -> bool {
        self.books.lock().heard.contains(&event)
    }

    /// It must have got every event, and each key's in order. Returns the repeats.
    pub fn audit(&self, committed: &BTreeSet<Numbered>) -> u64 {
        let books = self.books.lock();
        assert_eq!(books.wrongs, [""; 0]);
        let unaccounted = committed.symmetric_difference(&books.heard);
        assert_eq!(Vec::from_iter(unaccounted.take(10).copied()), []);
        books.repeats
    }
}
