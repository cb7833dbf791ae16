//! The `sagamesh` command.

pub mod client;
pub mod commands;
pub mod dev;
pub mod doctor;
pub mod drill;
mod files;
mod forward;
pub mod show;
mod yaml;
