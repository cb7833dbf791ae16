//! With the operator up.

mod checkout;
mod destinations;
mod load;
mod pods;
mod trust;

use sagamesh_tests::{
    dev::{phase, policy, resource, saga, tells},
    kubernetes::*,
    until,
};
use serde_json::json;
