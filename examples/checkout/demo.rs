//! `cargo run --example checkout`: the checkout example on this machine, with no cluster.
//!
//! It starts the example's services and `sagamesh dev`, and then plays the shop's customers. Every figure that it
//! prints is read back from the services.

use std::{collections::HashMap, net::SocketAddr, time::Duration};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use http::{Method, Request, Response};
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use sagamesh_cli::{
    client::{Client, Target},
    dev::{Dev, Options},
    show,
};
use sagamesh_saga::RunView;
use serde_json::{Value, json};
use tokio::{
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};

const MANIFESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/checkout/manifests");

#[tokio::main]
async fn main() -> Result<()> {
    let mut addresses = HashMap::<&str, Vec<String>>::new();
    for name in ["bank", "orders", "coupons", "inventory", "payments", "payments", "courier"] {
        let bank = addresses.get("bank").map(|bank| format!("http://{}", bank[0])).unwrap_or_default();
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        addresses.entry(name).or_default().push(listener.local_addr()?.to_string());
        tokio::spawn(checkout_services::serve(listener, checkout_services::service(name, &bank, None).context(name)?));
    }
    let services = addresses.iter().map(|(name, addresses)| format!("--service={name}={}", addresses.join(",")));
    let options = ["dev", "-f", MANIFESTS, "--listen=127.0.0.1:0", "--proxy=127.0.0.1:0"].map(String::from);
    let dev = Dev::launch(Options::try_parse_from(options.into_iter().chain(services))?).await?;
    let target =
        Target { namespace: Some("shop".into()), server: Some(dev.api.to_string().parse()?), ..Target::default() };
    let shop = Shop { client: target.connect().await?, proxy: dev.proxy };

    println!("Six plain HTTP services run behind sidecars, payments as two replicas that never deduplicate.");
    println!("Every card starts with 10000 cents, and there are 100 kettles.");
    println!("\n1. An order that completes\n");
    shop.check_out("order-1", "card-1").await?;
    println!("\n2. A declined card: what was done is undone, in reverse\n");
    shop.check_out("order-2", "declined-1").await?;
    println!("\n3. A lost reply: payments charges the card, and its connection drops\n");
    shop.check_out("order-3", "lossy-1").await?;
    println!("\n   And outside any saga: a caller gives up waiting, and repeats its call with the same key\n");
    shop.give_up_and_repeat().await?;
    println!("\n4. A breaker that opens and recovers\n");
    shop.ride_out_an_outage().await?;
    println!("\nThe saga and the policies are in examples/checkout/manifests.");
    dev.stop().await;
    Ok(())
}

struct Shop {
    client: Client,
    proxy: SocketAddr,
}

impl Shop {
    async fn check_out(&self, id: &str, card: &str) -> Result<()> {
        let items = [json!({"sku": "kettle", "quantity": 2})];
        let input = json!({"items": items, "amount": 3000, "coupon": format!("for-{id}"), "card": card,
            "address": "1 Main Street"});
        let path = self.client.run("checkout", id);
        self.client.call::<RunView>(Method::PUT, &path, input.to_string(), 0).await?;
        let run: RunView = self.client.call(Method::GET, &path, String::new(), 60).await?;
        print!("{}\n   {}", show::history("   ", &run), show::headline(&run));
        let (stock, order) =
            (self.get("inventory", "/stock/kettle").await?, self.get("orders", &format!("/orders/{id}")).await?);
        println!(
            "   The order is {}, and {} kettles are left.",
            order["status"].as_str().unwrap_or("missing"),
            stock["available"]
        );
        self.show_card(card).await
    }

    async fn show_card(&self, card: &str) -> Result<()> {
        let statement = self.get("bank", &format!("/cards/{card}")).await?;
        let charges = statement["debits"].as_array().map_or(0, Vec::len);
        println!(
            "   The bank shows {charges} charge{} on {card}, which has {} cents.",
            if charges == 1 { "" } else { "s" },
            statement["balance"]
        );
        Ok(())
    }

    async fn give_up_and_repeat(&self) -> Result<()> {
        let charge = || {
            self.call(Method::POST, "payments", "/charges", json!({"order": "gift", "card": "slow-1", "amount": 1000}))
        };
        ensure!(timeout(Duration::from_secs(1), charge()).await.is_err(), "the slow card was not slow");
        println!("   POST payments/charges  no response after 1s; the caller hangs up");
        let response = charge().await?;
        let replayed = response.headers().get("idempotent-replayed").map_or(Ok("false"), |value| value.to_str())?;
        println!(
            "   POST payments/charges  {} {}, Idempotent-Replayed: {replayed}\n",
            response.status().as_u16(),
            response.body()
        );
        self.show_card("slow-1").await
    }

    async fn ride_out_an_outage(&self) -> Result<()> {
        self.estimate().await?;
        println!("   The courier starts to answer 500.");
        self.call(Method::PUT, "courier", "/outage", Value::Null).await?;
        for _ in 0..4 {
            self.estimate().await?;
        }
        println!("   The courier is well again, and is left alone until the breaker's 2s have passed.");
        self.call(Method::DELETE, "courier", "/outage", Value::Null).await?;
        self.estimate().await?;
        sleep(Duration::from_secs(2)).await;
        self.estimate().await
    }

    async fn estimate(&self) -> Result<()> {
        let response = self.call(Method::GET, "courier", "/estimate", Value::Null).await?;
        let source = if response.headers().contains_key("sagamesh-fallback") { "the fallback" } else { "the courier " };
        let metrics =
            sagamesh_net::telemetry::metrics_page().into_body().collect().await.map_err(anyhow::Error::from_boxed)?;
        let is_open =
            str::from_utf8(&metrics.to_bytes())?.contains("sagamesh_open_breakers{destination=\"shop/courier\"} 1");
        let (body, breaker) = (response.body().to_string(), if is_open { "open" } else { "closed" });
        println!("   GET courier/estimate  {body:16}  from {source}  breaker {breaker}");
        Ok(())
    }

    async fn get(&self, service: &str, path: &str) -> Result<Value> {
        Ok(self.call(Method::GET, service, path, Value::Null).await?.into_body())
    }

    /// Through the caller's sidecar.
    async fn call(&self, method: Method, service: &str, path: &str, body: Value) -> Result<Response<Value>> {
        let request = Request::builder().method(method).uri(path).header("host", service);
        let request = match body {
            Value::Null => request.body(String::new())?,
            _ => request
                .header("content-type", "application/json")
                .header("idempotency-key", "gift-1")
                .body(body.to_string())?,
        };
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(TcpStream::connect(self.proxy).await?)).await?;
        tokio::spawn(connection);
        let (head, body) = sender.send_request(request).await?.into_parts();
        Ok(Response::from_parts(head, serde_json::from_slice(&body.collect().await?.to_bytes()).unwrap_or_default()))
    }
}
