//! What the API and the notifications show of the records. These names and fields are a promise.

mod batch;
mod callback;
mod catch_up;
mod conflict;
pub mod ids;
mod message;
mod notification;
mod page;
mod source;
mod summary;
mod task;
mod timeline;
mod words;

pub use batch::{BatchAck, ItemAck};
pub use callback::{CallbackDetails, CallbackView, RerunView};
pub use catch_up::CatchUpView;
pub use conflict::{BulkView, ConflictState, ConflictView, ParkedView, SideView};
pub use message::{EventBody, render_message};
pub use notification::{NotificationView, PulledView, ReceiptOutcome, ReceiptView, ReplayedView, subject_of};
pub use page::{Items, Page};
pub use source::{ReencryptedView, SourceView};
pub use summary::{
    Backlog, BadRecordCounts, BreakerState, BreakersView, ConflictCounts, PauseView, RateLimitView,
    RejectionView, StoreView, Summary, Unserved,
};
pub use task::{Ack, AttemptView, ErasedView, RequestView, TaskView};
pub use timeline::{Happening, Timeline, TimelineDetails, TimelineItem, timeline};
pub(crate) use words::api_words;
pub use words::{Id, id, parse_end, parse_moment};
