//! `/admin/conflicts`.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::State;
use serde::Deserialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::domain::Seen;
use crate::domain::bulk::BulkRules;
use crate::domain::{self, Action, Deadline, ResolveCommand};
use crate::http::extract::{Body, Ids, JsonResult, ListQuery, Operator};
use crate::http::input;
use crate::http::state::HttpState;
use crate::json::Json;
use crate::service::filters::{ConflictFilter, Paging};
use crate::service::operators::conflicts::ConflictQueue;
use crate::txn::Mode;
use crate::view::{BulkView, ConflictView, Id, Page, id};

pub fn routes() -> OpenApiRouter<HttpState> {
    OpenApiRouter::new()
        .routes(routes!(list_conflicts))
        .routes(routes!(get_conflict))
        .routes(routes!(resolve_conflict))
        .routes(routes!(resolve_conflicts))
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Resolve {
    action: Action,
    note: Option<String>,
    /// The task's revision that the decision is based on.
    revision: Option<u32>,
    /// The `etag` that the decision is based on.
    etag: Option<String>,
    /// For `set`, with `result` and `error`.
    state: Option<domain::State>,
    /// Left out, the task keeps its result if its state stays the same. `null` removes the result.
    #[serde(default, deserialize_with = "input::given")]
    result: Option<Json>,
    #[serde(default, deserialize_with = "input::given")]
    error: Option<Json>,
    /// Keep the task's result even under another state.
    keep_result: Option<bool>,
    /// For `extend`: a duration from now, or `never`.
    #[serde(default, deserialize_with = "input::deadline")]
    #[schema(value_type = Option<String>)]
    deadline: Option<Deadline>,
    /// For `adopt`.
    client: Option<String>,
    /// For `bind`.
    #[serde(default, deserialize_with = "id")]
    #[schema(value_type = Option<Id>)]
    task_id: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct ResolveMany {
    filter: ConflictFilter,
    action: Action,
    note: Option<String>,
    #[serde(default)]
    dry_run: bool,
    /// The revision that a dry run showed, by conflict id. A task that has moved on, or is not listed, is left out.
    revisions: Option<BTreeMap<String, Option<u32>>>,
    /// The `etag` that a dry run showed, by conflict id. A task that has changed, or is not listed, is left out.
    etags: Option<BTreeMap<String, Option<String>>>,
    limit: Option<usize>,
    cursor: Option<String>,
    state: Option<domain::State>,
    /// Left out, the task keeps its result if its state stays the same. `null` removes the result.
    #[serde(default, deserialize_with = "input::given")]
    result: Option<Json>,
    #[serde(default, deserialize_with = "input::given")]
    error: Option<Json>,
    /// Keep the task's result even under another state.
    keep_result: Option<bool>,
    #[serde(default, deserialize_with = "input::deadline")]
    #[schema(value_type = Option<String>)]
    deadline: Option<Deadline>,
    client: Option<String>,
}

/// List conflicts
#[utoipa::path(
    get, path = "/admin/conflicts", tag = "admin", params(ConflictFilter, Paging),
    responses((status = 200, description = "One page", body = Page<ConflictView>)),
)]
async fn list_conflicts(
    State(conflicts): State<Arc<ConflictQueue>>,
    _: Operator,
    ListQuery(filter, paging): ListQuery<ConflictFilter, true>,
) -> JsonResult<Page<ConflictView>> {
    Ok(axum::Json(conflicts.list(filter, paging).await?))
}

/// Read a conflict
#[utoipa::path(
    get, path = "/admin/conflicts/{id}", tag = "admin", params(("id" = String, Path)),
    responses((status = 200, description = "The conflict", body = ConflictView)),
)]
async fn get_conflict(
    State(conflicts): State<Arc<ConflictQueue>>,
    _: Operator,
    Ids(id): Ids<String>,
) -> JsonResult<ConflictView> {
    Ok(axum::Json(conflicts.get(&id).await?))
}

/// Resolve a conflict
#[utoipa::path(
    post, path = "/admin/conflicts/{id}/resolve", tag = "admin", params(("id" = String, Path)), request_body = Resolve,
    responses((status = 200, description = "The conflict, resolved", body = ConflictView)),
)]
async fn resolve_conflict(
    State(conflicts): State<Arc<ConflictQueue>>,
    Operator(by): Operator,
    Ids(id): Ids<String>,
    body: Body<Resolve>,
) -> JsonResult<ConflictView> {
    let Resolve {
        action,
        note,
        revision,
        etag,
        keep_result,
        state,
        result,
        error,
        deadline,
        client,
        task_id,
    } = body.value;
    Ok(axum::Json(
        conflicts
            .resolve(
                &id,
                ResolveCommand {
                    action,
                    by,
                    note,
                    seen: Seen { revision, etag },
                    keeps_result: keep_result == Some(true),
                    keeps_error: false,
                    state,
                    result,
                    error,
                    deadline,
                    client,
                    task_id,
                },
            )
            .await?,
    ))
}

/// Resolve one page of the conflicts that match a filter
#[utoipa::path(
    post, path = "/admin/conflicts/resolve", tag = "admin", request_body = ResolveMany,
    responses((status = 200, description = "What was done, or would be", body = BulkView)),
)]
async fn resolve_conflicts(
    State(conflicts): State<Arc<ConflictQueue>>,
    Operator(by): Operator,
    body: Body<ResolveMany>,
) -> JsonResult<BulkView> {
    let ResolveMany {
        filter,
        action,
        note,
        dry_run,
        revisions,
        etags,
        keep_result,
        limit,
        cursor,
        state,
        result,
        error,
        deadline,
        client,
    } = body.value;
    let command = ResolveCommand {
        keeps_result: keep_result == Some(true),
        note,
        state,
        result,
        error,
        deadline,
        client,
        ..ResolveCommand::new(action, by)
    };
    let rules = &mut BulkRules::from_maps(revisions, etags);
    Ok(axum::Json(
        conflicts
            .resolve_many(filter, Paging { limit, cursor }, Mode::unless_dry_run(dry_run), command, rules)
            .await?,
    ))
}
