//! `rig load`. Prints how many calls ended in each way, as JSON.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use futures::future::join_all;
use parking_lot::Mutex;
use sagamesh_tests::client::Call;
use tokio::time::{Instant, sleep};

const LONGEST: Duration = Duration::from_mins(5);

#[derive(clap::Args)]
pub struct Options {
    /// A Service of the test cluster.
    host: String,
    /// A method and a path.
    line: String,
    #[arg(long, default_value_t = 4)]
    clients: usize,
    /// For each client.
    #[arg(long, default_value_t = 10_000)]
    calls: usize,
    /// Stop when this file appears. Its sibling `.started` appears with the first response.
    #[arg(long)]
    until: Option<PathBuf>,
    /// `unique` gives each call its own.
    #[arg(long)]
    key: Option<String>,
    #[arg(long, default_value = "")]
    body: String,
    /// NAME: VALUE
    #[arg(long)]
    header: Option<String>,
}

pub async fn run(options: Options) {
    let address = tokio::net::lookup_host((options.host.as_str(), 80)).await.unwrap().next().unwrap();
    let (began, outcomes) = (Instant::now(), Mutex::new(BTreeMap::<String, u64>::new()));
    let goes_on = |_: &usize| began.elapsed() < LONGEST && options.until.as_ref().is_none_or(|file| !file.exists());
    join_all((0..options.clients).map(async |_| {
        for _ in (0..options.calls).take_while(goes_on) {
            let mut call = Call::new(address, &options.host, &options.line)
                .header("content-type", "application/json")
                .body(&options.body);
            if let Some((name, value)) = options.header.as_ref().and_then(|header| header.split_once(": ")) {
                call = call.header(name, value);
            }
            if let Some(key) = &options.key {
                call = call.key(&key.replace("unique", &fastrand::u64(..).to_string()));
            }
            let outcome = call.try_send().await.map_or_else(|error| error.to_string(), |response| response.brief());
            *outcomes.lock().entry(outcome).or_default() += 1;
            options.until.iter().for_each(|file| std::fs::write(file.with_extension("started"), "").unwrap());
            sleep(Duration::from_millis(40)).await;
        }
    }))
    .await;
    println!("{}", serde_json::json!({"outcomes": outcomes.into_inner(), "seconds": began.elapsed().as_secs_f64()}));
}
