//! The sources of the config file, and those that platforms make from its templates.

pub mod lookup;
pub mod manage;
