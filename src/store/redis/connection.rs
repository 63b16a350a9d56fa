//! A connection to Redis that hides its topology.

use crate::store::tls::{Check, client_config};
use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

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
/// A Sentinel or a Cluster node has this long to say who the primaries are.
const TOPOLOGY_TIMEOUT: Duration = Duration::from_millis(400);
pub const REPLY_TIMEOUT: Duration = Duration::from_secs(2);

const LARGE_REPLY_TIMEOUT: Duration = Duration::from_secs(10);

/// Each lane has a socket of its own, because `WAIT` and a large reply both hold up everything behind them.
#[derive(Clone, Copy)]
pub enum Lane {
    Read,
    Write,
    ReadLarge,
}

pub struct Connection {
    sockets: Sockets,
    /// These are as they were when the connection was made.
    primaries: Vec<Primary>,
}

/// They are in the order of [`Lane`].
enum Sockets {
    Single([MultiplexedConnection; 3]),
    Cluster([ClusterConnection; 3]),
}

#[derive(Clone, Default, PartialEq)]
pub struct Primary {
    /// This is known only under Sentinel and in a Cluster, where a node may leave its host unnamed.
    address: Address,
    /// In a Cluster, commands reach the primary by way of this slot of its own.
    slot: u16,
}

impl Lane {
    pub fn timeout(self) -> Duration {
        if matches!(self, Self::ReadLarge) { LARGE_REPLY_TIMEOUT } else { REPLY_TIMEOUT }
    }
}

impl Connection {
    pub async fn open(settings: &RedisSettings) -> RedisResult<Self> {
        let (address, primary) = match &settings.topology {
            Topology::Tcp(address) => (tcp(address, settings), Primary::default()),
            Topology::Unix(path) => (ConnectionAddr::Unix(path.clone()), Primary::default()),
            Topology::Sentinel { .. } => {
                let address = ask_sentinels(settings).await?;
                (tcp(&address, settings), Primary { address, slot: 0 })
            }
            Topology::Cluster(nodes) => {
                let connect = |lane| connect_cluster(nodes, settings, lane);
                let sockets =
                    tokio::try_join!(connect(Lane::Read), connect(Lane::Write), connect(Lane::ReadLarge))?;
                let primaries = ask_cluster(sockets.0.clone()).await?;
                return Ok(Self { sockets: Sockets::Cluster(sockets.into()), primaries });
            }
        };
        let info = info(address, login(settings))?;
        let connect = |lane| open(info.clone(), settings, lane);
        let sockets = tokio::try_join!(connect(Lane::Read), connect(Lane::Write), connect(Lane::ReadLarge))?;
        Ok(Self { sockets: Sockets::Single(sockets.into()), primaries: vec![primary] })
    }

    pub fn is_cluster(&self) -> bool {
        matches!(self.sockets, Sockets::Cluster(_))
    }

    /// Sends commands whose keys all share the slot of `key`. A reply can be an error.
    pub async fn send(&self, pipeline: &Pipeline, key: &str, lane: Lane) -> RedisResult<Vec<Value>> {
        match &self.sockets {
            Sockets::Single(sockets) => {
                sockets[lane as usize].clone().send_packed_commands(pipeline, 0, pipeline.len()).await
            }
            Sockets::Cluster(sockets) => {
                let route = SingleNodeRoutingInfo::SpecificNode(Route::with_key(key, SlotAddr::Master));
                sockets[lane as usize]
                    .clone()
                    .route_pipeline(pipeline.clone(), 0, pipeline.len(), route)
                    .await
            }
        }
    }

    /// The primaries, in a stable order.
    pub fn primaries(&self) -> &[Primary] {
        &self.primaries
    }

    /// Sends a command without keys to one primary.
    pub async fn ask(&self, primary: &Primary, command: &Cmd) -> RedisResult<Value> {
        let reply = match &self.sockets {
            Sockets::Single([reads, ..]) => reads.clone().send_packed_command(command).await?,
            Sockets::Cluster([reads, ..]) => {
                let route = SingleNodeRoutingInfo::SpecificNode(Route::new(primary.slot, SlotAddr::Master));
                reads.clone().route_command(command.clone(), RoutingInfo::SingleNode(route)).await?
            }
        };
        reply.extract_error()
    }

    /// Whether the primaries have changed. The connection alone would not tell: under Sentinel the old
    /// one takes writes until it is told, and the Cluster client keeps waiting for one that has gone silent.
    pub async fn is_superseded(&self, settings: &RedisSettings) -> bool {
        match (&self.sockets, &settings.topology) {
            (Sockets::Cluster([reads, ..]), _) => {
                let named = tokio::time::timeout(TOPOLOGY_TIMEOUT, ask_cluster(reads.clone())).await;
                named.is_ok_and(|named| named.is_ok_and(|named| named != self.primaries))
            }
            (_, Topology::Sentinel { .. }) => ask_sentinels(settings)
                .await
                .is_ok_and(|address| self.primaries != [Primary { address, slot: 0 }]),
            _ => false,
        }
    }
}

