//! A connection to Redis that hides its topology.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::cluster::ClusterClientBuilder;
use redis::cluster_async::ClusterConnection;
use redis::cluster_routing::{Route, RoutingInfo, SingleNodeRoutingInfo, SlotAddr};
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, Cmd, ConnectionAddr, ConnectionInfo, ErrorKind, IntoConnectionInfo,
    Pipeline, RedisConnectionInfo, RedisError, RedisResult, TlsCertificates, Value, cmd, from_redis_value,
};

use super::settings::{Address, RedisSettings, Topology};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// For asking a Sentinel or a Cluster node who the primaries are.
const TOPOLOGY_TIMEOUT: Duration = Duration::from_millis(400);
pub const REPLY_TIMEOUT: Duration = Duration::from_secs(2);

/// `WAIT` holds up everything behind it, so reads have a connection of their own.
#[derive(Clone)]
pub enum Link {
    Single {
        reads: MultiplexedConnection,
        writes: MultiplexedConnection,
        /// The one that Sentinel named.
        primary: Option<Address>,
    },
    Cluster {
        reads: ClusterConnection,
        writes: ClusterConnection,
        /// As they were when it was made.
        primaries: Arc<[Address]>,
    },
}

impl Link {
    pub async fn connect(settings: &RedisSettings) -> RedisResult<Self> {
        let (address, primary) = match &settings.topology {
            Topology::Tcp(address) => (tcp(address, settings), None),
            Topology::Unix(path) => (ConnectionAddr::Unix(path.clone()), None),
            Topology::Sentinel { .. } => {
                let primary = ask_sentinels(settings).await?;
                (tcp(&primary, settings), Some(primary))
            }
            Topology::Cluster(nodes) => {
                let connect = || connect_cluster(nodes, settings);
                let (mut reads, writes) = tokio::try_join!(connect(), connect())?;
                let primaries = ask_cluster(&mut reads).await?.into();
                return Ok(Self::Cluster { reads, writes, primaries });
            }
        };
        let info = info(address, login(settings))?;
        let (reads, writes) = tokio::try_join!(open(info.clone(), settings), open(info, settings))?;
        Ok(Self::Single { reads, writes, primary })
    }

    /// Sends commands whose keys all share the slot of `key`. A reply can be an error.
    pub async fn send(&mut self, pipeline: &Pipeline, key: &str, writing: bool) -> RedisResult<Vec<Value>> {
        match self {
            Self::Single { reads, writes, .. } => {
                let connection = if writing { writes } else { reads };
                connection.send_packed_commands(pipeline, 0, pipeline.len()).await
            }
            Self::Cluster { reads, writes, .. } => {
                let cluster = if writing { writes } else { reads };
                let route = SingleNodeRoutingInfo::SpecificNode(Route::with_key(key, SlotAddr::Master));
                cluster.route_pipeline(pipeline.clone(), 0, pipeline.len(), route).await
            }
        }
    }

    /// The primaries, in a stable order. `None` stands for the only one.
    pub fn primaries(&self) -> Vec<Option<Address>> {
        match self {
            Self::Single { .. } => vec![None],
            Self::Cluster { primaries, .. } => primaries.iter().cloned().map(Some).collect(),
        }
    }

    /// Sends a command without keys to one of [`Link::primaries`].
    pub async fn ask(&mut self, node: &Option<Address>, command: &Cmd) -> RedisResult<Value> {
        let reply = match self {
            Self::Single { reads, .. } => reads.send_packed_command(command).await?,
            Self::Cluster { reads, .. } => {
                let by_address = |(host, port)| SingleNodeRoutingInfo::ByAddress { host, port };
                let route = node.clone().map_or(SingleNodeRoutingInfo::Random, by_address);
                reads.route_command(command.clone(), RoutingInfo::SingleNode(route)).await?
            }
        };
        reply.extract_error()
    }

    /// Whether the primaries have changed. The connection alone would not tell: under Sentinel the old
    /// one takes writes until it is told, and the Cluster client keeps waiting for one that has gone silent.
    pub async fn is_superseded(&self, settings: &RedisSettings) -> bool {
        match self {
            Self::Single { primary: None, .. } => false,
            Self::Single { primary: Some(primary), .. } => {
                ask_sentinels(settings).await.is_ok_and(|named| named != *primary)
            }
            Self::Cluster { reads, primaries, .. } => {
                let named = tokio::time::timeout(TOPOLOGY_TIMEOUT, ask_cluster(&mut reads.clone())).await;
                named.is_ok_and(|named| named.is_ok_and(|named| *named != **primaries))
            }
        }
    }
}

