//! Finds the primary that holds a fleet's keys: behind sentinels, in a cluster, or from one of its replicas.

use std::collections::HashMap;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, ProtocolVersion, PushInfo, RedisConnectionInfo, Value};
use rustls::sign::SingleCertAndKey;
use rustls::{AlertDescription, CertificateError, ClientConfig};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::RedisError;
use super::address::{Node, RedisAddress, shown};

pub struct Connection {
    pub commands: MultiplexedConnection,
    pub pushes: mpsc::UnboundedReceiver<PushInfo>,
    /// Dropping it closes the socket, also when the server has stopped reading.
    pub driver: JoinSet<()>,
}

pub struct Connector<'a> {
    pub address: &'a RedisAddress,
    pub tls: Option<Arc<ClientConfig>>,
}

/// A server to connect to.
struct Target {
    node: Node,
    /// Names that its certificate may have in place of the node's host.
    aliases: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Login {
    Anonymous,
    Configured,
}

const NODE_TIMEOUT: Duration = Duration::from_secs(2);
/// Replicas can be chained, and during a failover two servers can name each other.
const MAX_REDIRECTS: usize = 4;
const ALERT_TIMEOUT: Duration = Duration::from_millis(500);

impl Connector<'_> {
    /// Connects to the server that may write `key`.
    pub async fn to_owner_of(&self, key: &str) -> Result<Connection, RedisError> {
        let mut error = RedisError::Slow;
        for node in &self.address.nodes {
            match tokio::time::timeout(NODE_TIMEOUT, self.starting_at(node, key)).await {
                Ok(Ok(connection)) => return Ok(connection),
                Ok(Err(failure)) => error = failure,
                Err(_) => {}
            }
        }
        Err(error)
    }

    async fn starting_at(&self, seed: &Node, key: &str) -> Result<Connection, RedisError> {
        let mut target = Target { node: seed.clone(), aliases: Vec::new() };
        if let Some(service) = &self.address.service {
            target = self.discovered(self.ask_sentinel(&target, service).await?, None);
        }
        for _ in 0..=MAX_REDIRECTS {
            let mut connection = match self.open(&target, Login::Configured, self.address.database).await {
                Ok(connection) => connection,
                Err(error) if target.node == *seed => return Err(error),
                Err(error) => {
                    return Err(failure(format!("{} points to {}: {error}", shown(seed), shown(&target.node))));
                }
            };
            match self.redirect(&mut connection.commands, &target.node, key).await? {
                Some(next) => target = next,
                None => return Ok(connection),
            }
        }
        Err(failure(format!("{} leads only to replicas, and to no primary", shown(seed))))
    }

    /// The server to try next, or `None` if this one may write `key`.
    async fn redirect(
        &self,
        commands: &mut MultiplexedConnection,
        node: &Node,
        key: &str,
    ) -> Result<Option<Target>, RedisError> {
        // HELLO reports the role to every user, while ROLE and INFO need more than the documented ACL.
        let hello: HashMap<String, Value> = redis::cmd("HELLO").query_async(commands).await?;
        let says = |field: &str, expected: &str| hello.get(field).and_then(text).is_some_and(|value| value == expected);
        if says("mode", "sentinel") {
            return Err(failure(format!("{} is a Sentinel; write redis+sentinel://HOST:PORT/NAME", shown(node))));
        }
        // A cluster's replica answers with MOVED below, which also names the right shard.
        if says("role", "replica") && !says("mode", "cluster") {
            return Ok(Some(self.discovered(primary_of(commands, node).await?, None)));
        }
        let Err(error) = redis::cmd("EXISTS").arg(key).exec_async(commands).await else { return Ok(None) };
        let Some((moved_to, _slot)) = error.redirect_node() else { return Err(error.into()) };
        let Some(owner) = parse_redirect(moved_to, node) else { return Err(error.into()) };
        let hostname = if self.tls.is_some() { announced_hostname(commands, moved_to).await } else { None };
        Ok(Some(self.discovered(owner, hostname)))
    }

    /// Servers name each other by IP address, which certificates seldom have. Such a server may instead prove the
    /// host name that it announces, or any host that the user listed for this Redis.
    fn discovered(&self, node: Node, hostname: Option<String>) -> Target {
        let mut aliases = Vec::from_iter(hostname);
        if node.0.parse::<IpAddr>().is_ok() {
            for (host, _) in &self.address.nodes {
                if *host != node.0 && !aliases.contains(host) {
                    aliases.push(host.clone());
                }
            }
        }
        Target { node, aliases }
    }

    /// Sentinels have the server's password, or none.
    async fn ask_sentinel(&self, sentinel: &Target, service: &str) -> Result<Node, RedisError> {
        let mut connection = match self.open(sentinel, Login::Anonymous, 0).await {
            Err(RedisError::Refused(_)) => self.open(sentinel, Login::Configured, 0).await?,
            opened => opened?,
        };
        let mut question = redis::cmd("SENTINEL");
        let server: Option<Node> =
            question.arg("GET-MASTER-ADDR-BY-NAME").arg(service).query_async(&mut connection.commands).await?;
        server.ok_or_else(|| RedisError::UnknownService(service.to_owned()))
    }

