//! Names in Redis, and the call of the commit script.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use redis::Cmd;
use sha1::{Digest, Sha1};

use crate::store::{Entry, Key, Token, Txn};

/// The names within one hash tag: `PREFIX:{SHARD}:` and then `r:KEY`, `i:INDEX`, `format` or `fence`.
pub struct Shard {
    stem: String,
}

impl Shard {
    pub fn new(prefix: &str, number: usize) -> Self {
        Self { stem: format!("{prefix}:{{{number}}}:") }
    }

    /// A key that routes to this shard's slot.
    pub fn route(&self) -> &str {
        &self.stem
    }

    pub fn named(&self, name: &str) -> String {
        [&self.stem, name].concat()
    }

    pub fn index(&self, index: &str) -> String {
        [&self.stem, "i:", index].concat()
    }

    pub fn record(&self, key: &Key) -> String {
        let mut name = String::with_capacity(self.stem.len() + 36);
        name.push_str(&self.stem);
        name.push_str("r:");
        URL_SAFE_NO_PAD.encode_string(key.bytes(), &mut name);
        name
    }

    pub fn key_of(record: &[u8]) -> Option<Key> {
        Key::from_bytes(&URL_SAFE_NO_PAD.decode(record.rsplit(|byte| *byte == b':').next()?).ok()?)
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

static INTAKE: LazyLock<Script> = LazyLock::new(|| Script::new("#!lua"));
static UPKEEP: LazyLock<Script> = LazyLock::new(|| Script::new("#!lua flags=allow-oom"));

/// Transactions of one shard, sent as one call that lands whole or not at all.
pub struct Call<'a> {
    pub shard: &'a Shard,
    pub token: Token,
    pub txns: Vec<&'a Txn>,
    /// Write something in any case, so that a `WAIT` behind the call has something to wait for.
    pub fence: bool,
}

impl Call<'_> {
    /// `cached` trusts the server to know the script.
    pub fn command(&self, cached: bool) -> Cmd {
        let script = if self.txns.iter().any(|txn| txn.intake) { &INTAKE } else { &UPKEEP };
        let guards = || self.txns.iter().flat_map(|txn| &txn.guards);
        let writes = || self.txns.iter().flat_map(|txn| &txn.writes);
        let sets = || writes().filter_map(|(key, value)| Some((key, value.as_ref()?)));
        let deletes = || writes().filter(|(_, value)| value.is_none()).map(|(key, _)| key);
        let mut indexes: BTreeMap<&str, [Vec<&Entry>; 2]> = BTreeMap::new();
        for (index, entry, add) in self.txns.iter().flat_map(|txn| &txn.entries) {
            indexes.entry(index).or_default()[usize::from(!add)].push(entry);
        }

        let set_count = sets().count() + usize::from(self.fence);
        let key_count = guards().count() + set_count + deletes().count() + indexes.len();
        let size: usize = sets().map(|(_, value)| value.len()).sum();
        let mut command = Cmd::with_capacity(key_count * 4, size + key_count * 160);
        if cached {
            command.arg("EVALSHA").arg(&script.sha1)
        } else {
            command.arg("EVAL").arg(&script.text)
        };

        command.arg(key_count);
        for key in guards().map(|(key, _)| key).chain(sets().map(|(key, _)| key)) {
            command.arg(self.shard.record(key));
        }
        command.arg(self.fence.then(|| self.shard.named("fence")));
        deletes().for_each(|key| _ = command.arg(self.shard.record(key)));
        indexes.keys().for_each(|index| _ = command.arg(self.shard.index(index)));

        let expected: Vec<u8> = guards().flat_map(|(_, token)| token.unwrap_or_default()).collect();
        command
            .arg(&self.token[..])
            .arg(expected)
            .arg(set_count)
            .arg(deletes().count())
            .arg(u8::from(self.fence));
        sets().for_each(|(_, value)| _ = command.arg([&self.token[..], value].concat()));
        command.arg(self.fence.then_some(&self.token[..]));
        for [adds, removes] in indexes.values() {
            command.arg(adds.len()).arg(removes.len());
            adds.iter().chain(removes).for_each(|entry| _ = command.arg(&*entry.bytes()));
        }
        command
    }
}
