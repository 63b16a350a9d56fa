//! Makes, lists, deletes and re-encrypts the stored sources.

use std::sync::Arc;

use derive_new::new;
use futures_util::future::try_join_all;

use super::lookup::{KnownSource, Sources};
use crate::config::{Client, Config, PLAIN, SourceValues, is_plain};
use crate::domain::stored_source::StoredSource;
use crate::domain::task::Created;
use crate::domain::{Refusal, SourceName};
use crate::json::Json;
use crate::schema::keys;
use crate::service::filters::{Paging, SourceFilter};
use crate::service::states::States;
use crate::txn::{Error, Result, Update, WhenFull};
use crate::view::{Page, ReencryptedView, SourceView};

const AT_ONCE: usize = 64;

#[derive(new)]
pub struct SourceManager {
    states: Arc<States>,
    sources: Arc<Sources>,
}

impl SourceManager {
    /// The values are checked by building the source, so that nothing unusable is stored.
    pub async fn put(
        &self,
        client: &Client,
        name: &SourceName,
        values: Json,
    ) -> Result<(Created, SourceView)> {
        let config = self.states.config.get();
        authorize(client, name, &config)?;
        let template = config.template_of(name).filter(|_| is_plain(name) && !name.ends_with('.'));
        let template =
            template.ok_or_else(|| Refusal::Invalid(format!("the name must be TEMPLATE.ID, in {PLAIN}")))?;
        let parsed = SourceValues::parse(&values).map_err(Refusal::Invalid)?;
        template
            .check_names(&parsed)
            .and_then(|()| template.build(name, &parsed, &config))
            .map_err(Refusal::Invalid)?;

        let sealed = config.encryption.encrypt(name, values.text().as_bytes(), self.states.env.random());
        let sealed = bytes::Bytes::from(sealed.ok_or(Error::Busy("the values cannot be encrypted"))?);
        let stored = self.states.update(
            update_of(name, WhenFull::Refuse),
            move |stored: &mut Option<StoredSource>, cx| {
                let (created, created_at) =
                    stored.as_ref().map_or((Created::Now, cx.now), |old| (Created::Before, old.created_at));
                Ok((
                    created,
                    stored
                        .insert(StoredSource { sealed: sealed.clone(), created_at, updated_at: cx.now })
                        .clone(),
                ))
            },
        );
        let (created, stored) = stored.await?;
        self.note_change(name, client, "source stored").await;
        Ok((created, SourceView::new(name, &stored, None)))
    }

    /// Deleting what is not there succeeds, so that a call can be repeated.
    pub async fn delete(&self, client: &Client, name: &SourceName) -> Result<()> {
        authorize(client, name, &self.states.config.get())?;
        self.states
            .update(
                update_of(name, WhenFull::Allow),
                |stored: &mut Option<StoredSource>, _| Ok(stored.take()),
            )
            .await?;
        self.note_change(name, client, "source deleted").await;
        Ok(())
    }

    /// Without a `client`, an operator is asking.
    pub async fn get(&self, client: Option<&Client>, name: &SourceName) -> Result<SourceView> {
        let config = self.states.config.get();
        client.map(|client| authorize(client, name, &config)).transpose()?;
        self.sources.refresh().await?;
        Ok(view_of(&*self.sources.known(name).ok_or(Refusal::NotFound("source"))?, &config))
    }

    /// In the order of their names. A client gets only the sources of the templates that it manages.
    pub async fn list(
        &self,
        client: Option<&Client>,
        filter: SourceFilter,
        paging: Paging,
    ) -> Result<Page<SourceView>> {
        let is_allowed =
            |template: &str| client.is_none_or(|client| client.manages.iter().any(|own| own == template));
        if client.is_some_and(|client| client.manages.is_empty())
            || !filter.template.as_deref().is_none_or(is_allowed)
        {
            return Err(not_managed().into());
        }
        self.sources.refresh().await?;
        let mut found = self.sources.all_known();
        found.retain(|known| {
            is_allowed(known.name.template())
                && filter.matches(&known.name, known.stored.created_at)
                && paging.cursor.as_deref().is_none_or(|last| *known.name > *last)
        });
        found.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        let limit = paging.limit()?;
        let next = (found.len() > limit).then(|| found[limit - 1].name.to_string());
        let mut items = Vec::new();
        for known in found.iter().take(limit) {
            items.push(view_of(known, &self.states.config.get()));
            // Showing a source's error means building it, which takes a moment.
            tokio::task::yield_now().await;
        }
        Ok(Page { items, next })
    }

    /// Moves every source to the first key. A source that is changed meanwhile keeps that change.
    pub async fn reencrypt(&self) -> Result<ReencryptedView> {
        self.sources.refresh().await?;
        let key_id = self.states.config.get().encryption.first_key_id();
        let mut view = ReencryptedView { key_id, ..ReencryptedView::default() };
        for some in self.sources.all_known().chunks(AT_ONCE) {
            let ends = try_join_all(
                some.iter().map(|known| self.reencrypt_one(known.name.clone())).collect::<Vec<_>>(),
            );
            for (known, was_moved) in some.iter().zip(ends.await?) {
                match was_moved {
                    Some(true) => view.moved += 1,
                    Some(false) => view.unchanged += 1,
                    None => view.undecryptable.push(known.name.to_string()),
                }
            }
        }
        Ok(view)
    }

    /// Says whether the source was moved, or gives `None` if no key decrypts it.
    async fn reencrypt_one(&self, name: SourceName) -> Result<Option<bool>> {
        let (config, env) = (self.states.config.get(), self.states.env.clone());
        let moved = self.states.update(
            update_of(&name, WhenFull::Allow),
            move |stored: &mut Option<StoredSource>, _| {
                let Some(stored) = stored else { return Ok(Some(false)) };
                Ok(config.encryption.decrypt(&name, &stored.sealed).and_then(|decrypted| {
                    if !decrypted.has_first_key {
                        // Each run of this closure draws its own nonce, since it may see other values.
                        stored.sealed =
                            config.encryption.encrypt(&name, &decrypted.plain, env.random())?.into();
                    }
                    Some(!decrypted.has_first_key)
                }))
            },
        );
        moved.await
    }

    /// If this read fails, the next refresh brings the change.
    async fn note_change(&self, name: &SourceName, client: &Client, what: &str) {
        tracing::info!(source = &**name, client = &*client.name, "{what}");
        _ = self.sources.refresh_one(name).await;
    }
}

fn authorize(client: &Client, name: &SourceName, config: &Config) -> Result<(), Refusal> {
    if !client.manages.iter().any(|template| template == name.template()) {
        Err(not_managed())
    } else if config.sources.contains_key(name) {
        Err(Refusal::Taken("the config file has a source of this name"))
    } else {
        Ok(())
    }
}

fn not_managed() -> Refusal {
    Refusal::Forbidden("this client does not manage that template".into())
}

fn update_of(name: &SourceName, when_full: WhenFull) -> Update {
    Update::new(keys::source(name), when_full).belonging_to(name, None)
}

fn view_of(known: &KnownSource, config: &Arc<Config>) -> SourceView {
    SourceView::new(&known.name, &known.stored, known.source(config).err())
}