    async fn open(&self, target: &Target, login: Login, database: u16) -> Result<Connection, RedisError> {
        // RESP3 lets one connection both subscribe and send commands.
        let mut info = RedisConnectionInfo::default().set_protocol(ProtocolVersion::RESP3).set_skip_set_lib_name();
        info = info.set_db(database.into());
        if let Some(password) = &self.address.password
            && login == Login::Configured
        {
            info = info.set_username(self.address.user.as_deref().unwrap_or("default")).set_password(password);
        }
        let (sender, pushes) = mpsc::unbounded_channel();
        let config = AsyncConnectionConfig::new().set_response_timeout(None).set_push_sender(sender);
        let mut driver = JoinSet::new();
        let Some(tls) = self.tls_connector() else {
            let socket = dial(&target.node).await?;
            let (commands, work) = MultiplexedConnection::new_with_config(&info, socket, config).await?;
            driver.spawn(work);
            return Ok(Connection { commands, pushes, driver });
        };
        let stream = handshake(&tls, target).await.map_err(explain_alert)?;
        match MultiplexedConnection::new_with_config(&info, stream, config).await {
            Ok((commands, work)) => {
                driver.spawn(work);
                Ok(Connection { commands, pushes, driver })
            }
            Err(error) if error.is_io_error() => Err(late_alert(&tls, target).await.unwrap_or(error.into())),
            Err(error) => Err(error.into()),
        }
    }

    fn tls_connector(&self) -> Option<TlsConnector> {
        let mut config = ClientConfig::clone(self.tls.as_ref()?);
        if let Some(certificate) = &self.address.client_certificate {
            config.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(certificate.0.clone()));
        }
        Some(Arc::new(config).into())
    }
}

async fn primary_of(commands: &mut MultiplexedConnection, replica: &Node) -> Result<Node, RedisError> {
    match redis::cmd("ROLE").query_async::<(String, String, u16, Value, Value)>(commands).await {
        Ok((_role, host, port, _state, _offset)) => Ok((host, port)),
        Err(error) => Err(failure(format!(
            "{} is a replica, and did not name its primary ({error}); list the primary in `fleet.redis`, or allow \
             the user `+role`",
            shown(replica)
        ))),
    }
}

/// `MOVED` gives `host:port`, with an empty host for the one that was asked.
fn parse_redirect(address: &str, asked: &Node) -> Option<Node> {
    let (host, port) = address.rsplit_once(':')?;
    let host = if host.is_empty() { &asked.0 } else { host };
    Some((host.to_owned(), port.parse().ok()?))
}

/// The `cluster-announce-hostname` of the node at `address`.
async fn announced_hostname(commands: &mut MultiplexedConnection, address: &str) -> Option<String> {
    let nodes: String = redis::cmd("CLUSTER").arg("NODES").query_async(commands).await.ok()?;
    // A line's second word is `ip:port@bus_port,hostname`.
    let mut endpoints = nodes.lines().filter_map(|line| line.split(' ').nth(1)?.split_once('@'));
    let (_, rest) = endpoints.find(|(endpoint, _)| *endpoint == address)?;
    rest.split(',').nth(1).filter(|name| !name.is_empty()).map(str::to_owned)
}

async fn dial((host, port): &Node) -> io::Result<TcpStream> {
    let socket = TcpStream::connect((host.as_str(), *port)).await?;
    socket.set_nodelay(true)?;
    Ok(socket)
}

/// Verifies the certificate against the node's host, and then against each alias.
async fn handshake(tls: &TlsConnector, target: &Target) -> io::Result<TlsStream<TcpStream>> {
    let connect_as = async |name: String| {
        let name = name.try_into().map_err(io::Error::other)?;
        tls.connect(name, dial(&target.node).await?).await
    };
    let mut result = connect_as(target.node.0.clone()).await;
    for alias in &target.aliases {
        if !result.as_ref().is_err_and(is_name_mismatch) {
            break;
        }
        result = connect_as(alias.clone()).await;
    }
    result
}

/// In TLS 1.3 a server rejects a client after the handshake, and the Redis client reports that only as a lost
/// connection. A connection that sends nothing can read the alert.
async fn late_alert(tls: &TlsConnector, target: &Target) -> Option<RedisError> {
    let mut stream = handshake(tls, target).await.ok()?;
    let error = tokio::time::timeout(ALERT_TIMEOUT, stream.read_u8()).await.ok()?.err()?;
    Some(explain_alert(error))
}

fn explain_alert(error: io::Error) -> RedisError {
    use AlertDescription::{BadCertificate, CertificateExpired, CertificateRequired, UnknownCA};
    match tls_error(&error) {
        Some(rustls::Error::AlertReceived(CertificateRequired)) => {
            failure("it requires a client certificate; set `fleet.client_cert`".into())
        }
        Some(rustls::Error::AlertReceived(alert @ (BadCertificate | CertificateExpired | UnknownCA))) => {
            failure(format!("it rejected the certificate in `fleet.client_cert`: {alert:?}"))
        }
        _ => error.into(),
    }
}

fn is_name_mismatch(error: &io::Error) -> bool {
    use CertificateError::{NotValidForName, NotValidForNameContext};
    matches!(tls_error(error), Some(rustls::Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. })))
}

fn tls_error(error: &io::Error) -> Option<&rustls::Error> {
    error.get_ref()?.downcast_ref()
}

fn text(value: &Value) -> Option<String> {
    redis::from_redis_value_ref(value).ok()
}

fn failure(cause: String) -> RedisError {
    io::Error::other(cause).into()
}
