//! Where PostgreSQL is, as the config's URL says. The URL means what it means to libpq.

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};

use crate::store::tls::Check;

#[derive(Clone, PartialEq)]
pub struct PostgresSettings {
    /// There is one for each host of the URL, in its order.
    pub(super) hosts: Vec<Config>,
    /// The URL's `sslmode`, where it has one.
    ssl_mode: Option<(SslMode, Check)>,
    /// The file that the URL's `sslrootcert` names.
    pub root_file: Option<String>,
    /// PEM certificates to trust in place of the system's.
    ca: Option<Vec<u8>>,
    pub schema: String,
    /// The operator says that the server keeps commits in another way than its settings show.
    pub assume_synced: bool,
}

/// This leaves out the credentials.
impl std::fmt::Debug for PostgresSettings {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.hosts.iter().flat_map(Config::get_hosts)).finish()
    }
}

impl PostgresSettings {
    pub fn is_meant_by(url: &str) -> bool {
        url.trim_start().get(..8).is_some_and(|start| start.eq_ignore_ascii_case("postgres"))
    }

    /// An error quotes nothing of the URL, which may hold a password.
    pub fn parse(url: &str) -> Result<Self, &'static str> {
        let is_known = |scheme: &str| ["postgres", "postgresql"].contains(&&*scheme.to_ascii_lowercase());
        let (_, rest) = (url.trim().split_once("://").filter(|(scheme, _)| is_known(scheme)))
            .ok_or("must begin with postgres:// or postgresql://")?;
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (credentials, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let (hosts, database) = rest.split_once('/').unwrap_or((rest, ""));

        // The driver knows neither `sslrootcert` nor the modes that verify.
        let (mut ssl_mode, mut root_file, mut others) = (None, None, Vec::new());
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            match parameter.split_once('=') {
                Some(("sslmode", mode)) => ssl_mode = Some(parse_ssl_mode(mode)?),
                Some(("sslrootcert", file)) => root_file = Some(decode(file)),
                Some(("sslcert" | "sslkey", _)) => return Err("has a client certificate; use a password"),
                Some(("schema" | "currentSchema", _)) => {
                    return Err("names a schema; put that in `store.schema`");
                }
                // The primary is always looked for, because settlehook cannot work on a standby.
                Some(("target_session_attrs", "any" | "read-write" | "primary")) => {}
                Some(("target_session_attrs", _)) => {
                    return Err("asks for a standby, but settlehook needs the primary");
                }
                _ => others.push(parameter.replace('@', "%40")),
            }
        }
        if root_file.take_if(|file| file == "system").is_some() {
            let (_, check) = ssl_mode.get_or_insert((SslMode::Require, Check::Full));
            if *check != Check::Full {
                return Err("has sslrootcert=system, which needs sslmode=verify-full");
            }
        }

        let one_host = |host: &str| {
            let mut config: Config = format!("postgres://{host}/{database}?{}", others.join("&"))
                .parse()
                .or(Err("has a port or a parameter that is not valid; percent-encode the password, \
                 and keep only libpq's parameters for connecting"))?;
            if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
                return Err("has no host");
            }
            if !user.is_empty() {
                config.user(decode(user));
            }
            if !password.is_empty() {
                config.password(percent_decode_str(password).collect::<Vec<_>>());
            }
            if config.get_application_name().is_none() {
                config.application_name("settlehook");
            }
            config.target_session_attrs(TargetSessionAttrs::ReadWrite);
            Ok(config)
        };
        Ok(Self {
            hosts: hosts.split(',').map(one_host).collect::<Result<_, _>>()?,
            ssl_mode,
            root_file,
            ca: None,
            schema: "settlehook".into(),
            assume_synced: false,
        })
    }

    /// Takes the certificates of `sslrootcert` or `ca_file`, if there are any, and settles how TLS is used.
    pub fn trusting(mut self, ca: Option<Vec<u8>>) -> Result<Self, &'static str> {
        let (mode, check) = match (self.ssl_mode, &ca) {
            (Some((_, Check::Issuer)), None) => {
                return Err("has sslmode=verify-ca, which needs sslrootcert or `store.ca_file`");
            }
            (None, Some(_)) if self.root_file.is_none() => (SslMode::Require, Check::Full),
            (None, Some(_)) => (SslMode::Prefer, Check::Issuer),
            (Some((mode, Check::Nothing)), Some(_)) => (mode, Check::Issuer),
            (stated, _) => stated.unwrap_or((SslMode::Prefer, Check::Nothing)),
        };
        for config in &mut self.hosts {
            let is_local = matches!(config.get_hosts(), [Host::Unix(_)]);
            config.ssl_mode(if is_local { SslMode::Disable } else { mode });
        }
        Ok(Self { ssl_mode: Some((mode, check)), ca, ..self })
    }

    pub(super) fn tls(&self) -> Result<rustls::ClientConfig, rustls::Error> {
        let check = self.ssl_mode.map_or(Check::Nothing, |(_, check)| check);
        let mut config = crate::store::tls::client_config(check, self.ca.as_deref())?;
        config.alpn_protocols = vec![b"postgresql".into()];
        Ok(config)
    }

    /// A statement, with the schema's name in place of `SCHEMA`. The config allows no quote in that name.
    pub(super) fn sql(&self, template: &str) -> String {
        template.replace("SCHEMA.", &format!("\"{}\".", self.schema))
    }
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

fn parse_ssl_mode(mode: &str) -> Result<(SslMode, Check), &'static str> {
    Ok(match mode {
        "disable" => (SslMode::Disable, Check::Nothing),
        "allow" | "prefer" => (SslMode::Prefer, Check::Nothing),
        "require" => (SslMode::Require, Check::Nothing),
        "verify-ca" => (SslMode::Require, Check::Issuer),
        "verify-full" => (SslMode::Require, Check::Full),
        _ => {
            return Err(
                "has an sslmode other than disable, allow, prefer, require, verify-ca and verify-full",
            );
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_host_gets_the_credentials_and_the_parameters() {
        let url = "postgresql://app:p%40ss@w/rd@a:1,[::1]/shop?sslmode=verify-full&application_name=a@b";
        let settings = PostgresSettings::parse(url).unwrap();
        assert_eq!(format!("{settings:?}"), r#"[Tcp("a"), Tcp("::1")]"#);
        for (host, port) in settings.hosts.iter().zip([1, 5432]) {
            assert_eq!((host.get_user(), host.get_password()), (Some("app"), Some(&b"p@ss@w/rd"[..])));
            assert_eq!((host.get_dbname(), host.get_ports()), (Some("shop"), &[port][..]));
            assert_eq!(host.get_application_name(), Some("a@b"));
        }
    }

    #[test]
    fn malformed_urls_are_refused() {
        for end in
            ["", "a:x", "a?sslmode=on", "a?colour=red", "a?sslrootcert=system&sslmode=require", "u:p?w@a"]
        {
            assert!(PostgresSettings::parse(&format!("postgres://{end}")).is_err(), "{end}");
        }
    }
}
