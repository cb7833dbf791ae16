//! A NATS server of the test's own.

use std::net::IpAddr;

use async_nats::jetstream::{self, context::PublishErrorKind, stream::Stream};
use serde_json::Value;
use tempfile::TempDir;

use crate::{
    eventually, private_address,
    process::{Process, command},
    until,
};

pub struct Nats {
    pub server: Process,
    pub host: IpAddr,
    pub directory: TempDir,
    arguments: Vec<String>,
}

impl Nats {
    pub async fn start(arguments: &[&str]) -> Self {
        Self::start_at(private_address(), arguments).await
    }

    pub async fn start_at(host: IpAddr, arguments: &[&str]) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let mut all =
            vec!["--jetstream".into(), format!("--addr={host}"), format!("--store_dir={}", directory.path().display())];
        all.extend(arguments.iter().map(|argument| argument.to_string()));
        Self { server: Self::launch(&all).await, host, directory, arguments: all }
    }

    async fn launch(arguments: &[String]) -> Process {
        let mut server = Process::spawn(command("/usr/sbin/nats-server").args(arguments));
        server.says("Server is ready").await;
        server
    }

    pub async fn start_again(&mut self) {
        self.server = Self::launch(&self.arguments).await;
    }

    pub fn url(&self) -> String {
        format!("nats://{}:4222", self.host)
    }

    pub async fn context(&self) -> jetstream::Context {
        jetstream::new(async_nats::connect(self.url()).await.unwrap())
    }

    /// The stream of one of the default namespace's topics, once Sagamesh has made it.
    pub async fn stream(&self, topic: &str) -> (jetstream::Context, Stream) {
        let context = self.context().await;
        let name = format!("sagamesh_default_{topic}");
        let stream = eventually("the topic exists", async || context.get_stream(&name).await.ok()).await;
        (context, stream)
    }

    /// Makes a topic's stream by hand.
    pub async fn make(&self, topic: &str, mut config: jetstream::stream::Config) -> Stream {
        config.name = format!("sagamesh_default_{topic}");
        if config.subjects.is_empty() {
            config.subjects.push(format!("sagamesh.default.{topic}"));
        }
        self.context().await.create_stream(config).await.unwrap()
    }

    /// Makes a topic whose first messages are gone.
    pub async fn make_with_gap(&self, topic: &str, gone: usize) {
        let stream = self.make(topic, Default::default()).await;
        for _ in 0..gone {
            self.publish(topic, "").await;
        }
        stream.purge().await.unwrap();
    }

    /// As a service would that has a NATS client, and gives the broker no id to know a repeat by.
    pub async fn publish(&self, topic: &str, message: impl ToString) {
        let (context, subject) = (self.stream(topic).await.0, format!("sagamesh.default.{topic}"));
        // A new stream answers for itself a moment before it listens on its subject.
        until("the topic takes events", async || {
            match context.publish(subject.clone(), message.to_string().into()).await.unwrap().await {
                Err(error) if error.kind() == PublishErrorKind::StreamNotFound => false,
                stored => stored.map(|_| true).unwrap(),
            }
        })
        .await;
    }

    pub async fn count(&self, topic: &str) -> u64 {
        self.stream(topic).await.1.cached_info().state.messages
    }

    pub async fn events(&self, topic: &str) -> Vec<Value> {
        let (stream, mut events) = (self.stream(topic).await.1, Vec::new());
        for sequence in 1..=stream.cached_info().state.last_sequence {
            events.push(serde_json::from_slice(&stream.get_raw_message(sequence).await.unwrap().payload).unwrap());
        }
        events
    }

    /// After this, the broker stores a repeat like any other event.
    pub async fn forget_repeats(&self, topic: &str) {
        let (context, stream) = self.stream(topic).await;
        let duplicate_window = std::time::Duration::from_millis(100);
        context
            .update_stream(jetstream::stream::Config { duplicate_window, ..stream.cached_info().config.clone() })
            .await
            .unwrap();
    }
}
