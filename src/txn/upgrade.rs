//! Rewrites a record of format 1 in format 2. Its keys, ids and notification bodies stay the same.

use smallvec::smallvec;

use super::error::{Error, Result};
use super::storage::Storage;
use crate::schema::{BlobTable, Defect, indexes, keys, v1, v2};
use crate::store::{Commit, IndexChange, Key, Stored};

impl Storage {
    /// Upgrades the record, unless someone else has by now.
    pub(super) async fn upgrade(&self, key: Key) -> Result<()> {
        let Some(stored) = self.read(&[key]).await?.pop().flatten().filter(|stored| v1::is_v1(&stored.value))
        else {
            return Ok(());
        };
        let commit = self.prepare_upgrade(key, stored).await?;
        self.env
            .store
            .commit(self.env.new_version(), vec![commit])
            .await
            .into_iter()
            .try_for_each(|result| result.map(drop))?;
        Ok(())
    }

    /// The one commit that replaces a record of format 1, its large values and its index entries.
    pub async fn prepare_upgrade(&self, key: Key, stored: Stored) -> Result<Commit> {
        let damaged = || self.bad(Defect::Damaged.at(key));
        let original = v1::Record::decode(key, &stored.value).map_err(|_| damaged())?;
        // An instance of format 1 could not record the delivery that it is making, and it would be made again.
        if original.is_leased(self.env.now()) {
            return Err(Error::Busy("an instance of the previous release is delivering this notification"));
        }
        let mut commit = Commit {
            partition: key.partition(),
            preconditions: smallvec![(key, Some(stored.version))],
            ..Commit::default()
        };
        commit.writes.extend(original.values(key).into_iter().map(|value| (value, None)));
        if let Some(borrower) = original.borrower(key) {
            self.repay(borrower, &mut commit).await?;
        }

        let (old, values) = self.read_v1(key, &stored).await?;
        let v1::Upgraded { record, blobs } = self.convert(key, old, values).await?;
        let (value, table) =
            v2::encode(key, &record, &BlobTable::default(), |id| blobs.get(id)).map_err(|_| damaged())?;
        commit.writes.push((key, Some(value)));
        for (blob_key, blob) in table.external().filter_map(|(id, new)| Some((keys::blob(key, id), new?))) {
            commit.writes.push((blob_key, Some(v2::encode_blob(blob_key, blob))));
        }
        let entries = indexes::entries(key, &record);
        let outdated = original.entries(key).into_iter().filter(|entry| !entries.contains(entry));
        commit
            .index_changes
            .extend(outdated.map(|(index, entry)| (index, entry.member(), IndexChange::Remove)));
        // Entries that stay are added again, so that the store notes their queues as having work.
        commit
            .index_changes
            .extend(entries.into_iter().map(|(index, entry)| (index, entry.member(), IndexChange::Add)));
        Ok(commit)
    }

    /// Gives a task's result to the notification that borrows it. That notification stays in format 1,
    /// because an instance of that format may be delivering it.
    async fn repay(&self, borrower: Key, commit: &mut Commit) -> Result<()> {
        let stored = self.env.store.read(&[borrower]).await?.pop().flatten();
        commit.preconditions.push((borrower, stored.as_ref().map(|stored| stored.version)));
        let Some(stored) = stored else { return Ok(()) };
        let Some(original) =
            v1::Record::decode(borrower, &stored.value).ok().filter(|old| old.lender(borrower).is_some())
        else {
            return Ok(());
        };
        let (repaid, _) = self.read_v1(borrower, &stored).await?;
        commit.writes.extend(original.values(borrower).into_iter().map(|value| (value, None)));
        commit.writes.push((
            borrower,
            Some(repaid.encode_notification().map_err(|defect| self.bad(defect.at(borrower)))?),
        ));
        Ok(())
    }
}
