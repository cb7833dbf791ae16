//! The dishes' names and prices, in cents.

use std::collections::BTreeMap;

use axum::{
    Json, Router,
    http::StatusCode,
    routing::{get, post},
};

const DISHES: [(&str, &str, u32); 3] =
    [("d1", "Lentil soup", 650), ("d2", "Mushroom pie", 1200), ("d3", "Banquet", 25_000)];

pub fn router() -> Router {
    let names = BTreeMap::from(DISHES.map(|(id, name, _)| (id, name)));
    let quote = async |Json(wanted): Json<Vec<String>>| {
        let price = |id: &String| DISHES.iter().find(|dish| dish.0 == id).map(|dish| u64::from(dish.2));
        wanted.iter().map(price).sum::<Option<u64>>().map(Json).ok_or(StatusCode::NOT_FOUND)
    };
    Router::new().route("/menus/lunch", get(Json(names))).route("/menus/lunch/quotes", post(quote))
}
