//! Reads the `[store]` table.

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::keys;
use super::table::{PLAIN, Result, Table, Value, is_plain};
use crate::store::{PostgresSettings, RedisSettings, Settings};

/// PostgreSQL silently cuts a longer name.
const MAX_SCHEMA_BYTES: usize = 63;

pub fn store(root: &Table) -> Result<Settings> {
    let table = root.table("store")?.only(keys::STORE)?;
    let wait_replicas = table.or("wait_replicas", 0, |value| value.integer(0..=64))?;
    let plain = |text: &str| {
        if is_plain(&text.replace(':', "_")) { Ok(text.to_owned()) } else { Err(format!("must be {PLAIN}")) }
    };
    let prefix = table.optional("prefix", |value| value.parsed(plain))?;
    let refuse = |keys: &[&str], why: &str| {
        let mut set = keys.iter().filter(|key| **key != "wait_replicas" || wait_replicas > 0);
        set.find_map(|key| table.get(key)).map_or(Ok(()), |value| Err(value.error(why)))
    };

    let Some(url) = table.get("url") else {
        refuse(
            &["sentinel_username", "sentinel_password", "wait_replicas"],
            "is only for Redis; add `url`, or remove it",
        )?;
        refuse(
            &["ca_file", "assume_synced", "schema"],
            "is not for the embedded store; add `url`, or remove it",
        )?;
        return Ok(Settings::Embedded(table.or("path", table.folder().join("data"), Value::path)?));
    };
    refuse(&["path"], "cannot stand beside `url`; keep one of them")?;
    let assume_synced = table.or("assume_synced", false, Value::flag)?;
    let ca = table.optional("ca_file", |value| certificates(value, value.file()?))?;

    if PostgresSettings::is_meant_by(&url.secret()?) {
        refuse(&["prefix"], "is only for Redis; on PostgreSQL, use `schema`")?;
        refuse(
            &["wait_replicas"],
            "is only for Redis; on PostgreSQL, set the server's `synchronous_standby_names`",
        )?;
        refuse(&["sentinel_username", "sentinel_password"], "is only for Redis; remove it")?;
        let mut postgres = url.parsed_secret(PostgresSettings::parse)?;
        postgres.assume_synced = assume_synced;
        postgres.schema = table.or("schema", postgres.schema.clone(), schema)?;
        let ca = match &postgres.root_file {
            Some(file) => {
                refuse(&["ca_file"], "cannot stand beside the URL's sslrootcert; keep one of them")?;
                Some(certificates(&url, url.read(&table.folder().join(file))?)?)
            }
            None => ca,
        };
        return Ok(Settings::Postgres(postgres.trusting(ca).map_err(|why| url.error(why))?.into()));
    }

    refuse(&["schema"], "is only for PostgreSQL; on Redis, use `prefix`")?;
    let redis = url.parsed_secret(RedisSettings::parse)?;
    if !redis.tls {
        refuse(&["ca_file"], "needs a URL with TLS, such as rediss://")?;
    }
    Ok(Settings::Redis(Box::new(RedisSettings {
        wait_replicas,
        prefix: prefix.unwrap_or(redis.prefix),
        assume_synced,
        sentinel_username: table.optional("sentinel_username", Value::secret)?,
        sentinel_password: table.optional("sentinel_password", Value::secret)?,
        ca,
        ..redis
    })))
}

fn schema(value: &Value) -> Result<String> {
    value.parsed(|name| match is_plain(name) && name.len() <= MAX_SCHEMA_BYTES && !name.starts_with("pg_") {
        true => Ok(name.to_owned()),
        false => {
            Err("must be 1 to 63 letters, digits, `_`, `-` and `.`, and must not begin with `.` or `pg_`")
        }
    })
}

fn certificates(named_by: &Value, pem: Vec<u8>) -> Result<Vec<u8>> {
    match CertificateDer::from_pem_slice(&pem) {
        Ok(_) => Ok(pem),
        Err(_) => Err(named_by.error("must name a file of PEM certificates")),
    }
}
