//! Names in Redis, and the call of the commit script.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::BufMut;
use redis::{Cmd, RedisWrite};
use sha1::{Digest, Sha1};

use crate::store::contract::{Commit, Index, IndexChange, Member, Version};
use crate::store::key::Key;

/// The base64 of the longest key is shorter than this.
const MAX_KEY_NAME: usize = 48;

/// The names within one hash tag: `PREFIX:{SHARD}:` and then `r:KEY`, `i:INDEX`, `heads`, `format` or `fence`.
pub struct Shard {
    stem: String,
    /// Whether the last probe could not reach it, although it reached others.
    is_down: AtomicBool,
}

impl Shard {
    pub fn new(prefix: &str, number: usize) -> Self {
        Self { stem: format!("{prefix}:{{{number}}}:"), is_down: AtomicBool::new(false) }
    }

    pub fn is_down(&self) -> bool {
        self.is_down.load(Relaxed)
    }

    pub fn set_down(&self, is_down: bool) {
        self.is_down.store(is_down, Relaxed);
    }

    /// A key that routes to this shard's slot.
    pub fn route(&self) -> &str {
        &self.stem
    }

    pub fn named(&self, name: &str) -> String {
        [&self.stem, name].concat()
    }

    /// The sorted set of the shard's queues that are not empty, by the time of their first member.
    pub fn heads(&self) -> String {
        self.named("heads")
    }

    pub fn index(&self, index: &str) -> String {
        [&self.stem, "i:", index].concat()
    }

    /// Adds the name of a key to a command.
    pub fn add_key(&self, command: &mut Cmd, key: &Key) {
        let mut name = [0; MAX_KEY_NAME];
        let length = URL_SAFE_NO_PAD.encode_slice(key.bytes(), &mut name).unwrap_or_default();
        let parts = [self.stem.as_bytes(), b"r:", &name[..length]];
        let mut argument = command.bufmut_for_next_arg(parts.iter().map(|part| part.len()).sum());
        parts.iter().for_each(|part| argument.put_slice(part));
    }

    pub fn key_of(record: &[u8]) -> Option<Key> {
        Key::from_bytes(&URL_SAFE_NO_PAD.decode(record.rsplit(|byte| *byte == b':').next()?).ok()?)
    }

    pub fn index_name_of(index: &[u8]) -> Option<String> {
        Some(std::str::from_utf8(index).ok()?.split_once("}:i:")?.1.into())
    }
}

struct Script {
    text: String,
    sha1: String,
}

impl Script {
    fn new(shebang: &str) -> Self {
        let text = format!("{shebang}\n{}", include_str!("commit.lua"));
        Self { sha1: hex::encode(Sha1::digest(&text)), text }
    }
}

static NEEDS_ROOM: LazyLock<Script> = LazyLock::new(|| Script::new("#!lua"));
static RUNS_WHEN_FULL: LazyLock<Script> = LazyLock::new(|| Script::new("#!lua flags=allow-oom"));

/// Commits of one shard, sent as one call that is carried out whole or not at all.
pub struct ScriptCall<'a> {
    pub shard: &'a Shard,
    pub version: Version,
    pub commits: Vec<&'a Commit>,
    /// Whether to write something in any case, so that a `WAIT` behind the call has something to wait for.
    pub fence: bool,
}

#[derive(Default)]
struct IndexChanges<'a> {
    added: Vec<&'a Member>,
    removed: Vec<&'a Member>,
}

impl ScriptCall<'_> {
    /// With `is_cached`, the server is trusted to know the script.
    pub fn command(&self, is_cached: bool) -> Cmd {
        let script =
            if self.commits.iter().any(|commit| commit.needs_room) { &NEEDS_ROOM } else { &RUNS_WHEN_FULL };
        let preconditions = || self.commits.iter().flat_map(|commit| &commit.preconditions);
        let writes = || self.commits.iter().flat_map(|commit| &commit.writes);
        let sets = || writes().filter_map(|(key, value)| Some((key, value.as_ref()?)));
        let deletes = || writes().filter(|(_, value)| value.is_none()).map(|(key, _)| key);
        let mut indexes: BTreeMap<&Index, IndexChanges> = BTreeMap::new();
        for (index, member, change) in self.commits.iter().flat_map(|commit| &commit.index_changes) {
            let changes = indexes.entry(index).or_default();
            match change {
                IndexChange::Add => changes.added.push(member),
                IndexChange::Remove => changes.removed.push(member),
            }
        }

        let set_count = sets().count() + usize::from(self.fence);
        let key_count = preconditions().count() + set_count + deletes().count() + indexes.len() + 1;
        let size: usize = sets().map(|(_, value)| value.len()).sum();
        let mut command = Cmd::with_capacity(key_count * 4, size + key_count * 160);
        if is_cached {
            command.arg("EVALSHA").arg(&script.sha1)
        } else {
            command.arg("EVAL").arg(&script.text)
        };

        command.arg(key_count);
        for key in preconditions().map(|(key, _)| key).chain(sets().map(|(key, _)| key)) {
            self.shard.add_key(&mut command, key);
        }
        command.arg(self.fence.then(|| self.shard.named("fence")));
        deletes().for_each(|key| self.shard.add_key(&mut command, key));
        indexes.keys().for_each(|index| _ = command.arg(self.shard.index(&index.name)));
        command.arg(self.shard.heads());

        let expected: Vec<u8> =
            preconditions().flat_map(|(_, version)| version.unwrap_or_default()).collect();
        command
            .arg(&self.version[..])
            .arg(expected)
            .arg(set_count)
            .arg(deletes().count())
            .arg(u8::from(self.fence));
        for (_, value) in sets() {
            let mut argument = command.bufmut_for_next_arg(self.version.len() + value.len());
            argument.put_slice(&self.version);
            argument.put_slice(value);
        }
        command.arg(self.fence.then_some(&self.version[..]));
        for (index, IndexChanges { added, removed }) in &indexes {
            command.arg(if index.is_queue { &*index.name } else { "" }).arg(added.len()).arg(removed.len());
            added.iter().chain(removed).for_each(|member| _ = command.arg(&member[..]));
        }
        command
    }
}
