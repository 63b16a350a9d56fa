//! Reads what the tables of outbound calls have in common.

use std::time::Duration;

use hyper::Method;
use hyper::header::{AUTHORIZATION, HeaderName, HeaderValue};

use super::keys;
use super::table::{Result, Table, Value};
use crate::domain::Retry;
use crate::domain::policy::matches_any;
use crate::provider::oauth::{ClientAuth, OAuth2};
use crate::provider::signature::{KeyType, PrivateKey, PublicKey};
use crate::provider::{
    AuthScheme, BodyTemplate, Endpoint, Merchant, Placeholder, Signer, TextTemplate, UrlTemplate,
};

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
pub const DEFAULT_MAX_BODY: usize = 8 << 20;
pub const DEFAULT_TOLERANCE: Duration = Duration::from_secs(300);

/// The table of one kind of call.
pub struct CallTable<'a> {
    pub table: Table<'a>,
    /// The `query` table, which gives `base_url` and `account` where this one has none.
    pub query: Table<'a>,
    /// The source's table, which has the `account` and the `public_keys` of a signed call.
    pub source: Table<'a>,
    /// Says why a placeholder has no value in this kind of call.
    pub refuse: fn(&Placeholder) -> Option<&'static str>,
}

/// Whether the table's URL is a path, which follows a `base_url`.
pub fn has_path(table: &Table) -> bool {
    table.get("url").is_none_or(|url| url.secret().is_ok_and(|url| url.trim_start().starts_with('/')))
}

/// Whether the user's URL leads to a gateway of their own, which does not speak as the preset's provider does.
///
/// A preset whose table has `provider_paths` applies only to those paths. If its provider wants signed calls, another
/// host that is called without `auth` cannot be that provider either.
pub fn is_gateway(table: &Table, query: &Table) -> Result<bool> {
    let paths = table.list("provider_paths", Value::text)?;
    let Some(url) = table.get("url").filter(|url| url.is_own() && !paths.is_empty()) else {
        return Ok(false);
    };
    let has_own = |key| table.has_own(key) || query.has_own(key);
    let is_unsigned = query.get("auth").is_some() && !has_own("auth") && has_own("base_url");
    Ok(is_unsigned || !matches_any(&paths, url.secret()?.trim()))
}

pub fn refuse_times(placeholder: &Placeholder) -> Option<&'static str> {
    placeholder.is_time().then_some("can hold {since} and {until} only in `catch_up`")
}

