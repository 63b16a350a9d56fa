//! Finds a source by its name, and keeps this instance's copy of the stored sources up to date.
//!
//! The copy holds every stored source in its encrypted form, which is small. A source is built when it is first used.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use derive_new::new;
use parking_lot::{Mutex, RwLock};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::config::{Config, SourceValues};
use crate::domain::stored_source::{SourceMarks, StoredSource};
use crate::domain::{Policy, Refusal, SourceName};
use crate::json::Json;
use crate::provider::Source;
use crate::schema::{indexes, keys};
use crate::service::live_config::LiveConfig;
use crate::store::{Key, Version};
use crate::txn::{Error, Result, SourceLookup, Storage, unless_unusable};

const REFRESH_EVERY: Duration = Duration::from_millis(500);
/// An older copy is refreshed before it is used, so that a change reaches every instance within two seconds.
const MAX_AGE: Duration = Duration::from_millis(1500);
/// All who ask for unknown names share one refresh in this time, which bounds what they cost the store.
const LEAST_GAP: Duration = Duration::from_millis(50);
/// A built source is dropped when it has not been used for between one and two of these.
const KEEP_BUILT: Duration = Duration::from_secs(120);
const BATCH: usize = 1000;
const UNUSABLE: &str = "this instance cannot use the source; `settlehook sources list` says why";

/// One version of a stored source.
pub struct KnownSource {
    pub name: SourceName,
    pub stored: StoredSource,
    /// This is cancelled when the source is changed or deleted.
    pub replaced: CancellationToken,
    /// This places its scheduled catch-ups within their interval.
    pub turn: u32,
    version: Version,
    built: Mutex<Option<Built>>,
}

struct Built {
    /// The config that it was built under.
    config: Weak<Config>,
    source: std::result::Result<Arc<Source>, String>,
    was_used: bool,
}

#[derive(Default)]
struct LocalCopy {
    /// `None` stands for a record that cannot be read.
    sources: BTreeMap<Key, Option<Arc<KnownSource>>>,
    /// When the latest refresh that succeeded began.
    as_of: Option<Instant>,
}

#[derive(Default)]
struct Refreshes {
    /// The marks that the copy is up to date with.
    marks: Option<SourceMarks>,
    /// The number of the latest refresh that has ended, and how it ended.
    latest: Option<(u64, Result<()>)>,
    not_before: Option<Instant>,
}

#[derive(new)]
pub struct Sources {
    storage: Arc<Storage>,
    config: Arc<LiveConfig>,
    #[new(default)]
    copy: RwLock<LocalCopy>,
    /// Only the holder of this lock changes the copy, so that an older read never replaces a newer one.
    #[new(default)]
    refreshes: tokio::sync::Mutex<Refreshes>,
    #[new(default)]
    refreshes_begun: AtomicU64,
}

impl KnownSource {
    /// The source under a config, or why it cannot be built.
    pub fn source(&self, config: &Arc<Config>) -> std::result::Result<Arc<Source>, String> {
        let mut built = self.built.lock();
        built.take_if(|built| built.config.as_ptr() != Arc::as_ptr(config));
        let built = built.get_or_insert_with(|| Built {
            config: Arc::downgrade(config),
            source: self.build(config).map(Arc::new),
            was_used: true,
        });
        built.was_used = true;
        built.source.clone()
    }

    fn build(&self, config: &Config) -> std::result::Result<Source, String> {
        if config.sources.contains_key(&self.name) {
            return Err("the config file has a source of this name, which is used in its place".into());
        }
        let template = config.template_of(&self.name).ok_or("this instance's config lacks its template")?;
        let decrypted = config.encryption.decrypt(&self.name, &self.stored.sealed);
        let values = decrypted.and_then(|decrypted| Json::from_stored(decrypted.plain));
        let values = values.ok_or("none of this instance's `encryption.keys` decrypts its values")?;
        template.build(&self.name, &SourceValues::parse(&values)?, config)
    }

    fn has_failed_to_build(&self) -> bool {
        self.built.lock().as_ref().is_some_and(|built| built.source.is_err())
    }
}

impl Sources {
    /// A name is refused as unknown only after a look at the store that began after this call did.
    pub async fn get(&self, name: &str) -> Result<Arc<Source>> {
        if let Some(source) = self.config.source(name).or_else(|| self.find(name).filter(|_| self.is_fresh()))
        {
            return Ok(source);
        } else if name.contains('.') {
            Box::pin(self.refresh()).await?;
        }
        let found = self.copy.read().sources.get(&keys::source(name)).cloned();
        match found {
            Some(known) => {
                known.and_then(|known| known.source(&self.config.get()).ok()).ok_or(Error::Busy(UNUSABLE))
            }
            None => Err(Refusal::NotFound("source").into()),
        }
    }

    pub fn config(&self) -> Arc<Config> {
        self.config.get()
    }

    /// A stored source, as of the latest refresh.
    pub fn known(&self, name: &str) -> Option<Arc<KnownSource>> {
        self.copy.read().sources.get(&keys::source(name)).cloned().flatten()
    }

    /// All stored sources as of the latest refresh, in no order.
    pub fn all_known(&self) -> Vec<Arc<KnownSource>> {
        self.copy.read().sources.values().flatten().cloned().collect()
    }

    /// Whether this instance does the work of a source, as far as it can tell without building that source.
    pub fn is_served(&self, name: &str, config: &Config) -> bool {
        let is_usable =
            |known: Arc<KnownSource>| config.template_of(name).is_some() && !known.has_failed_to_build();
        config.sources.contains_key(name) || self.known(name).is_some_and(is_usable)
    }

