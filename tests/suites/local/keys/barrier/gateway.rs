//! A gateway in front of a barrier.

use sagamesh_tests::{client::Call, dev::resource};

use super::*;

fn door(backend: &str) -> String {
    resource("ApiGateway", "door", &format!("routes: [{{backends: [{{name: {backend}}}]}}]"))
}

#[tokio::test]
async fn a_repeat_goes_to_the_same_backend_to_be_settled_and_to_no_other() {
    let (service, other, address) = (Service::start().await, Mock::start().await, (private_address(), 8000).into());
    let mut dev = service
        .setup(&door("pay"))
        .service("other", &other)
        .argument(format!("--gateway=door={address}"))
        .start()
        .await;
    reaches(&dev, UNAVAILABLE, 0.0).await;
    let charge = async |key| Call::new(address, "shop", CHARGE).key(key).send().await.brief();

    service.mock.on(CHARGE, [reply(500), hang_up(), reply(402), hang_up()]);
    assert_eq!(charge("committed").await, "500");
    service.commit(1, Some("{}")).await;
    assert_eq!(charge("committed").await, "200 replayed");

    assert_eq!(charge("died").await, "502 upstream-failed");
    assert_eq!((charge("died").await.as_str(), service.mock.count(CHARGE)), ("402", 3));

    assert_eq!(charge("moved").await, "502 upstream-failed");
    dev.edit(&(manifests(&service.postgres.url(), "", "") + &door("other"))).await;
    until("the route has moved", async || {
        Call::new(address, "shop", "GET /").send().await;
        other.count("GET /") > 0
    })
    .await;
    assert_eq!((charge("moved").await.as_str(), other.count(CHARGE)), ("502 outcome-unknown", 0));
}
