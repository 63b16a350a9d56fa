//! Work on the store as a whole: export, import, check, repair, and the upgrade from format 1.

mod check;
mod error;
mod export;
mod import;
mod queues;
mod repair;
mod scan;
mod sweep;

pub use check::check;
pub use error::MaintenanceError;
pub use export::Export;
#[cfg(any(test, fuzzing))]
pub use import::check_export;
pub use import::import;
pub use queues::{Serving, queue_counts, unserved};
pub use repair::repair;
pub use sweep::sweep;
