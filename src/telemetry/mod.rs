//! What an instance tells about itself: metrics and recent activity.

mod metrics;
mod recent;

pub use metrics::{Gauges, Metrics};
pub use recent::{Minute, Rejection, clip};
