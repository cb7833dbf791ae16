//! With the operator up.

mod checkout;
mod destinations;
mod load;
mod pods;
mod trust;

use sagamesh_tests::{
    dev::{phase, policy, resource, saga, tells},
    until,
};
use serde_json::json;

use crate::kubernetes::*;
