//! A correctly signed callback that could not be read.

use super::callback::Arrival;
use super::conflict::Conflicts;
use super::ids::{EventId, TaskId};
use super::time::Time;

/// What is known of such a callback when it arrives.
#[derive(Clone, Debug)]
pub struct UnreadableCallback {
    pub arrival: Arrival,
    pub parse_error: String,
    pub task_id: Option<TaskId>,
    pub event_id: Option<EventId>,
    pub event_type: Option<String>,
}

/// The subject of the record that keeps it. There is one record for each distinct body, and the record's
/// journal has the callback itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Unreadable {
    pub conflicts: Conflicts,
    pub expires_at: Time,
    /// For a batch that is stored whole, the tasks of its items. The erasure of any of them erases the batch.
    pub tasks_in_batch: Vec<TaskId>,
}
