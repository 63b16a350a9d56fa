//! Cuts the power at any write of the embedded store, on a disk that then drops or tears what was not synced.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use redb::{BackendError, Database, StorageBackend};
use smallvec::smallvec;

use super::tables;
use crate::store::contract::{Commit, Index, IndexChange, Member, Range};
use crate::store::format::Format;
use crate::store::key::Key;

/// A disk writes this much either whole or not at all.
const SECTOR: usize = 512;
const KEYS: u8 = 40;
const INDEX: Index = Index::list("tasks");

#[derive(Debug, Default)]
struct Disk {
    synced: Vec<u8>,
    /// What a reader sees until the power is cut.
    cached: Vec<u8>,
    /// Each sector that was written since the last sync, in order and with its offset.
    unsynced: Vec<(usize, Vec<u8>)>,
    /// The power is cut after this many further writes and syncs.
    steps_left: u64,
}

#[derive(Clone, Debug, Default)]
struct Backend(Arc<Mutex<Disk>>);

impl Backend {
    fn step(&self, change: impl FnOnce(&mut Disk)) -> Result<(), BackendError> {
        let mut disk = self.0.lock().unwrap();
        disk.steps_left = disk.steps_left.checked_sub(1).ok_or(io::Error::other("the power is off"))?;
        change(&mut disk);
        Ok(())
    }

    /// Gives the disk as the next start finds it: with any part of the unsynced sectors.
    fn after_power_cut(&self, random: &mut fastrand::Rng) -> Self {
        let disk = self.0.lock().unwrap();
        let mut bytes = disk.synced.clone();
        let kept_share = [0.0, 0.1, 0.5, 0.95, 1.0][random.usize(0..5)];
        if random.bool() {
            bytes.resize(disk.cached.len(), 0);
        }
        for (offset, sector) in disk.unsynced.iter().filter(|_| random.f64() < kept_share) {
            if bytes.len() < offset + sector.len() {
                bytes.resize(disk.cached.len().max(offset + sector.len()), 0);
            }
            bytes[*offset..][..sector.len()].copy_from_slice(sector);
        }
        Self(Arc::new(Disk { synced: bytes.clone(), cached: bytes, ..Disk::default() }.into()))
    }

    fn open(&self, steps: u64) -> Result<Database, redb::DatabaseError> {
        self.0.lock().unwrap().steps_left = steps;
        Database::builder().create_with_backend(self.clone())
    }
}

impl StorageBackend for Backend {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.0.lock().unwrap().cached.len() as u64)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let disk = self.0.lock().unwrap();
        let found = disk.cached.get(offset as usize..offset as usize + out.len());
        out.copy_from_slice(found.ok_or(io::Error::other("past the end"))?);
        Ok(())
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        self.step(|disk| resize(&mut disk.cached, len as usize))
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        self.step(|disk| {
            disk.synced.clone_from(&disk.cached);
            disk.unsynced.clear();
        })
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.step(|disk| {
            disk.cached[offset as usize..][..data.len()].copy_from_slice(data);
            disk.unsynced.extend((offset as usize..).step_by(SECTOR).zip(data.chunks(SECTOR).map(Vec::from)));
        })
    }
}

/// `Vec::resize` is slow for megabytes in a build without optimisation.
fn resize(bytes: &mut Vec<u8>, len: usize) {
    bytes.extend_from_slice(&vec![0; len.saturating_sub(bytes.len())]);
    bytes.truncate(len);
}

/// The value of each key that has one. Exactly those keys are members of the index.
type Contents = BTreeMap<u8, Bytes>;

fn key(number: u8) -> Key {
    Key::from_bytes(&[[number; 16].as_slice(), b"t"].concat()).unwrap()
}

/// Draws a group of commits, and makes the same changes to `contents`.
fn draw_group(random: &mut fastrand::Rng, contents: &mut Contents) -> Vec<Commit> {
    let draw_commit = |_| {
        let number = random.u8(..KEYS);
        let size = [30, 1500, 20_000][random.usize(0..3)];
        let value = (random.u8(..5) > 0).then(|| Bytes::from(random.u64(..).to_be_bytes().repeat(size / 8)));
        let change = if value.is_some() { IndexChange::Add } else { IndexChange::Remove };
        contents.remove(&number);
        contents.extend(value.clone().map(|value| (number, value)));
        let index_changes = vec![(INDEX, Member::from_slice(&[number]), change)];
        Commit { writes: smallvec![(key(number), value)], index_changes, ..Commit::default() }
    };
    (0..4).map(draw_commit).collect()
}

fn read_all(database: &Database) -> Contents {
    let values = tables::read(
        &redb::ReadableDatabase::begin_read(database).unwrap(),
        &(0..KEYS).map(key).collect::<Vec<_>>(),
    )
    .unwrap();
    let contents: Contents =
        (0..KEYS).zip(values).filter_map(|(number, found)| Some((number, found?.value))).collect();
    let members = tables::range(database, &INDEX.name, &Range::all(), usize::MAX).unwrap();
    assert!(members.iter().map(|member| &member[0]).eq(contents.keys()), "the index matches the records");
    contents
}

#[test]
fn what_was_acknowledged_is_there_after_a_power_cut() {
    let (mut lost_groups, mut kept_groups) = (0, 0);
    for seed in 0..12 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut backend = Backend::default();
        tables::create(&backend.open(u64::MAX).unwrap(), &Format::current(1)).unwrap();
        let (mut acknowledged, mut attempted) = (Contents::new(), Contents::new());
        for cut in 0..30 {
            // With few steps, the power fails again while redb recovers from the last cut.
            let steps = if random.u8(..5) == 0 { random.u64(..8) } else { random.u64(..150) };
            match backend.open(steps) {
                Ok(database) => {
                    let found = read_all(&database);
                    assert!(found == acknowledged || found == attempted, "seed {seed}, cut {cut}");
                    lost_groups += u32::from(found != attempted);
                    kept_groups += u32::from(found != acknowledged);
                    (acknowledged, attempted) = (found.clone(), found);
                    while tables::commit(&database, [1; 8], &draw_group(&mut random, &mut attempted)).is_ok()
                    {
                        acknowledged = attempted.clone();
                    }
                }
                Err(error) => {
                    assert!(error.to_string().contains("power is off"), "seed {seed}, cut {cut}: {error}")
                }
            }
            backend = backend.after_power_cut(&mut random);
        }
    }
    assert!(lost_groups > 0 && kept_groups > 0, "the cuts fell both before and after a commit took effect");
}
