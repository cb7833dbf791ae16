//! The soak, in short. Its audit asserts that no start is lost, and that money and stock add up.

use sagamesh_tests::{
    event_soak,
    soak::{Options, Services, run},
};

async fn soak(store: &str, services: Services) {
    let refuse_writes = services != Services::Idempotent;
    let report =
        run(Options { store: store.into(), services, checkouts: 500, kill_every: 50, seed: 1, refuse_writes }).await;
    println!("{report}");
    assert!(report.completed > 0 && report.compensated > 0, "{report}");
    assert!(services != Services::Idempotent || report.stuck == 0, "{report}");
}

#[tokio::test(flavor = "multi_thread")]
async fn on_sqlite() {
    for services in [Services::Bare, Services::Idempotent] {
        soak("sqlite", services).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn of_events() {
    let options = event_soak::Options { store: "sqlite".into(), events: 2000, kill_every: 200, seed: 1 };
    println!("{}", event_soak::run(options).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn on_postgres() {
    for services in [Services::Probed, Services::Idempotent] {
        soak("postgres", services).await;
    }
}
