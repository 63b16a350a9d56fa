//! A small client for the API.

use std::collections::BTreeMap;
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue};
use hyper::{HeaderMap, Method};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::fields::Fields;
use crate::cli::failure::{CliResult, Failure};
use crate::cli::input::local_url;
use crate::cli::output::{json, note, plain, say};
use crate::config::ConfigOrigin;
use crate::domain::Time;
use crate::json::Json;
use crate::outbound::{Call, HttpClient, Transport};
use crate::store::system_time;
use crate::view::parse_moment;

#[derive(clap::Args)]
pub struct Connection {
    /// The API's address; by default the config's
    #[arg(long, global = true, env = "SETTLEHOOK_URL")]
    url: Option<String>,
    /// An operator's token; by default the config's first
    #[arg(long, global = true, env = "SETTLEHOOK_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// Print JSON, for scripts
    #[arg(long, global = true)]
    pub(super) json: bool,
}

#[derive(clap::Args)]
pub struct Page {
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u16).range(1..))]
    limit: u16,
    /// Go on from an earlier page
    #[arg(long)]
    cursor: Option<String>,
    /// Begin with the latest
    #[arg(long)]
    newest_first: bool,
}

#[derive(clap::Args, Serialize)]
pub struct Window {
    /// An RFC 3339 time, or how long ago, such as 2h
    #[arg(long, value_name = "TIME", value_parser = moment)]
    pub since: Option<Time>,
    /// The same, for the end
    #[arg(long, value_name = "TIME", value_parser = end)]
    pub until: Option<Time>,
}

pub fn moment(text: &str) -> Result<Time, &'static str> {
    parse_moment(text, system_time())
}

pub fn end(text: &str) -> Result<Time, &'static str> {
    crate::view::parse_end(text, system_time())
}

pub struct Api {
    http: HttpClient,
    url: String,
    headers: HeaderMap,
    json: bool,
}

