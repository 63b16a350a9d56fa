//! The answer to a callback that holds several events.

use serde::Serialize;
use utoipa::ToSchema;

use super::task::text_of;
use crate::domain::{EventId, Outcome, State, TaskId};

#[derive(Serialize, ToSchema)]
pub struct BatchAck {
    /// Always `batch`.
    pub outcome: Outcome,
    pub items: Vec<ItemAck>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ItemAck {
    pub outcome: Outcome,
    pub event_id: Option<String>,
    pub task_id: Option<String>,
    /// The task's state afterwards; null if it is not registered.
    pub state: Option<State>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conflict_id: Option<String>,
}

impl ItemAck {
    pub fn new(outcome: Outcome, event_id: Option<&EventId>, task_id: Option<&TaskId>) -> Self {
        Self {
            outcome,
            event_id: text_of(event_id),
            task_id: text_of(task_id),
            state: None,
            conflict_id: None,
        }
    }
}
