//! The answer to a wish to cancel, which is the same for clients and operators.

use axum::Json;
use axum::http::StatusCode;

use crate::view::TaskView;

pub type CancelResponse = (StatusCode, Json<TaskView>);

pub fn cancel_response(task: TaskView) -> CancelResponse {
    (if task.state.is_terminal() { StatusCode::OK } else { StatusCode::ACCEPTED }, Json(task))
}