    /// The names of all sources, for a search that has to look in each.
    pub async fn names(&self) -> Result<Vec<SourceName>> {
        if !self.config.get().templates.is_empty() && !self.is_fresh() {
            self.refresh().await?;
        }
        Ok(self.known_names(|_| true))
    }

    /// The names of the sources whose policy is `wanted`, as of the latest refresh.
    pub fn known_names(&self, wanted: impl Fn(&Policy) -> bool) -> Vec<SourceName> {
        let config = self.config.get();
        let stored = self.all_known().into_iter().map(|known| known.name.clone());
        let stored = stored.filter(|name| !config.sources.contains_key(name));
        config.sources.keys().cloned().chain(stored).filter(|name| wanted(config.policy(name))).collect()
    }

    fn is_fresh(&self) -> bool {
        self.copy.read().as_of.is_some_and(|as_of| as_of.elapsed() < MAX_AGE)
    }

    /// Keeps the copy fresh, and frees the sources that are idle.
    pub async fn watch(self: Arc<Self>) {
        let mut swept_at = Instant::now();
        loop {
            _ = self.refresh().await;
            if swept_at.elapsed() > KEEP_BUILT {
                swept_at = Instant::now();
                for known in self.all_known() {
                    known.built.lock().take_if(|built| !std::mem::take(&mut built.was_used));
                }
            }
            sleep(REFRESH_EVERY).await;
        }
    }

    /// Brings in every change that was committed before this call.
    pub async fn refresh(&self) -> Result<()> {
        let begun_before = self.refreshes_begun.load(Ordering::SeqCst);
        let mut refreshes = self.refreshes.lock().await;
        if let Some((_, result)) = refreshes.latest.as_ref().filter(|(number, _)| *number > begun_before) {
            return result.clone();
        }
        if let Some(not_before) = refreshes.not_before.filter(|at| *at > Instant::now()) {
            sleep_until(not_before).await;
        }
        let (number, began) = (self.refreshes_begun.fetch_add(1, Ordering::SeqCst) + 1, Instant::now());
        refreshes.not_before = Some(began + LEAST_GAP);
        let result = self.read_changes(&mut refreshes.marks).await;
        if result.is_ok() {
            self.copy.write().as_of = Some(began);
        }
        refreshes.latest = Some((number, result.clone()));
        result
    }

    /// Reads one source again, which this instance has just changed.
    pub(super) async fn refresh_one(&self, name: &str) -> Result<()> {
        let mut refreshes = self.refreshes.lock().await;
        let key = keys::source(name);
        // If the store loses this change in a failover, its marks look as before, so the group has to be read again.
        refreshes.marks.iter_mut().for_each(|marks| marks.note_change(keys::group_of_source(key), b"unread"));
        self.load(&[key]).await
    }

    async fn read_changes(&self, seen: &mut Option<SourceMarks>) -> Result<()> {
        let stored = unless_unusable(self.storage.load_state::<SourceMarks>(keys::SOURCE_MARKS).await)?;
        let marks = stored.map(|found| found.map(|(_, marks)| marks).unwrap_or_default());
        let has_changed = |group| {
            seen.as_ref().zip(marks.as_ref()).is_none_or(|(seen, marks)| seen.differs_in(marks, group))
        };
        let changed: Vec<u8> = (0..=u8::MAX).filter(|group| has_changed(*group)).collect();
        let Some((first, last)) = changed.first().zip(changed.last()) else { return Ok(()) };

        // Those that the copy has are read too, because they may have been deleted.
        let mut keys: Vec<_> = self.copy.read().sources.keys().copied().collect();
        let mut range = indexes::sources_in_groups(*first, *last);
        loop {
            let entries = self.storage.entries(&indexes::SOURCES, &range, BATCH).await?;
            keys.extend(entries.iter().map(|entry| entry.key));
            let Some(last) = entries.get(BATCH - 1) else { break };
            range.continue_after(&last.member());
        }
        keys.retain(|key| changed.binary_search(&keys::group_of_source(*key)).is_ok());
        keys.sort_unstable();
        keys.dedup();
        for keys in keys.chunks(BATCH) {
            self.load(keys).await?;
        }
        *seen = marks;
        Ok(())
    }

    async fn load(&self, keys: &[Key]) -> Result<()> {
        for (found, key) in self.storage.read(keys).await?.into_iter().zip(keys) {
            let sources = &mut self.copy.write().sources;
            let known_version = sources.get(key).and_then(|known| Some(known.as_ref()?.version));
            let replaced = match found {
                Some(found) if Some(found.version) == known_version => continue,
                Some(found) => {
                    let known =
                        self.storage.decode_state(*key, &found).ok().flatten().map(|(name, stored)| {
                            let (replaced, built) = Default::default();
                            let [.., a, b, c, d] = key.prefix;
                            Arc::new(KnownSource {
                                name,
                                stored,
                                turn: u32::from_be_bytes([a, b, c, d]),
                                replaced,
                                version: found.version,
                                built,
                            })
                        });
                    sources.insert(*key, known)
                }
                None => sources.remove(key),
            };
            replaced.flatten().inspect(|old| old.replaced.cancel());
        }
        Ok(())
    }
}

impl SourceLookup for Sources {
    fn find(&self, name: &str) -> Option<Arc<Source>> {
        self.config.source(name).or_else(|| self.known(name)?.source(&self.config.get()).ok())
    }
}
