//! What operators decide, and what they watch.

pub mod backups;
pub mod bulk;
pub mod bulk_items;
pub mod conflicts;
pub mod resolve_many;
pub mod sessions;
pub mod status;
