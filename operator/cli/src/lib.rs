//! The `sagamesh` command.

pub mod client;
mod cluster;
pub mod commands;
pub mod dev;
pub mod doctor;
pub mod drill;
mod files;
pub mod show;
mod yaml;
