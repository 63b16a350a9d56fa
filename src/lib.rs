//! x
mod domain;
mod store;
mod source;
mod config;
