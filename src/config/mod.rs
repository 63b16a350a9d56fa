//! The config file: read once, checked whole, and then immutable.

mod calls;
mod catch_up;
mod clients;
mod encryption;
mod error;
mod fields;
mod inputs;
mod keys;
mod kinds;
mod load;
mod model;
mod origin;
mod outbound;
mod query;
mod reading;
mod scalars;
mod secrets;
mod server;
mod signature;
mod source;
mod store;
mod submit;
mod table;
mod template;
mod values;
mod warnings;

pub use error::ConfigError;
pub(crate) use inputs::Inputs;
pub use model::Config;
pub(crate) use model::{Client, Notify, Role, Token, TokenDigest};
pub(crate) use origin::{CONFIG_VARIABLE, ConfigOrigin};
pub(crate) use server::ServerSettings;
pub(crate) use table::{PLAIN, is_plain};
pub(crate) use values::SourceValues;

/// The commented config that `settlehook init` writes, with markers in place of its secrets.
pub const EXAMPLE: &str = include_str!("../../config/settlehook.example.toml");

#[cfg(test)]
mod tests;
