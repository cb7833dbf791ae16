//! The `sagamesh` command.

pub mod client;
pub mod commands;
pub mod dev;
mod files;
pub mod show;
