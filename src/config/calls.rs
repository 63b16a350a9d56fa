//! Reads what the tables of outbound calls have in common, and the `query` table.

use std::time::Duration;

use hyper::header::{AUTHORIZATION, HeaderName, HeaderValue};

use super::fields::field;
use super::keys;
use super::table::{Result, Table, Value};
use crate::domain::Retry;
use crate::domain::policy::Polling;
use crate::provider::oauth::{ClientAuth, OAuth2};
use crate::provider::{Endpoint, Field, HeaderTemplate, Placeholder, Query, UrlTemplate};

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
pub const DEFAULT_MAX_BODY: usize = 8 << 20;

/// The table of one kind of call.
pub struct CallTable<'a> {
    pub table: Table<'a>,
    /// The source's `query` table, which gives `base_url` and `account` where this one has none.
    pub query: Table<'a>,
    /// Says why a placeholder has no value in this kind of call.
    pub refuse: fn(&Placeholder) -> Option<&'static str>,
}

impl CallTable<'_> {
    /// The URL of a key that holds a full one, or a path that follows `base_url`.
    pub fn url(&self, value: &Value) -> Result<UrlTemplate> {
        let url = UrlTemplate::parse(&self.url_text(value)?).map_err(|why| value.error(why))?;
        let refusal = url.placeholders().find_map(self.refuse);
        refusal.map_or(Ok(url), |why| Err(value.error(why)))
    }

    /// `credentials` is the table that has `headers` and `oauth2`.
    pub fn endpoint(&self, credentials: &Table) -> Result<Endpoint> {
        let mut headers: Vec<(HeaderName, _)> = Vec::new();
        for (name, value) in credentials.table("headers")?.entries() {
            let name: HeaderName = name.parse().map_err(|_| value.error("is not the name of a header"))?;
            // The user's entries come last, and one can differ from the preset's in its case alone.
            headers.retain(|(known, _)| *known != name);
            headers.push((name, self.header(&value)?));
        }
        let oauth2 = self.oauth2(credentials)?;
        if oauth2.is_some() && headers.iter().any(|(name, _)| name == AUTHORIZATION) {
            return Err(credentials
                .table("oauth2")?
                .error("cannot stand beside an `Authorization` header; keep one of them"));
        }
        Ok(Endpoint {
            url: self.url(&self.table.required("url")?)?,
            headers,
            oauth2,
            timeout: self.table.or("timeout", DEFAULT_TIMEOUT, Value::duration)?,
            max_body: self.table.or("max_body", DEFAULT_MAX_BODY, Value::size)?,
        })
    }

    fn url_text(&self, value: &Value) -> Result<String> {
        let mut text = value.secret()?.trim().to_owned();
        if text.starts_with('/') {
            let base = self
                .inherited("base_url")
                .ok_or_else(|| self.table.error("needs the key `base_url`; add it"))?;
            text.insert_str(0, base.secret()?.trim().trim_end_matches('/'));
        }
        if text.contains("{account}") {
            let why = "needs `account`: the account or `owner/repository` that the provider's URLs name";
            text = text.replace(
                "{account}",
                &self.inherited("account").ok_or_else(|| self.table.error(why))?.secret()?,
            );
        }
        Ok(text)
    }

    fn inherited(&self, key: &str) -> Option<Value<'_>> {
        self.table.get(key).or_else(|| self.query.get(key))
    }

    fn header(&self, value: &Value) -> Result<HeaderTemplate> {
        let mut text = value.secret()?;
        if let Some(account) = self.inherited("account").filter(|_| !value.is_table()) {
            text = text.replace("{account}", &account.secret()?);
        }
        HeaderValue::from_str(&text).map_err(|_| value.error("must be one line of text"))?;
        let template =
            if value.is_table() { HeaderTemplate::fixed(&text) } else { HeaderTemplate::parse(&text) };
        let refusal = template.placeholders().find_map(self.refuse);
        refusal.map_or(Ok(template), |why| Err(value.error(why)))
    }

    /// A preset's own table never turns OAuth on.
    fn oauth2(&self, parent: &Table) -> Result<Option<OAuth2>> {
        let own = parent.table("oauth2")?.only(keys::OAUTH2)?;
        if !own.is_own() {
            return Ok(None);
        }
        let of_query = self.query.table("oauth2")?.get("token_url");
        let token_url = own.required("token_url").or_else(|missing| of_query.ok_or(missing))?;
        Ok(Some(OAuth2 {
            token_url: UrlTemplate::parse_fixed(&self.url_text(&token_url)?)
                .map_err(|why| token_url.error(why))?,
            client_id: own.required("client_id")?.secret()?,
            client_secret: own.required("client_secret")?.secret()?.into(),
            scope: Some(own.list("scope", Value::secret)?.join(" ")).filter(|scope| !scope.is_empty()),
            client_auth: own.or("client_auth", ClientAuth::Basic, Value::word)?,
        }))
    }
}

/// A preset's own table never turns queries on, and neither does `lag` alone.
pub fn query(parent: &Table) -> Result<Option<(Query, Polling)>> {
    let table = parent.table("query")?.only(keys::QUERY)?;
    if !table.is_own_beyond("lag") {
        return Ok(None);
    }
    let refuse = |placeholder: &Placeholder| {
        placeholder.is_time().then_some("can hold {since} and {until} only in `catch_up`")
    };
    let calls = CallTable { table: table.clone(), query: table.clone(), refuse };
    // A preset's `failure_url` belongs to the preset's `url`.
    let failure_url = table.get("failure_url").filter(|url| url.is_own() || !table.has_own("url"));
    let query = Query {
        endpoint: calls.endpoint(&table)?,
        failure_url: failure_url.map(|url| calls.url(&url)).transpose()?,
        expires_at: table.or("expires_at", Field::default(), field)?,
        status: table.or("status", Field::at("/status"), field)?,
        result: table.or("result", Field::at("/result"), field)?,
        error: table.or("error", Field::at("/error"), field)?,
    };
    let interval = table.or("interval", Duration::from_secs(30), Value::duration)?;
    let polling = Polling {
        interval,
        max_interval: table.or("max_interval", Duration::from_secs(600).max(interval), Value::duration)?,
        timeout: query.endpoint.timeout,
        fetch_result: table.or("fetch_result", false, Value::flag)?,
        // Without a place for the error in a callback, only a query can explain a failure.
        fetch_error: table.or("fetch_error", parent.table("fields")?.get("error").is_none(), Value::flag)?,
    };
    Ok(Some((query, polling)))
}

pub fn rate(source: &Table) -> Result<f64> {
    source.table("query")?.or("rate", 10.0, per_second)
}

pub fn per_second(value: &Value) -> Result<f64> {
    let rate = value.number().filter(|rate| (0.001..=10_000.0).contains(rate));
    rate.ok_or_else(|| value.error("must be a number of calls a second, from 0.001 to 10000"))
}

pub fn retry(parent: &Table, default: Retry) -> Result<Retry> {
    let table = parent.table("retry")?.only(keys::RETRY)?;
    Ok(Retry {
        attempts: table.or("attempts", default.attempts, |value| value.integer(1..=1_000_000))?,
        base: table.or("base", default.base, Value::duration)?,
        cap: table.or("cap", default.cap, Value::duration)?,
        budget: table.or("budget", default.budget, Value::duration)?,
    })
}

pub fn concurrency(table: &Table, default: u32) -> Result<usize> {
    Ok(table.or("concurrency", default, |value| value.integer(1..=1024))? as usize)
}
