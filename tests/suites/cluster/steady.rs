//! With the operator up.

mod bank;
mod barrier;
mod chart;
mod checkout;
mod command_line;
mod delivery;
mod destinations;
mod doctor;
mod evidence;
mod load;
mod monitoring;
mod namespaces;
mod networks;
mod pods;
mod trust;

use sagamesh_tests::{
    dev::{phase, policy, resource, saga, tells},
    kubernetes::*,
    until,
};
use serde_json::json;
