//! What is allowed in a config, but is probably not what its author meant.

use super::model::Config;
use crate::domain::Recipient;
use crate::store::Settings;

const MIN_SECRET_BYTES: usize = 16;

impl Config {
    /// Each warning is a sentence that names the fix.
    pub(crate) fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for (name, policy) in self.policies() {
            let forwarded_to = policy.client.iter().filter(|_| !policy.forward.is_empty());
            let forwarded_to = forwarded_to.map(|grant| (&grant.client, "gets the `forward` of"));
            let subscribers =
                policy.subscribers.iter().map(|subscriber| (&subscriber.grant.client, "subscribes to"));
            for (client, relation) in forwarded_to.chain(subscribers) {
                if !self.recipients.receives(&Recipient::Client(client.clone())) {
                    warnings.push(format!(
                        "the client `{client}` {relation} `{name}`, but has neither `notify` nor `pull`; \
                         its notifications are stored as `unsent` until you add one and replay them"
                    ));
                }
            }
        }
        warnings.extend(self.sources.values().flat_map(|source| source.warnings.clone()));
        warnings.extend(self.templates.values().flat_map(|template| template.warnings.clone()));
        if self.policies().next().is_none() {
            warnings.push(
                "there is no source, so every callback is refused; add a `[sources.NAME]` table".into(),
            );
        }
        for (recipient, _) in self.pushed().filter(|(_, notify)| {
            notify.endpoint.keys.iter().any(|key| key.expose().len() < MIN_SECRET_BYTES)
        }) {
            warnings.push(format!(
                "the secret that signs the notifications of `{recipient}` is short enough to be guessed; \
                 use `whsec_` followed by what `openssl rand -base64 32` prints"
            ));
        }
        warnings.extend(crate::outbound::trust_warning());
        if matches!(&self.store, Settings::Redis(redis) if redis.is_insecure) {
            warnings.push("`store.url` ends in #insecure, so anyone on the way to Redis could pose as it; put its certificate in `store.ca_file`".into());
        }
        let operators = self.operators.iter().map(|(name, operator)| (name.as_str(), &operator.tokens));
        for (name, tokens) in
            operators.chain(self.clients.values().map(|client| (&*client.name, &client.tokens)))
        {
            let is_public = self.server.addresses().1.is_none();
            let least = if is_public { MIN_SECRET_BYTES } else { MIN_SECRET_BYTES / 2 };
            if tokens.iter().any(|token| token.expose().len() < least) {
                let exposure = if is_public { "the API shares the public port, and " } else { "" };
                warnings.push(format!(
                    "{exposure}the token of `{name}` is short enough to be guessed; \
                     use what `openssl rand -hex 24` prints"
                ));
            }
        }
        warnings
    }
}
