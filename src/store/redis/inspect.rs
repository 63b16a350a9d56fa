//! Asks each primary whether it can keep what it acknowledges.

use std::collections::HashMap;

use futures_util::future::try_join_all;
use redis::{InfoDict, cmd, from_redis_value};

use super::connection::{Connection, Primary};
use super::settings::{RedisSettings, Topology};
use crate::store::contract::{Durability, DurabilityLevel, StoreError};

type Finding = (DurabilityLevel, String);

/// Refuses a server that may evict our keys, and reports the weakest persistence.
pub async fn inspect(connection: &Connection, settings: &RedisSettings) -> Result<Durability, StoreError> {
    let findings =
        connection.primaries().iter().map(|primary| inspect_primary(connection, primary, settings));
    let (level, detail) = try_join_all(findings)
        .await?
        .into_iter()
        .max()
        .unwrap_or_else(|| grade(None, &HashMap::new(), settings));
    let kind = match settings.topology {
        Topology::Tcp(_) | Topology::Unix(_) => "standalone",
        Topology::Sentinel { .. } => "sentinel",
        Topology::Cluster(_) => "cluster",
    };
    Ok(Durability { kind, level, detail, wait_replicas: settings.wait_replicas })
}

async fn inspect_primary(
    connection: &Connection,
    primary: &Primary,
    settings: &RedisSettings,
) -> Result<Finding, StoreError> {
    // A managed server or a narrow ACL may refuse either command, which leaves the answer unknown.
    let info = match connection.ask(primary, &cmd("INFO")).await {
        // The rest of a Cluster can serve without one of its primaries.
        Err(error)
            if connection.is_cluster() && error.code() != Some("NOPERM") && error.code() != Some("ERR") =>
        {
            return Ok((DurabilityLevel::Unknown, "a primary of the Cluster does not answer".into()));
        }
        Err(error) if error.code().is_none() => return Err(error.into()),
        reply => reply.ok().and_then(|reply| from_redis_value::<InfoDict>(reply).ok()),
    };
    let field = |name| info.as_ref().and_then(|info| info.get::<String>(name));
    // The `volatile-` policies evict only keys that have a TTL, and none of ours has one.
    if let Some(policy) =
        field("maxmemory_policy").filter(|policy| policy != "noeviction" && !policy.starts_with("volatile-"))
    {
        return Err(StoreError::Misconfigured(format!(
            "Redis has `maxmemory-policy {policy}`, under which it may drop acknowledged events; \
             set `maxmemory-policy noeviction`"
        )));
    }
    if let Some(version) = field("redis_version").filter(|version| is_before_7(version)) {
        return Err(StoreError::Misconfigured(format!(
            "Redis {version} is too old; use Redis 7 or later, or Valkey"
        )));
    }
    if field("dragonfly_version").is_some() {
        return Err(StoreError::Misconfigured(
            "this server is Dragonfly, which cannot run settlehook's script; use Redis or Valkey".into(),
        ));
    }
    if settings.wait_replicas > 0
        && let Err(error) = connection.ask(primary, cmd("WAIT").arg(0).arg(1)).await
        && error.code() == Some("ERR")
        && error.to_string().contains("unknown command")
    {
        return Err(StoreError::Misconfigured(
            "this server has no WAIT command; remove `store.wait_replicas`".into(),
        ));
    }
    if field("upstash_version").is_some() {
        let why = "this server is Upstash, where a read can miss another connection's write; settlehook is not tested on it";
        return Ok((DurabilityLevel::Unknown, why.into()));
    }
    if field("cluster_enabled").as_deref() == Some("1") && !connection.is_cluster() {
        return Err(StoreError::Misconfigured(
            "this Redis is part of a Cluster; use a redis+cluster:// URL".into(),
        ));
    }
    let config = connection
        .ask(primary, cmd("CONFIG").arg("GET").arg("appendfsync").arg("no-appendfsync-on-rewrite"))
        .await;
    let config = config.ok().and_then(|reply| from_redis_value(reply).ok()).unwrap_or_default();
    Ok(grade(field("aof_enabled").as_deref(), &config, settings))
}

fn is_before_7(version: &str) -> bool {
    version.split('.').next().and_then(|major| major.parse::<u32>().ok()).is_some_and(|major| major < 7)
}

fn grade(aof_enabled: Option<&str>, config: &HashMap<String, String>, settings: &RedisSettings) -> Finding {
    use DurabilityLevel::{Synced, Unknown, Weak};
    let setting = |name: &str| config.get(name).map(String::as_str);
    match (aof_enabled, setting("appendfsync")) {
        (Some("0"), None) if settings.assume_synced => (
            Synced,
            "Redis reports that its append-only file is off, and only the config's `assume_synced` says that it keeps commits in another way".into(),
        ),
        (_, None) if settings.assume_synced => (Synced, "Redis does not tell its `appendfsync`, and the config has `assume_synced`".into()),
        (Some("0"), _) => (
            Weak,
            "the append-only file is off, so a restart of Redis loses acknowledged events; \
             set `appendonly yes` and `appendfsync always`"
                .into(),
        ),
        (Some(_), Some("always")) if setting("no-appendfsync-on-rewrite") == Some("yes") => (
            Weak,
            "Redis has `no-appendfsync-on-rewrite yes`, so a crash during a rewrite can lose the latest events; set it to `no`".into(),
        ),
        (Some(_), Some("always")) => (Synced, "Redis has `appendfsync always`".into()),
        (Some(_), Some(fsync)) => {
            (Weak, format!("Redis has `appendfsync {fsync}`, so a crash can lose the latest events; set `appendfsync always`"))
        }
        (Some(_), None) => (
            Unknown,
            "Redis does not tell its `appendfsync`; make sure that it is `always`, and then set `store.assume_synced`".into(),
        ),
        (None, _) => (Unknown, "Redis refuses INFO; make sure of `appendfsync always` and `maxmemory-policy noeviction`".into()),
    }
}
