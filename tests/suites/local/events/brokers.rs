//! NATS in the shapes that it is run in.

use std::{fs, net::IpAddr, path::Path};

use async_nats::{ConnectOptions, jetstream};
use sagamesh_tests::{
    nats_account::{Account, strangers_creds},
    outbox, private_address,
};

use super::{
    relay::{insert, manifests},
    *,
};

async fn server(host: IpAddr, settings: &str) -> Nats {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, format!("server_name: n{}\n{settings}", host.to_string().replace('.', "-"))).unwrap();
    Nats::start_at(host, &["--config", file.path().to_str().unwrap()]).await
}

async fn cluster(hosts: &[IpAddr], settings: &str) -> Vec<Nats> {
    let routes = Vec::from_iter(hosts.iter().map(|host| format!("'nats://{host}:6222'"))).join(",");
    let member = async |host: &IpAddr| {
        server(*host, &format!("{settings}cluster {{name: c, listen: '{host}:6222', routes: [{routes}]}}")).await
    };
    futures::future::join_all(hosts.iter().map(member)).await
}

/// Checks that a step's event reaches a consumer, and counts the servers that hold its stream. The stream's settings may
/// say three on two servers, probably when the reader and the step both make it at once.
async fn replicas_through(entrance: &Nats) -> usize {
    let (svc, tells) =
        (Mock::start().await, "steps: [{name: a, kind: retriable, action: {publish: {topic: news, type: Told}}}]");
    let dev = on(entrance, subscription("") + &saga("s", tells)).service("svc", &svc).start().await;
    dev.begin("s/1", "{}").await;
    svc.gets("POST /events", 1).await;
    let stream = entrance.stream("news").await.1;
    1 + stream.cached_info().cluster.as_ref().map_or(0, |cluster| cluster.replicas.len())
}

#[tokio::test]
async fn topics_are_made_on_one_server_with_a_clusters_name_on_a_leaf_and_on_two_servers() {
    assert_eq!(replicas_through(&server(private_address(), "cluster {name: alone}").await).await, 1);

    let host = private_address();
    let _hub = server(host, &format!("leafnodes {{listen: '{host}:7422'}}")).await;
    let leaf = server(private_address(), &format!("leafnodes {{remotes: [{{url: 'nats://{host}:7422'}}]}}")).await;
    assert_eq!(replicas_through(&leaf).await, 1);

    assert_eq!(replicas_through(&cluster(&[private_address(), private_address()], "").await[0]).await, 2);
}

/// As the kubelet replaces a Secret's file.
fn replace(directory: &Path, name: &str, content: impl AsRef<[u8]>) {
    fs::write(directory.join("draft"), content)
        .and_then(|()| fs::rename(directory.join("draft"), directory.join(name)))
        .unwrap();
}

#[tokio::test]
async fn three_servers_with_tls_and_creds_name_what_is_wrong_take_new_credentials_and_outlive_their_leader() {
    let hosts = [(); 3].map(|()| private_address());
    let (account, secret) = (Account::new(&hosts).await, tempfile::tempdir().unwrap());
    let (mut servers, (postgres, database), svc) =
        (cluster(&hosts, &account.settings).await, outbox::database().await, Mock::start().await);
    let (urls, ca) = (Vec::from_iter(servers.iter().map(Nats::url)), account.directory.path().join("ca.crt"));
    replace(secret.path(), "creds", strangers_creds());
    let setup = dev(manifests(&postgres, &outbox::spec())).argument(format!("--nats={}", urls.join(",")));
    let dev = setup.argument(format!("--nats-secret={}", secret.path().display())).service("svc", &svc).start().await;
    let is_held_by = async |words: &str| {
        until(words, async || flow(&dev, "default", "out", "BrokerUnavailable").await.to_string().contains(words)).await
    };
    is_held_by("certificate").await;
    replace(secret.path(), "ca.crt", fs::read(&ca).unwrap());
    is_held_by("authorization").await;
    replace(secret.path(), "creds", account.creds());
    insert(&database, "a", "0").await;
    svc.gets("POST /events", 1).await;

    let options = ConnectOptions::with_credentials(&account.creds()).unwrap().add_root_certificates(ca);
    let stream =
        jetstream::new(options.connect(&urls).await.unwrap()).get_stream("sagamesh_default_news").await.unwrap();
    assert_eq!(stream.cached_info().config.num_replicas, 3);
    let leader = stream.cached_info().cluster.clone().unwrap().leader.unwrap().replace('-', ".");
    let rows =
        "INSERT INTO outbox (type, aggregateid, payload) SELECT 'Told', 'a', to_jsonb(n) FROM generate_series(1, 60) n";
    database.batch_execute(rows).await.unwrap();
    servers.iter_mut().find(|server| leader == format!("n{}", server.host)).unwrap().server.stop("KILL").await;
    insert(&database, "a", "61").await;
    svc.gets("POST /events", 62).await;
    assert_eq!(bodies(&svc), Vec::from_iter((0..=61).map(|number| number.to_string())));
    assert_eq!(
        dev.metric(r#"sagamesh_flow_events_total{flow="default/sub",kind="Subscription",outcome="skipped"}"#).await,
        0.0
    );
}
