//! Where Redis is, as the config's URL says.

use std::path::PathBuf;

use percent_encoding::percent_decode_str;

#[derive(Clone, PartialEq)]
pub struct RedisSettings {
    pub topology: Topology,
    pub tls: bool,
    /// Whether the server's certificate goes unchecked.
    pub is_insecure: bool,
    pub username: Option<String>,
    pub password: Option<String>,
    pub database: i64,
    pub sentinel_username: Option<String>,
    pub sentinel_password: Option<String>,
    /// PEM certificates to trust in place of the system's.
    pub ca: Option<Vec<u8>>,
    pub prefix: String,
    pub wait_replicas: u32,
    /// The operator vouches for the persistence of a server that does not tell.
    pub assume_synced: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Topology {
    Tcp(Address),
    Unix(PathBuf),
    Sentinel { sentinels: Vec<Address>, name: String },
    Cluster(Vec<Address>),
}

pub type Address = (String, u16);

/// This leaves out the credentials.
impl std::fmt::Debug for RedisSettings {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.topology.fmt(f)
    }
}

impl RedisSettings {
    /// An error quotes nothing of the URL, which may hold a password.
    pub fn parse(url: &str) -> Result<Self, &'static str> {
        const SCHEMES: &str = "must begin with postgres://, redis://, rediss://, unix://, redis+sentinel:// or redis+cluster://";
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let (url, is_insecure) =
            url.trim().strip_suffix("#insecure").map_or((url.trim(), false), |url| (url, true));
        let (scheme, rest) = url.split_once("://").ok_or(SCHEMES)?;
        let (credentials, rest) =
            rest.rsplit_once('@').filter(|_| !rest.starts_with('/')).unwrap_or(("", rest));
        let (username, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let (mut username, mut password) = (decode(username), decode(password));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));

        let scheme = scheme.to_ascii_lowercase();
        let (topology, database) = match scheme.as_str() {
            "unix" | "redis+unix" if !rest.is_empty() => (Topology::Unix(decode(rest).into()), ""),
            "redis" | "rediss" if hosts.contains(',') => {
                return Err("names several hosts; use redis+cluster://");
            }
            "redis" | "rediss" => (Topology::Tcp(address(hosts, 6379)?), path),
            "redis+sentinel" | "rediss+sentinel" => {
                let (name, database) = path.split_once('/').unwrap_or((path, ""));
                if name.is_empty() {
                    return Err("must end in the primary's name, as in redis+sentinel://host:26379/NAME");
                }
                (Topology::Sentinel { sentinels: addresses(hosts, 26379)?, name: decode(name) }, database)
            }
            "redis+cluster" | "rediss+cluster" if path.is_empty() => {
                (Topology::Cluster(addresses(hosts, 6379)?), "")
            }
            "redis+cluster" | "rediss+cluster" => {
                return Err("must have no path: a Cluster has one database");
            }
            _ => return Err(SCHEMES),
        };
        let mut database = database.to_owned();
        for (name, value) in form_urlencoded::parse(query.as_bytes()) {
            *match name.as_ref() {
                "db" => &mut database,
                "user" => &mut username,
                "pass" => &mut password,
                _ => return Err("has a query other than db, user and pass"),
            } = value.into_owned();
        }
        Ok(Self {
            topology,
            tls: scheme.starts_with("rediss"),
            is_insecure,
            username: Some(username).filter(|name| !name.is_empty()),
            password: Some(password).filter(|password| !password.is_empty()),
            database: if database.is_empty() {
                0
            } else {
                database.parse().or(Err("has a database that is no number"))?
            },
            sentinel_username: None,
            sentinel_password: None,
            assume_synced: false,
            ca: None,
            prefix: "settlehook".into(),
            wait_replicas: 0,
        })
    }
}

fn addresses(list: &str, default_port: u16) -> Result<Vec<Address>, &'static str> {
    list.split(',').map(|text| address(text.trim(), default_port)).collect()
}

fn address(text: &str, default_port: u16) -> Result<Address, &'static str> {
    let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
        Some((host, port)) => (host, port.parse().or(Err("has a port that is not a number up to 65535"))?),
        None => (text, default_port),
    };
    let host = host.trim_matches(['[', ']']);
    if host.is_empty() { Err("has no host") } else { Ok((host.into(), port)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_topology_is_read_with_its_credentials() {
        let at = |host: &str, port| (host.to_owned(), port);
        let tcp = RedisSettings::parse("rediss://app:p%40ss@[::1]:7000/2").unwrap();
        assert_eq!((&tcp.topology, tcp.tls, tcp.database), (&Topology::Tcp(at("::1", 7000)), true, 2));
        assert_eq!((tcp.username.as_deref(), tcp.password.as_deref()), (Some("app"), Some("p@ss")));
        assert!(!format!("{tcp:?}").contains("p@ss"));

        let topology = |url| RedisSettings::parse(url).unwrap().topology;
        assert_eq!(topology("unix:///run/a@b.sock?db=1"), Topology::Unix("/run/a@b.sock".into()));
        assert_eq!(topology("redis+cluster://a:1,b"), Topology::Cluster(vec![at("a", 1), at("b", 6379)]));
        let sentinel = Topology::Sentinel { sentinels: vec![at("a", 26379)], name: "main".into() };
        assert_eq!(topology("redis+sentinel://a/main"), sentinel);
    }

    #[test]
    fn malformed_urls_are_refused() {
        for url in [
            "localhost",
            "http://a",
            "redis://",
            "redis://a:x",
            "redis://a,b",
            "redis+sentinel://a",
            "unix://",
        ] {
            assert!(RedisSettings::parse(url).is_err(), "{url}");
        }
    }
}
