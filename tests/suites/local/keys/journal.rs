//! What a sidecar that is killed still knows.

use std::{net::SocketAddr, path::PathBuf};

use sagamesh_sidecar::pod::PROXY_PORT;
use sagamesh_tests::{
    client::Call,
    eventually,
    layout::{Layout, Service},
    process::Process,
};
use tokio::process::Command;

use super::*;

const CHARGE: &str = "POST /charge";

/// The shipped sidecar on both sides of a call.
struct Mesh {
    pay: Mock,
    operator: Process,
    sidecar: Process,
    commands: [Command; 2],
    journal: PathBuf,
    proxy: SocketAddr,
    _rest: (Process, Layout, TestStore, tempfile::TempDir),
}

impl Mesh {
    async fn start() -> Self {
        let (store, directory) = (TestStore::new().await, tempfile::tempdir().unwrap());
        let [address, pod, caller] = [(); 3].map(|()| private_address());
        let (pay, mut layout) = (Mock::start_at((pod, 8080).into()).await, Layout::new(store.location()));
        let policy = Some(serde_json::json!({"idempotency": {}}));
        layout.services.push(Service { name: "pay".into(), pods: vec![pay.address], has_sidecars: true, policy });
        layout.callers.push(caller);
        let mut commands = [layout.operator(directory.path(), address), layout.sidecar(directory.path(), pod, address)];
        let [operator, sidecar] = commands.each_mut().map(Process::spawn);
        let callers = Process::spawn(&mut layout.sidecar(directory.path(), caller, address));
        let (journal, proxy) = (layout.journal(pod).unwrap(), (caller, PROXY_PORT).into());
        let mesh =
            Self { pay, operator, sidecar, commands, journal, proxy, _rest: (callers, layout, store, directory) };
        let warm_up = async || Call::new(proxy, "pay", "POST /").key("first").try_send().await;
        until("a keyed call passes", async || warm_up().await.is_ok_and(|response| response.status == 200)).await;
        until("its page is cleared", async || mesh.pages().is_empty()).await;
        mesh
    }

    fn charge(&self) -> Call {
        Call::new(self.proxy, "pay", CHARGE).key("k")
    }

    fn pages(&self) -> String {
        std::fs::read_dir(&self.journal)
            .unwrap()
            .map(|page| std::fs::read_to_string(page.unwrap().path()).unwrap().replace('\0', ""))
            .collect()
    }

    /// The first response to a repeat that the ledger decides.
    async fn repeat(&self) -> (String, String) {
        let decided = async || {
            let response = self.charge().send().await;
            let is_decided = response.status < 300 || response.brief() == "502 outcome-unknown";
            is_decided.then(|| (response.brief(), response.text().into()))
        };
        eventually("the ledger decides", decided).await
    }
}

#[tokio::test]
async fn a_claim_that_never_left_is_released() {
    let mut mesh = Mesh::start().await;
    // The claim waits in the operator's socket, and is granted to a sidecar that is no more.
    mesh.operator.signal("STOP");
    tokio::spawn(mesh.charge().try_send());
    until("the claim is noted", async || mesh.pages().contains("Asking")).await;
    let admin = (mesh.pay.address.ip(), sagamesh_sidecar::pod::ADMIN_PORT).into();
    // The sidecar has one thread, so by its response to this it has sent the claim.
    Call::new(admin, "sidecar", "GET /readyz").send().await;
    mesh.sidecar.stop("KILL").await;
    mesh.operator.signal("CONT");
    mesh.sidecar = Process::spawn(&mut mesh.commands[1]);
    assert_eq!((mesh.repeat().await.0.as_str(), mesh.pay.count(CHARGE)), ("200", 1));
}

#[tokio::test]
async fn a_response_that_the_ledger_never_got_is_recorded_and_then_wiped() {
    let (mut mesh, slow) = (Mesh::start().await, Gate::default());
    mesh.pay.on(CHARGE, [reply(201).body("ch-1").after(&slow)]);
    tokio::spawn(mesh.charge().try_send());
    mesh.pay.gets(CHARGE, 1).await;
    mesh.operator.stop("KILL").await;
    slow.open();
    until("the response is noted", async || mesh.pages().contains("Ended")).await;
    mesh.sidecar.stop("KILL").await;
    [mesh.operator, mesh.sidecar] = mesh.commands.each_mut().map(Process::spawn);
    assert_eq!((mesh.repeat().await, mesh.pay.count(CHARGE)), (("201 replayed".into(), "ch-1".into()), 1));
    until("the journal is empty", async || mesh.pages().is_empty()).await;
}

#[tokio::test]
async fn a_call_that_had_left_stays_in_doubt() {
    let mut mesh = Mesh::start().await;
    mesh.pay.on(CHARGE, [silence(), reply(200)]);
    tokio::spawn(mesh.charge().try_send());
    mesh.pay.gets(CHARGE, 1).await;
    mesh.sidecar.stop("KILL").await;
    mesh.sidecar = Process::spawn(&mut mesh.commands[1]);
    assert_eq!((mesh.repeat().await.0.as_str(), mesh.pay.count(CHARGE)), ("502 outcome-unknown", 1));
}

#[tokio::test]
async fn dev_keeps_its_journals_beside_its_store() {
    let (pay, directory) = (Mock::start().await, tempfile::tempdir().unwrap());
    let store = format!("--store={}", directory.path().join("runs.db").display());
    let mut dev = dev(policy("pay", "idempotency: {}")).service("pay", &pay).argument(store).start().await;
    pay.on(CHARGE, [silence()]);
    tokio::spawn(dev.call("pay", CHARGE).key("k").try_send());
    pay.gets(CHARGE, 1).await;
    let page = || std::fs::read_to_string(directory.path().join("runs.db.journals/pay.0/0")).unwrap().replace('\0', "");
    assert!(page().contains("Leaving"));
    dev.restart("KILL").await;
    until("the ledger has been told", async || page().is_empty()).await;
}