pub fn segment(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

impl Connection {
    pub fn open(&self, config: &ConfigOrigin) -> CliResult<Api> {
        let (url, token) = match (self.url.clone(), self.token.clone()) {
            (Some(url), Some(token)) => (url, token),
            (None, Some(token)) if !config.exists() => ("http://127.0.0.1:8081".into(), token),
            (url, token) => {
                let address = config.api_address()?;
                let own = if token.is_none() { config.operator_token()? } else { None };
                let nobody = || Failure::Usage("the config has no operator; add one, or pass --token".into());
                let token = token.or(own.map(|own| own.expose().into())).ok_or_else(nobody)?;
                (url.unwrap_or_else(|| local_url(address)), token)
            }
        };
        Ok(Api { json: self.json, ..Api::new(&url, &token)? })
    }
}

impl Api {
    pub fn new(url: &str, token: &str) -> CliResult<Self> {
        let bearer = format!("Bearer {}", token.trim())
            .parse()
            .map_err(|_| Failure::Usage("the token is not one line of text".into()))?;
        let headers = HeaderMap::from_iter([
            (AUTHORIZATION, bearer),
            (CONTENT_TYPE, HeaderValue::from_static("application/json")),
        ]);
        let scheme = if url.contains("://") { "" } else { "http://" };
        Ok(Self {
            http: HttpClient::default(),
            url: format!("{scheme}{}", url.trim_end_matches('/')),
            headers,
            json: false,
        })
    }

    fn url_of(&self, path: &str) -> CliResult<hyper::Uri> {
        format!("{}{path}", self.url).parse().map_err(|_| Failure::Usage("--url is not a URL".into()))
    }

    fn no_answer(&self, why: impl std::fmt::Display) -> Failure {
        Failure::Unavailable(format!("no answer from {} ({why}); is `settlehook serve` running?", self.url))
    }

    /// Copies an answer of any size to `out`, and gives its headers.
    pub async fn download(&self, path: &str, mut out: impl AsyncWrite + Unpin) -> CliResult<HeaderMap> {
        let response = self.http.download(self.url_of(path)?, self.headers.clone()).await;
        let (head, mut body) = response.map_err(|why| self.no_answer(why))?.into_parts();
        let cut = |why| {
            Failure::Unavailable(format!("the answer was cut short ({why}); the server's log has the cause"))
        };
        if !head.status.is_success() {
            self.read(head.status.as_u16(), &body.collect().await.map_err(cut)?.to_bytes())?;
            return Ok(head.headers);
        }
        let cannot = |error| Failure::Refused(format!("cannot write: {error}"));
        while let Some(frame) = body.frame().await {
            out.write_all(&frame.map_err(cut)?.into_data().unwrap_or_default()).await.map_err(cannot)?;
        }
        out.flush().await.map_err(cannot)?;
        Ok(head.headers)
    }

    pub async fn call(&self, method: Method, path: &str, body: Option<Json>) -> CliResult<Fields> {
        let url = self.url_of(path)?;
        let headers = self.headers.clone();
        let body = body.map(|body| body.text().to_owned()).unwrap_or_default().into();
        let call = Call {
            method,
            url,
            headers,
            body,
            timeout: Duration::from_secs(300),
            max_body: 1 << 30,
            fresh: false,
        };
        let reply = self.http.send(call).await;
        let (Some(status), Some(body)) = (reply.status, &reply.body) else {
            return Err(self.no_answer(reply.cause.unwrap_or_else(|| reply.end.to_string())));
        };
        self.read(status, body)
    }

    fn read(&self, status: u16, body: &[u8]) -> CliResult<Fields> {
        let foreign = |_| {
            Failure::Unavailable(format!("{} answered {status}, but not as settlehook's API does", self.url))
        };
        let answer = Fields(serde_json::from_slice(body).map_err(foreign)?);
        let problem = || format!("{} ({status} {})", answer.text("/detail"), answer.text("/code"));
        match status {
            200..300 => Ok(answer),
            422 => Err(Failure::Usage(
                problem()
                    .replace("`client`", "client (--adopt-for)")
                    .replace("`taskId`", "task id (--bind-to)"),
            )),
            500 => Err(Failure::Refused(problem())),
            501.. => Err(Failure::Unavailable(problem())),
            _ => Err(Failure::Refused(problem())),
        }
    }

    pub(super) fn print(&self, answer: &Fields, for_people: impl FnOnce(&Fields)) {
        if self.json { say(json(answer.0.text())) } else { for_people(answer) }
    }

    pub(super) async fn show(&self, path: &str, for_people: fn(&Fields)) -> CliResult {
        self.print(&self.call(Method::GET, path, None).await?, for_people);
        Ok(())
    }

    /// Follows short pages until `limit` items are there.
    pub(super) async fn list(
        &self,
        path: &str,
        filter: &impl Serialize,
        page: Page,
        for_people: fn(&[Fields]),
    ) -> CliResult {
        let limit = usize::from(page.limit);
        let mut cursor = page.cursor;
        let order = page.newest_first.then(|| "newest".to_owned());
        let filter: BTreeMap<String, Option<String>> =
            serde_json::from_str(Json::of(filter).text()).unwrap_or_default();
        let mut items = Vec::new();
        loop {
            let paging = [
                ("limit", Some((limit - items.len()).to_string())),
                ("cursor", cursor),
                ("order", order.clone()),
            ];
            let all = filter.iter().map(|(name, value)| (name.as_str(), value.clone())).chain(paging);
            let given = all.filter_map(|(name, value)| Some((name, value?)));
            let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
            let found = self.call(Method::GET, &format!("{path}?{query}"), None).await?;
            items.extend(found.list("/items"));
            cursor = found.next();
            if cursor.is_none() || items.len() >= limit {
                break;
            }
        }
        self.print(&Fields::page(items, cursor.as_deref(), Vec::new()), |page| {
            let items = page.list("/items");
            if items.is_empty() {
                say("None.")
            } else {
                for_people(&items)
            }
            cursor.iter().for_each(|cursor| note(format!("There are more: add --cursor {}", plain(cursor))));
        });
        Ok(())
    }
}
