//! Finding the one server that holds a fleet's keys, behind sentinels or in a cluster.

use std::sync::Arc;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, ProtocolVersion, PushInfo, RedisConnectionInfo};
use rustls::ClientConfig;
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_rustls::TlsConnector;

use super::RedisError;
use super::address::{Node, RedisAddress};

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

const EACH_NODE_WITHIN: Duration = Duration::from_secs(2);

impl Connector<'_> {
    /// Connects to the server that may write `key`.
    pub async fn to_owner_of(&self, key: &str) -> Result<Connection, RedisError> {
        let mut error = RedisError::Slow;
        for node in &self.address.nodes {
            match tokio::time::timeout(EACH_NODE_WITHIN, self.by_way_of(node, key)).await {
                Ok(Ok(connection)) => return Ok(connection),
                Ok(Err(failure)) => error = failure,
                Err(_) => {}
            }
        }
        Err(error)
    }

    async fn by_way_of(&self, node: &Node, key: &str) -> Result<Connection, RedisError> {
        let node = match &self.address.service {
            Some(service) => &self.ask_sentinel(node, service).await?,
            None => node,
        };
        let mut connection = self.open(node, true, self.address.database).await?;
        let Err(error) = redis::cmd("EXISTS").arg(key).exec_async(&mut connection.commands).await else {
            return Ok(connection);
        };
        let moved = error.redirect_node().and_then(|(owner, _)| owner.rsplit_once(':'));
        match moved.and_then(|(host, port)| Some((if host.is_empty() { &node.0 } else { host }, port.parse().ok()?))) {
            Some((host, port)) => self.open(&(host.to_owned(), port), true, self.address.database).await,
            None => Err(error.into()),
        }
    }

    /// Sentinels have the server's password, or none.
    async fn ask_sentinel(&self, sentinel: &Node, service: &str) -> Result<Node, RedisError> {
        let mut connection = match self.open(sentinel, false, 0).await {
            Err(RedisError::Refused(_)) => self.open(sentinel, true, 0).await?,
            opened => opened?,
        };
        let mut question = redis::cmd("SENTINEL");
        let server: Option<Node> =
            question.arg("GET-MASTER-ADDR-BY-NAME").arg(service).query_async(&mut connection.commands).await?;
        server.ok_or_else(|| RedisError::UnknownService(service.to_owned()))
    }

    async fn open(&self, (host, port): &Node, logs_in: bool, database: u16) -> Result<Connection, RedisError> {
        // RESP3 lets one connection both listen and give commands.
        let mut login = RedisConnectionInfo::default().set_protocol(ProtocolVersion::RESP3).set_skip_set_lib_name();
        login = login.set_db(database.into());
        if let Some(password) = self.address.password.as_ref().filter(|_| logs_in) {
            login = login.set_username(self.address.user.as_deref().unwrap_or("default")).set_password(password);
        }
        let (sender, pushes) = mpsc::unbounded_channel();
        let config = AsyncConnectionConfig::new().set_response_timeout(None).set_push_sender(sender);
        let socket = TcpStream::connect((host.as_str(), *port)).await?;
        socket.set_nodelay(true)?;
        let mut driver = JoinSet::new();
        let commands = match &self.tls {
            Some(tls) => {
                let name = host.clone().try_into().map_err(std::io::Error::other)?;
                let stream = TlsConnector::from(tls.clone()).connect(name, socket).await?;
                let (commands, work) = MultiplexedConnection::new_with_config(&login, stream, config).await?;
                driver.spawn(work);
                commands
            }
            None => {
                let (commands, work) = MultiplexedConnection::new_with_config(&login, socket, config).await?;
                driver.spawn(work);
                commands
            }
        };
        Ok(Connection { commands, pushes, driver })
    }
}
