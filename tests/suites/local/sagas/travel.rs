//! The travel example.

use futures::future::join_all;
use sagamesh_tests::{
    binary, private_address,
    process::{Process, command},
    repository,
};

use super::*;

/// `loyalty` is the example's own, unless a mock stands in for it.
async fn start(loyalty: Option<&Mock>) -> (Dev, Process) {
    let address = std::net::SocketAddr::new(private_address(), 8080);
    let services = Process::spawn(command(binary("travel-services")).arg(address.to_string()));
    let manifests = std::fs::read_to_string(repository().join("examples/travel/manifests/sagas.yaml")).unwrap();
    let dev = dev(manifests)
        .at("flights", address)
        .at("seats", address)
        .at("loyalty", loyalty.map_or(address, |mock| mock.address))
        .start()
        .await;
    until("the services listen", async || dev.call("seats", "GET /seats/0").send().await.status == 200).await;
    (dev, services)
}

async fn book(dev: &Dev, flight: &str, seat: usize) -> String {
    phase(&dev.run(&format!("book/{flight}-{seat}"), json!({"flight": flight, "seat": seat, "member": "m"})).await)
}

#[tokio::test]
async fn bookings_and_a_cancellation_that_start_together_lose_no_update() {
    let (dev, _services) = start(None).await;
    let read = async |service, path: &str| dev.call(service, &format!("GET {path}")).send().await.json();
    let flies = join_all((0..10).map(|seat| book(&dev, "flies", seat)));
    let rivals = join_all((0..10).map(|seat| book(&dev, "cancelled", seat)));
    let (flies, rivals, cancellation) =
        tokio::join!(flies, rivals, dev.run("cancel-flight/1", json!({"flight": "cancelled"})));

    assert!(flies.iter().all(|phase| phase == "Completed") && phase(&cancellation) == "Completed");
    let booked_in_time = rivals.iter().filter(|phase| *phase == "Completed").count();
    assert_eq!(cancellation["output"]["refunded"].as_array().unwrap().len(), booked_in_time);
    assert_eq!(read("flights", "/flights/flies").await["passengers"].as_array().unwrap().len(), 10);
    assert_eq!(read("flights", "/flights/cancelled").await, json!({"cancelled": true, "passengers": []}));
    assert_eq!((read("seats", "/seats/cancelled").await, read("loyalty", "/miles/m").await), (json!({}), json!(5000)));
}

#[tokio::test]
async fn a_write_from_outside_any_saga_is_not_overwritten() {
    let (loyalty, slow) = (Mock::start().await, Gate::default());
    loyalty.on("POST /miles/m", [reply(200).after(&slow)]);
    let (dev, _services) = start(Some(&loyalty)).await;
    let meddle = async {
        loyalty.gets("POST /miles/m", 1).await;
        let write = dev.call("flights", "PUT /flights/f").header("content-type", "application/json");
        write.body(json!({"cancelled": true, "passengers": []})).send().await;
        slow.open();
    };
    assert_eq!(tokio::join!(book(&dev, "f", 1), meddle).0, "Compensated");
    assert_eq!(dev.call("flights", "GET /flights/f").send().await.json()["cancelled"], true);
}