impl CallTable<'_> {
    /// The URL of a key that holds a full one, or a path that follows `base_url`.
    pub fn url(&self, value: &Value) -> Result<UrlTemplate> {
        let url = UrlTemplate::parse(&self.url_text(value)?).map_err(|why| value.error(why))?;
        let refusal = url.placeholders().find_map(self.refuse);
        refusal.map_or(Ok(url), |why| Err(value.error(why)))
    }

    /// `credentials` is the table that has `headers` and `oauth2`, and `auth` is the table of that name.
    pub fn endpoint(&self, default_method: Method, credentials: &Table, auth: Table) -> Result<Endpoint> {
        let mut headers: Vec<(HeaderName, _)> = Vec::new();
        for (name, value) in credentials.table("headers")?.entries() {
            let name: HeaderName = name.parse().map_err(|_| value.error("is not the name of a header"))?;
            // The user's entries come last, and one can differ from the preset's in its case alone.
            headers.retain(|(known, _)| *known != name);
            headers.push((name, self.header(&value)?));
        }
        let (oauth2, signer) = (self.oauth2(credentials)?, self.signer(&auth)?);
        let has_header = headers.iter().any(|(name, _)| name == AUTHORIZATION);
        if oauth2.is_some() && has_header {
            return Err(credentials
                .table("oauth2")?
                .error("cannot stand beside an `Authorization` header; keep one of them"));
        } else if signer.is_some() && (has_header || oauth2.is_some()) {
            return Err(
                auth.error("cannot stand beside `oauth2` or an `Authorization` header; keep one of them")
            );
        }

        let method = self.table.or("method", default_method, method)?;
        let body = self.table.get("body").filter(|body| body.is_own() || method != Method::GET);
        if let Some(body) = body.as_ref().filter(|body| method == Method::GET || !body.is_table()) {
            return Err(body.error("must be a table, and needs a `method` other than GET"));
        }
        Ok(Endpoint {
            method,
            url: self.url(&self.table.required("url")?)?,
            body: body.map(|body| self.body(&body)).transpose()?,
            headers,
            oauth2,
            signer,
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
            let account = self.account_key().ok_or_else(|| self.table.error(why))?;
            text = match account.value_name() {
                Some(_) => UrlTemplate::with_segment(&text, "{account}", &account.id()?)
                    .map_err(|why| account.error(why))?,
                None => text.replace("{account}", &account.id()?),
            };
        }
        Ok(text)
    }

    fn inherited(&self, key: &str) -> Option<Value<'_>> {
        self.table.get(key).or_else(|| self.query.get(key))
    }

    fn account_key(&self) -> Option<Value<'_>> {
        self.inherited("account").or_else(|| self.source.get("account"))
    }

    fn account(&self) -> Result<Option<String>> {
        self.account_key().as_ref().map(Value::id).transpose()
    }

    fn text(&self, value: &Value) -> Result<TextTemplate> {
        let template = TextTemplate::parse(&value.text()?, self.account()?.as_deref());
        let refusal = template.placeholders().find_map(self.refuse);
        refusal.map_or(Ok(template), |why| Err(value.error(why)))
    }

    fn header(&self, value: &Value) -> Result<TextTemplate> {
        let text = value.credential()?;
        let template = if value.is_table() { TextTemplate::fixed(&text) } else { self.text(value)? };
        let is_one_line = template.fixed_parts().all(|part| HeaderValue::from_str(part).is_ok());
        if is_one_line { Ok(template) } else { Err(value.error("must be one line of text")) }
    }

    fn body(&self, value: &Value) -> Result<BodyTemplate> {
        Ok(if value.is_table() {
            let members: Result<_> = value
                .table()?
                .entries()
                .map(|(name, member)| Ok((name.into(), self.body_member(&member)?)))
                .collect();
            BodyTemplate::Object(members?)
        } else if value.is_list() {
            BodyTemplate::List(value.list(|item| self.body_member(item))?)
        } else if value.text().is_ok() {
            BodyTemplate::Text(self.text(value)?)
        } else {
            BodyTemplate::Fixed(value.json()?)
        })
    }

    fn body_member(&self, value: &Value) -> Result<BodyTemplate> {
        if value.names_secret() {
            Ok(BodyTemplate::Secret(value.credential()?.into()))
        } else {
            self.body(value)
        }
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
            client_id: own.required("client_id")?.credential()?,
            client_secret: own.required("client_secret")?.credential()?.into(),
            scope: Some(own.list("scope", Value::secret)?.join(" ")).filter(|scope| !scope.is_empty()),
            client_auth: own.or("client_auth", ClientAuth::Basic, Value::word)?,
        }))
    }

    fn signer(&self, auth: &Table) -> Result<Option<Signer>> {
        let auth = auth.clone().only(keys::AUTH)?;
        if !auth.exists() {
            return Ok(None);
        }
        let rsa_key = |text: &str| {
            let key = PrivateKey::parse(text).filter(|key| key.key_type() == KeyType::Rsa);
            key.ok_or("must be an RSA private key of 2048 to 4096 bits without a password, as PEM or as bare base64")
        };
        // These go into a header, between quotes and commas.
        let word = |value: &Value| match value.id()? {
            text if text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte)) => {
                Ok(text)
            }
            _ => Err(value.error("must be only letters, digits, `_` and `-`")),
        };
        let scheme = auth.required("scheme")?.word()?;
        let private_key = auth.required("private_key")?;
        private_key.credential()?;
        let private_key = private_key.credentials(rsa_key)?.pop();
        if scheme == AuthScheme::WechatPay {
            auth.required("serial")?;
        }
        let key_list = self.source.required("public_keys")?;
        key_list.one_or_more(|_| Ok(()))?;
        let public_keys = key_list.credentials(PublicKey::parse_all)?.concat();
        let merchant = Merchant {
            account: word(&self.source.required("account")?)?,
            serial: auth.optional("serial", word)?,
        };
        let tolerance = self.source.or("tolerance", DEFAULT_TOLERANCE, Value::duration)?;
        // A template has no private key yet.
        Ok(private_key.map(|private_key| Signer { scheme, merchant, private_key, public_keys, tolerance }))
    }
}

fn method(value: &Value) -> Result<Method> {
    let known = [Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE];
    value.parsed(|text| {
        let found = known.into_iter().find(|method| method.as_str().eq_ignore_ascii_case(text));
        found.ok_or("must be GET, POST, PUT, PATCH or DELETE")
    })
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
