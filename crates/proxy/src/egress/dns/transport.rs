//! Carries hickory's queries to the name servers.
//!
//! hickory keeps the cache, follows aliases and merges equal queries. Its own transport opens up to three sockets for
//! each unanswered query and turns queries away when a burst fills its queue, so dead names would crowd out live ones.

use std::future::{Ready, ready};
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, FuturesUnordered, StreamExt};
use hickory_resolver::config::{ConnectionConfig, NameServerConfig, ResolveHosts, ResolverConfig};
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::net::xfer::DnsHandle;
use hickory_resolver::net::{DnsError, NetError};
use hickory_resolver::proto::op::{DnsRequest, DnsResponse, ResponseCode};
use hickory_resolver::{ConnectionProvider, PoolContext, Resolver};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::udp::UdpClient;

pub type CachingResolver = Resolver<Transport>;

#[derive(Clone)]
pub struct Transport {
    servers: Arc<[UdpClient]>,
    options: Options,
    runtime: TokioRuntimeProvider,
}

#[derive(Clone, Copy)]
pub struct Options {
    /// For one server's answer.
    pub timeout: Duration,
    /// Rounds over all servers.
    pub attempts: u32,
    pub is_tcp_only: bool,
    pub has_edns: bool,
}

type Answer = Result<DnsResponse, NetError>;

pub fn caching_resolver(servers: Vec<SocketAddr>, options: Options) -> Result<CachingResolver, NetError> {
    let servers = servers.into_iter().map(UdpClient::new).collect();
    let transport = Transport { servers, options, runtime: TokioRuntimeProvider::default() };
    // To hickory the servers are one, whose address is not used.
    let config = ResolverConfig::from_name_servers(vec![NameServerConfig::udp(Ipv4Addr::UNSPECIFIED.into())]);
    let mut builder = Resolver::builder_with_config(config, transport);
    let settings = builder.options_mut();
    settings.attempts = 0;
    settings.edns0 = options.has_edns;
    settings.use_hosts_file = ResolveHosts::Never;
    settings.preserve_intermediates = false;
    settings.cache_size = CACHED_ANSWERS;
    settings.positive_max_ttl = Some(MAX_TTL);
    settings.negative_max_ttl = Some(MAX_NEGATIVE_TTL);
    builder.build()
}

impl Transport {
    async fn exchange(self, request: DnsRequest) -> Answer {
        let query = request.to_vec()?;
        let mut attempts = 1;
        loop {
            match self.ask_in_turn(&query).await {
                Err(_) if attempts < self.options.attempts => attempts += 1,
                answer => return answer,
            }
        }
    }

    /// Asks the next server when one has failed or is slow. A private name may be known to the first alone, so a later
    /// one's "no such name" counts only once those before it have failed.
    async fn ask_in_turn(&self, query: &[u8]) -> Answer {
        let (mut untried, mut asked) = (self.servers.iter().enumerate(), FuturesUnordered::new());
        let mut results: Vec<Option<Answer>> = self.servers.iter().map(|_| None).collect();
        loop {
            if let Some((place, server)) = untried.next() {
                asked.push(async move { (place, self.ask(server, query).await) });
            }
            let finished = tokio::select! {
                finished = asked.next() => finished,
                () = sleep(HEAD_START), if untried.len() > 0 => continue,
            };
            match finished {
                Some((_, Ok(response))) if !response.answers.is_empty() => return Ok(response),
                Some((place, result)) => results[place] = Some(result),
                None => break,
            }
            if let Some(Some(Ok(denial))) = results.iter().find(|result| !matches!(result, Some(Err(_)))) {
                return Ok(denial.clone());
            }
        }
        // A server that is not there says least about the name.
        let errors = results.into_iter().flatten().filter_map(Result::err);
        Err(errors.min_by_key(|error| matches!(error, NetError::Io(_))).unwrap_or(NetError::NoConnections))
    }

    async fn ask(&self, server: &UdpClient, query: &[u8]) -> Answer {
        let exchange = async {
            if !self.options.is_tcp_only {
                let reply = server.exchange(query).await?;
                if reply.get(2).is_some_and(|flags| flags & TRUNCATED == 0) {
                    return Ok(reply);
                }
            }
            // Few names need TCP, so it must not cost them the rest of the lookup's state.
            Box::pin(exchange_over_tcp(server.address, query)).await
        };
        let reply = timeout(self.options.timeout, exchange).await.map_err(|_| NetError::Timeout)??;
        let response = DnsResponse::from_buffer(reply)?;
        match response.response_code {
            ResponseCode::NoError | ResponseCode::NXDomain => Ok(response),
            code => Err(DnsError::ResponseCode(code).into()),
        }
    }
}

async fn exchange_over_tcp(server: SocketAddr, query: &[u8]) -> io::Result<Vec<u8>> {
    let mut stream = TcpStream::connect(server).await?;
    let length = u16::try_from(query.len()).map_err(io::Error::other)?;
    stream.write_all(&[&length.to_be_bytes(), query].concat()).await?;
    let mut reply = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut reply).await?;
    Ok(reply)
}

impl DnsHandle for Transport {
    type Response = BoxStream<'static, Answer>;
    type Runtime = TokioRuntimeProvider;

    fn send(&self, request: DnsRequest) -> Self::Response {
        stream::once(self.clone().exchange(request)).boxed()
    }
}

impl ConnectionProvider for Transport {
    type Conn = Self;
    type FutureConn = Ready<Result<Self, NetError>>;
    type RuntimeProvider = TokioRuntimeProvider;

    fn new_connection(&self, _: IpAddr, _: &ConnectionConfig, _: &PoolContext) -> Result<Self::FutureConn, NetError> {
        Ok(ready(Ok(self.clone())))
    }

    fn runtime_provider(&self) -> &TokioRuntimeProvider {
        &self.runtime
    }
}

/// The TC bit in the header's third byte. It is read before the message is parsed, since that may end in mid-record.
const TRUNCATED: u8 = 0x02;
const HEAD_START: Duration = Duration::from_millis(500);
/// A name takes two, one for each family.
const CACHED_ANSWERS: u64 = 8192;
const MAX_TTL: Duration = Duration::from_secs(3600);
/// A service that has just been created must soon be found.
const MAX_NEGATIVE_TTL: Duration = Duration::from_secs(30);