/// The primaries that any one node knows of, in the order of their node ids.
async fn ask_cluster(mut cluster: ClusterConnection) -> RedisResult<Vec<Primary>> {
    let any = RoutingInfo::SingleNode(SingleNodeRoutingInfo::Random);
    let ranges: Vec<Vec<Value>> =
        from_redis_value(cluster.route_command(cmd("CLUSTER").arg("SLOTS").clone(), any).await?)?;
    let mut primaries = BTreeMap::<String, Primary>::new();
    for range in ranges {
        if let [first_slot, _, Value::Array(node), ..] = range.as_slice()
            && let [host, port, id, ..] = node.as_slice()
        {
            let host: Option<String> = from_redis_value(host.clone())?;
            let address = (host.unwrap_or_default(), from_redis_value(port.clone())?);
            let slot = from_redis_value(first_slot.clone())?;
            let primary = primaries.entry(from_redis_value(id.clone())?).or_insert(Primary { address, slot });
            primary.slot = primary.slot.min(slot);
        }
    }
    Ok(primaries.into_values().collect())
}

/// The primary by the newest configuration that any Sentinel has, since one of them may lag.
async fn ask_sentinels(settings: &RedisSettings) -> RedisResult<Address> {
    let silent = || RedisError::from((ErrorKind::Io, "no Sentinel answered in time"));
    let Topology::Sentinel { sentinels, name } = &settings.topology else { return Err(silent()) };
    let ask = async |sentinel| -> RedisResult<(u64, Address)> {
        let mut login = RedisConnectionInfo::default();
        if let Some(username) = &settings.sentinel_username {
            login = login.set_username(username);
        }
        if let Some(password) = &settings.sentinel_password {
            login = login.set_password(password);
        }
        let mut connection = open(info(tcp(sentinel, settings), login)?, settings, Lane::Read).await?;
        let mut both = redis::pipe();
        both.cmd("SENTINEL").arg("MASTER").arg(name).cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(name);
        let (state, primary): (HashMap<String, String>, Address) = both.query_async(&mut connection).await?;
        Ok((state.get("config-epoch").and_then(|epoch| epoch.parse().ok()).unwrap_or(0), primary))
    };
    let asked = sentinels.iter().map(|sentinel| tokio::time::timeout(TOPOLOGY_TIMEOUT, ask(sentinel)));
    let mut newest = None;
    let mut failure = silent();
    for answer in futures_util::future::join_all(asked).await.into_iter().flatten() {
        match answer {
            Ok(answer) => newest = newest.max(Some(answer)),
            Err(error) => failure = error,
        }
    }
    newest.map(|(_, primary)| primary).ok_or(failure)
}

async fn connect_cluster(
    nodes: &[Address],
    settings: &RedisSettings,
    lane: Lane,
) -> RedisResult<ClusterConnection> {
    let nodes: RedisResult<Vec<_>> =
        nodes.iter().map(|node| info(tcp(node, settings), login(settings))).collect();
    // The client resends on its own, which is safe because a commit knows its own version.
    let mut builder = ClusterClientBuilder::new(nodes?)
        .retries(6)
        .min_retry_wait(5)
        .max_retry_wait(100)
        .connection_timeout(CONNECT_TIMEOUT)
        .response_timeout(lane.timeout())
        .tcp_settings(TcpSettings::default().set_nodelay(true));
    if let Some(certificates) = certificates(settings) {
        builder = builder.certs(certificates);
    }
    builder.build()?.get_async_connection().await
}

async fn open(
    info: ConnectionInfo,
    settings: &RedisSettings,
    lane: Lane,
) -> RedisResult<MultiplexedConnection> {
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(Some(CONNECT_TIMEOUT))
        .set_response_timeout(Some(lane.timeout()));
    let ConnectionAddr::TcpTls { host, port, .. } = info.addr() else {
        return Client::open(info)?.get_multiplexed_async_connection_with_config(&config).await;
    };
    let stream = tokio::time::timeout(CONNECT_TIMEOUT, connect_tls(host, *port, settings))
        .await
        .map_err(io::Error::from)??;
    let (connection, driver) =
        MultiplexedConnection::new_with_config(info.redis_settings(), stream, config).await?;
    tokio::spawn(driver);
    Ok(connection)
}

/// The `redis` crate's own TLS cannot trust a self-signed certificate that is marked as an authority's.
async fn connect_tls(host: &str, port: u16, settings: &RedisSettings) -> io::Result<TlsStream<TcpStream>> {
    let check = if settings.is_insecure { Check::Nothing } else { Check::IssuerAndName };
    let config = client_config(check, settings.ca.as_deref()).map_err(io::Error::other)?;
    let tcp = TcpStream::connect((host, port)).await?;
    tcp.set_nodelay(true)?;
    TlsConnector::from(Arc::new(config))
        .connect(host.to_owned().try_into().map_err(io::Error::other)?, tcp)
        .await
}

fn certificates(settings: &RedisSettings) -> Option<TlsCertificates> {
    settings.ca.clone().map(|ca| TlsCertificates { client_tls: None, root_cert: Some(ca) })
}

fn tcp((host, port): &Address, settings: &RedisSettings) -> ConnectionAddr {
    if settings.tls {
        ConnectionAddr::TcpTls {
            host: host.clone(),
            port: *port,
            insecure: settings.is_insecure,
            tls_params: None,
        }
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
