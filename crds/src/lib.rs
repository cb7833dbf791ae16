//! Sagamesh's resources: their types and defaults, their validation, and the `${...}` templates in them. No I/O.

pub mod circuit_policy;
pub mod defaults;
pub mod definitions;
mod duration;
pub mod events;
pub mod expression;
pub mod gateway;
mod json;
pub mod manifest;
pub mod namespace;
pub mod saga;
pub mod saga_run;
mod sections;
pub mod sign_in;
pub mod template;
mod validation;

pub use duration::Duration;
pub use json::Json;
pub use sections::{Allowed, Backoff, FreeForm, Status};
pub use validation::{ValidationError, ValidationErrors, refuse_nulls};

pub const API_VERSION: &str = "sagamesh.io/v1alpha1";
/// A resource may read a Secret of its namespace that has this label with the value `true`.
pub const READABLE_LABEL: &str = "sagamesh.io/readable";
