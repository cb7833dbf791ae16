//! `travel-services [ADDRESS]` serves the travel example's three services from one process, with state in memory.

use std::{collections::HashMap, sync::Arc};

use axum::{
    Json, Router,
    extract::{Path, State},
    http::{HeaderMap, StatusCode, header},
    response::IntoResponse,
    routing::{get, put},
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

type Shared<T> = State<Arc<Mutex<T>>>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::io::Result<()> {
    let flights = Router::new().route("/flights/{id}", get(read_flight).put(write_flight)).with_state(Arc::default());
    let seats = Router::new()
        .route("/seats/{flight}", get(list_seats).delete(free_all_seats))
        .route("/seats/{flight}/{seat}/{holder}", put(take_seat).delete(free_seat))
        .with_state(Arc::default());
    let loyalty = Router::new().route("/miles/{member}", get(read_miles).post(add_miles)).with_state(Arc::default());
    let address = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:8080".into());
    axum::serve(tokio::net::TcpListener::bind(address).await?, flights.merge(seats).merge(loyalty)).await
}

/// Read and written whole, so two writers could lose each other's update.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Flight {
    cancelled: bool,
    passengers: Vec<String>,
}

/// Each with its version.
type Flights = HashMap<String, (Flight, u32)>;

fn etag(version: u32) -> String {
    format!("\"{version}\"")
}

async fn read_flight(State(flights): Shared<Flights>, Path(id): Path<String>) -> impl IntoResponse {
    let (flight, version) = flights.lock().get(&id).cloned().unwrap_or_default();
    ([(header::ETAG, etag(version))], Json(flight))
}

async fn write_flight(
    State(flights): Shared<Flights>,
    Path(id): Path<String>,
    headers: HeaderMap,
    Json(new): Json<Flight>,
) -> StatusCode {
    let mut flights = flights.lock();
    let (flight, version) = flights.entry(id).or_default();
    if headers.get(header::IF_MATCH).is_some_and(|expected| *expected != etag(*version)) {
        return StatusCode::PRECONDITION_FAILED;
    }
    (*flight, *version) = (new, *version + 1);
    StatusCode::OK
}

/// The holder of each seat, by flight.
type Seats = HashMap<String, HashMap<String, String>>;
type Seat = Path<(String, String, String)>;

async fn list_seats(State(seats): Shared<Seats>, Path(flight): Path<String>) -> impl IntoResponse {
    Json(seats.lock().get(&flight).cloned().unwrap_or_default())
}

async fn take_seat(State(seats): Shared<Seats>, Path((flight, seat, holder)): Seat) -> StatusCode {
    let is_theirs = *seats.lock().entry(flight).or_default().entry(seat).or_insert_with(|| holder.clone()) == holder;
    if is_theirs { StatusCode::OK } else { StatusCode::CONFLICT }
}

async fn free_seat(State(seats): Shared<Seats>, Path((flight, seat, holder)): Seat) {
    seats.lock().entry(flight).or_default().retain(|taken, by| (taken, &*by) != (&seat, &holder));
}

async fn free_all_seats(State(seats): Shared<Seats>, Path(flight): Path<String>) {
    seats.lock().remove(&flight);
}

type Miles = HashMap<String, i64>;

#[derive(Deserialize)]
struct Change {
    add: i32,
}

async fn read_miles(State(miles): Shared<Miles>, Path(member): Path<String>) -> Json<i64> {
    Json(miles.lock().get(&member).copied().unwrap_or(0))
}

/// Takes a difference and not a total, so changes give the same result in any order.
async fn add_miles(State(miles): Shared<Miles>, Path(member): Path<String>, Json(change): Json<Change>) {
    *miles.lock().entry(member).or_default() += i64::from(change.add);
}