/// The primaries that any one node knows of, in order. A node may leave a host unnamed.
async fn ask_cluster(cluster: &mut ClusterConnection) -> RedisResult<Vec<Address>> {
    let any = RoutingInfo::SingleNode(SingleNodeRoutingInfo::Random);
    let ranges: Vec<Vec<Value>> =
        from_redis_value(cluster.route_command(cmd("CLUSTER").arg("SLOTS").clone(), any).await?)?;
    let mut primaries = BTreeSet::new();
    for range in ranges {
        if let Some(Value::Array(node)) = range.get(2)
            && let [host, port, ..] = node.as_slice()
        {
            let host: Option<String> = from_redis_value(host.clone())?;
            primaries.insert((host.unwrap_or_default(), from_redis_value(port.clone())?));
        }
    }
    Ok(primaries.into_iter().collect())
}

/// The primary by the newest configuration that any Sentinel has, since one of them may lag.
async fn ask_sentinels(settings: &RedisSettings) -> RedisResult<Address> {
    let silent = || RedisError::from((ErrorKind::Io, "no Sentinel answered in time"));
    let Topology::Sentinel { sentinels, name } = &settings.topology else { return Err(silent()) };
    let ask = async |sentinel| -> RedisResult<(u64, Address)> {
        let mut login = RedisConnectionInfo::default();
        if let Some(password) = &settings.sentinel_password {
            login = login.set_password(password);
        }
        let mut connection = open(info(tcp(sentinel, settings), login)?, settings).await?;
        let mut both = redis::pipe();
        both.cmd("SENTINEL").arg("MASTER").arg(name).cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(name);
        let (state, primary): (HashMap<String, String>, Address) = both.query_async(&mut connection).await?;
        Ok((state.get("config-epoch").and_then(|epoch| epoch.parse().ok()).unwrap_or(0), primary))
    };
    let asked = sentinels.iter().map(|sentinel| tokio::time::timeout(TOPOLOGY_TIMEOUT, ask(sentinel)));
    let (mut newest, mut failure) = (None, silent());
    for answer in futures_util::future::join_all(asked).await.into_iter().flatten() {
        match answer {
            Ok(answer) => newest = newest.max(Some(answer)),
            Err(error) => failure = error,
        }
    }
    newest.map(|(_, primary)| primary).ok_or(failure)
}

async fn connect_cluster(nodes: &[Address], settings: &RedisSettings) -> RedisResult<ClusterConnection> {
    let nodes: RedisResult<Vec<_>> =
        nodes.iter().map(|node| info(tcp(node, settings), login(settings))).collect();
    // The client resends on its own, which is safe because a commit knows its own token.
    let mut builder = ClusterClientBuilder::new(nodes?)
        .retries(6)
        .min_retry_wait(5)
        .max_retry_wait(100)
        .connection_timeout(CONNECT_TIMEOUT)
        .response_timeout(REPLY_TIMEOUT)
        .tcp_settings(TcpSettings::default().set_nodelay(true));
    if let Some(certificates) = certificates(settings) {
        builder = builder.certs(certificates);
    }
    builder.build()?.get_async_connection().await
}

async fn open(info: ConnectionInfo, settings: &RedisSettings) -> RedisResult<MultiplexedConnection> {
    let client = match certificates(settings) {
        Some(certificates) => Client::build_with_tls(info, certificates)?,
        None => Client::open(info)?,
    };
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(Some(CONNECT_TIMEOUT))
        .set_response_timeout(Some(REPLY_TIMEOUT));
    client.get_multiplexed_async_connection_with_config(&config).await
}

fn certificates(settings: &RedisSettings) -> Option<TlsCertificates> {
    settings.ca.clone().map(|ca| TlsCertificates { client_tls: None, root_cert: Some(ca) })
}

fn tcp((host, port): &Address, settings: &RedisSettings) -> ConnectionAddr {
    if settings.tls {
        ConnectionAddr::TcpTls { host: host.clone(), port: *port, insecure: false, tls_params: None }
    } else {
        ConnectionAddr::Tcp(host.clone(), *port)
    }
}

fn login(settings: &RedisSettings) -> RedisConnectionInfo {
    let mut login = RedisConnectionInfo::default().set_db(settings.database);
    if let Some(username) = &settings.username {
        login = login.set_username(username);
    }
    if let Some(password) = &settings.password {
        login = login.set_password(password);
    }
    login
}

fn info(address: ConnectionAddr, login: RedisConnectionInfo) -> RedisResult<ConnectionInfo> {
    let tcp = TcpSettings::default().set_nodelay(true);
    Ok(address.into_connection_info()?.set_redis_settings(login).set_tcp_settings(tcp))
}
