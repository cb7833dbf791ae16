//! The soak, in short. Its audit asserts that no start is lost, and that money and stock add up.

use sagamesh_tests::{
    event_soak,
    soak::{Options, Report, Services, run},
};

async fn soak(store: &str, services: Services) -> Report {
    let (refuse_writes, chaos) = (services != Services::Idempotent, Default::default());
    let report = run(Options {
        store: store.into(),
        services,
        checkouts: 500,
        kill_every: 50,
        seed: 1,
        refuse_writes,
        work_ms: 10,
        chaos,
    })
    .await;
    println!("{report}");
    assert!(report.completed > 0 && report.compensated > 0, "{report}");
    assert!(services != Services::Idempotent || report.stuck == 0, "{report}");
    report
}

async fn soak_events(events: u64, barrier: bool) {
    let options = event_soak::Options {
        store: "sqlite".into(),
        events,
        kill_every: 200,
        seed: 1,
        barrier,
        chaos: Default::default(),
    };
    println!("{}", event_soak::run(options).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn on_sqlite() {
    for services in [Services::Bare, Services::Idempotent] {
        soak("sqlite", services).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn of_events() {
    soak_events(2000, false).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn on_postgres() {
    for services in [Services::Probed, Services::Idempotent] {
        soak("postgres", services).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn with_a_barrier_no_run_is_flagged() {
    let report = soak("postgres", Services::Barrier).await;
    assert!(report.stuck + report.unconfirmed == 0 && report.tombstones > 0, "{report}");
}

#[tokio::test(flavor = "multi_thread")]
async fn with_a_barrier_no_event_is_flagged() {
    soak_events(1600, true).await;
}
