//! What an instance tells about itself: metrics, recent activity and logs.

mod logs;
mod metrics;
mod recent;

pub use logs::{LogFormat, Logs};
pub use metrics::{Gauges, Metrics};
pub use recent::{Minute, Rejection, clip};
