//! Resolves many conflicts in one call.

use std::collections::BTreeMap;

use futures_util::future::join_all;

use super::conflicts::ConflictQueue;
use crate::domain::Seen;
use crate::domain::bulk::BulkRules;
use crate::domain::{Action, Record, Refusal, ResolveCommand};
use crate::service::filters::{ConflictFilter, Paging};
use crate::service::tasks::options::validate_command;
use crate::txn::{Error, Mode, Result};
use crate::view::{BulkView, ConflictView, Page, ids};

impl ConflictQueue {
    /// Resolves one page of the open conflicts that match. One that refuses holds back no other.
    pub async fn resolve_many(
        &self,
        filter: ConflictFilter,
        paging: Paging,
        mode: Mode,
        command: ResolveCommand,
        rules: &mut BulkRules,
    ) -> Result<BulkView> {
        let action = command.action;
        if matches!(action, Action::Bind | Action::Auto) {
            return Err(Refusal::Invalid(format!("`{action}` cannot be applied to many conflicts")).into());
        }
        let Page { items, next } = self.list(filter, paging).await?;
        let dry_run = mode == Mode::DryRun;
        let mut done = BulkView { dry_run, matched: items.len(), next, ..BulkView::default() };
        let mut chosen = Vec::new();
        for (position, conflict) in items.iter().enumerate() {
            match rules.check(action, &conflict.candidate()) {
                Ok(()) => chosen.push(position),
                Err(why) => done.skipped.push(conflict.skipped(why)),
            }
        }
        let mut results = if action == Action::Replay && !dry_run {
            self.replay_in_order(&items, chosen, &command, rules).await
        } else {
            let is_guarded = rules.guards(action);
            let mut by_record = BTreeMap::<_, Vec<_>>::new();
            for position in chosen {
                by_record.entry(ids::parse_conflict(&items[position].id)?.0).or_default().push(position);
            }
            let records = by_record
                .into_values()
                .map(|positions| self.resolve_in_turn(&items, positions, &command, is_guarded, mode));
            join_all(records.collect::<Vec<_>>()).await.into_iter().flatten().collect()
        };
        results.sort_by_key(|(position, _)| *position);
        for (position, result) in results {
            match result {
                Ok(conflict) => {
                    if !dry_run {
                        rules.note_own_change(&conflict.candidate());
                    }
                    done.items.push(conflict);
                }
                Err(error @ Error::Store(_)) => return Err(error),
                Err(error) => done.skipped.push(items[position].skipped(error.to_string())),
            }
        }
        done.resolved = if dry_run { 0 } else { done.items.len() };
        Ok(done)
    }

    /// Resolves the conflicts of one record. Each is decided on what the one before has left.
    async fn resolve_in_turn(
        &self,
        conflicts: &[ConflictView],
        positions: Vec<usize>,
        command: &ResolveCommand,
        is_guarded: bool,
        mode: Mode,
    ) -> Vec<(usize, Result<ConflictView>)> {
        let mut results = Vec::new();
        let mut left_at = None;
        for position in positions {
            let conflict = &conflicts[position];
            let seen = if is_guarded {
                left_at.clone().unwrap_or(conflict.candidate().seen)
            } else {
                Seen::default()
            };
            let command = ResolveCommand { seen, ..command.clone() };
            let result = if mode == Mode::DryRun {
                let blank = Record::new(conflict.source.as_str().into(), None);
                validate_command(&self.records, command, &blank)
                    .await
                    .map(|_| conflict.clone())
                    .map_err(Error::from)
            } else {
                self.resolve(&conflict.id, command).await
            };
            left_at = result.as_ref().map_or(left_at, |resolved| Some(resolved.candidate().seen));
            results.push((position, result));
        }
        results
    }

    /// Each unreadable callback has a record of its own, and its task is known only once it has been read.
    /// So they go one by one, in the order in which they arrived.
    async fn replay_in_order(
        &self,
        conflicts: &[ConflictView],
        mut positions: Vec<usize>,
        command: &ResolveCommand,
        rules: &mut BulkRules,
    ) -> Vec<(usize, Result<ConflictView>)> {
        positions.sort_by_key(|position| conflicts[*position].opened_at);
        let mut results = Vec::new();
        for position in positions {
            let result = self.resolve_under(Some(rules), &conflicts[position].id, command.clone()).await;
            let is_store_down = matches!(result, Err(Error::Store(_)));
            results.push((position, result));
            if is_store_down {
                break;
            }
        }
        results
    }
}
