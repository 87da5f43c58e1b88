//! What a fleet keeps in Redis, and the messages that its instances send each other through it.
//!
//! Every key and channel starts with `{PREFIX}:FORMAT:`. The braces keep a fleet on one shard of a cluster.

mod address;
mod connect;
mod step;

use std::sync::Arc;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{Cmd, PushInfo, PushKind, Value};
use rustls::ClientConfig;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

pub use address::RedisAddress;
use connect::Connector;
pub use step::{Answer, Step, Stored};

/// One instance's connection. Its id lasts only as long as the connection does.
pub struct Redis {
    pub id: InstanceId,
    commands: MultiplexedConnection,
    prefix: String,
    script: String,
    replaced: u64,
    _driver: JoinSet<()>,
}

pub struct Inbox(mpsc::UnboundedReceiver<PushInfo>);

pub type InstanceId = u64;

pub type Delivery = Result<Vec<u8>, RedisError>;

#[derive(Debug, thiserror::Error)]
pub enum RedisError {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Refused(#[from] redis::RedisError),
    #[error("it did not answer in time")]
    Slow,
    #[error("it closed the connection")]
    Closed,
    #[error("it has lost the fleet's data, or took this instance for dead")]
    Forgotten,
    #[error("the sentinels know no service named {0:?}")]
    UnknownService(String),
}

/// Documents and messages may gain optional fields within a format. Any other change needs a new one, and a migration.
const FORMAT: u32 = 1;
/// An instance whose last beat is this old is dead. It must give up on Redis well before.
const LAPSE: Duration = Duration::from_millis(2500);
/// After a break, those who return keep to their shares for this long, by which time all have returned.
const QUIET: Duration = Duration::from_secs(2);
const CLAIM_KEPT_FOR: Duration = Duration::from_secs(3600);
const FETCH_WITHIN: Duration = Duration::from_secs(10);
const MOST_LISTED: usize = 10_000;

impl Redis {
    pub async fn connect(
        address: &RedisAddress,
        prefix: &str,
        tls: Option<Arc<ClientConfig>>,
        id: InstanceId,
    ) -> Result<(Self, Inbox), RedisError> {
        let prefix = format!("{{{prefix}}}:{FORMAT}:");
        let connect::Connection { mut commands, pushes, driver } =
            Connector { address, tls }.to_owner_of(&prefix).await?;
        let prepare = async {
            for to in [Some(id), None] {
                redis::cmd("SSUBSCRIBE").arg(channel(&prefix, to)).exec_async(&mut commands).await?;
            }
            redis::cmd("SCRIPT").arg("LOAD").arg(include_str!("steps.lua")).query_async(&mut commands).await
        };
        let script = tokio::time::timeout(LAPSE, prepare).await.map_err(|_| RedisError::Slow)??;
        Ok((Self { id, commands, prefix, script, replaced: 0, _driver: driver }, Inbox(pushes)))
    }

    /// Takes all the steps, in order, in one round trip.
    pub async fn run(&mut self, steps: &[Step]) -> Result<Vec<Answer>, RedisError> {
        let mut pipeline = redis::Pipeline::with_capacity(steps.len());
        for step in steps {
            pipeline.add_command(self.command(step));
        }
        let replies: Vec<Value> = pipeline.query_async(&mut self.commands).await?;
        let answer = |(step, reply): (&Step, Value)| {
            let (replaced, number, texts) = match reply {
                Value::Int(number) => (0, number, Vec::new()),
                Value::Okay => (0, 1, Vec::new()),
                reply => redis::from_redis_value::<(u64, i64, Vec<Vec<u8>>)>(reply).map_err(redis::RedisError::from)?,
            };
            self.replaced += replaced;
            Ok(step.answer(number, texts))
        };
        steps.iter().zip(replies).map(answer).collect()
    }

    /// How many keys were of no use and have been replaced, since this was last asked.
    pub fn take_replaced(&mut self) -> u64 {
        std::mem::take(&mut self.replaced)
    }

    fn command(&self, step: &Step) -> Cmd {
        let key = |name: &str| format!("{}{name}", self.prefix);
        let origin_key = |origin: &str| key(&format!("origin:{origin}"));
        let millis = |span: &Duration| span.as_millis().clamp(1, 1 << 45) as u64;
        let mut command = Cmd::new();
        let mut script = |name: &str, keys: &[String]| {
            command.arg("EVALSHA").arg(&self.script).arg(keys.len()).arg(keys).arg(name).arg(self.id).take()
        };
        match step {
            Step::Beat { joining, replaces, roster_version } => {
                script("beat", &["members", "roster", "quiet"].map(key))
                    .arg((millis(&LAPSE), roster_version, joining))
                    .arg((replaces.map(|id| id.to_string()).unwrap_or_default(), millis(&QUIET)))
                    .take()
            }
            Step::Expel(member) => script("expel", &["members", "roster"].map(key)).arg(member).take(),
            Step::Claim { origin } => script("claim", &[key("members"), origin_key(origin)])
                .arg((millis(&LAPSE), millis(&CLAIM_KEPT_FOR)))
                .take(),
            Step::Resign { origin } => script("resign", &[origin_key(origin)]),
            Step::Save { origin, state, story, keep_for } => script("save", &[origin_key(origin), key("recent")])
                .arg((&**origin, state, story.as_deref().unwrap_or_default(), millis(keep_for), MOST_LISTED))
                .take(),
            Step::Load { origin } => script("load", &[origin_key(origin)]),
            Step::Recent { count } => script("recent", &[key("recent")]).arg(count).take(),
            Step::Spend { account, amount, known, keep_for } => {
                script("spend", &[key(&format!("budget:{account}"))]).arg((amount, known, millis(keep_for))).take()
            }
            Step::Borrow { name } => {
                script("borrow", &[key(&format!("file:{name}"))]).arg(millis(&FETCH_WITHIN)).take()
            }
            Step::Lend { name, file: Some(file), keep_for } => redis::cmd("SET")
                .arg((key(&format!("file:{name}")), [b"=", &file[..]].concat(), "PX", millis(keep_for)))
                .take(),
            Step::Lend { name, file: None, .. } => redis::cmd("DEL").arg(key(&format!("file:{name}"))).take(),
            Step::Send { to, message } => redis::cmd("SPUBLISH").arg((channel(&self.prefix, *to), message)).take(),
        }
    }
}

impl Inbox {
    pub async fn next(&mut self) -> Delivery {
        loop {
            if let Some(delivery) = delivery(self.0.recv().await.ok_or(RedisError::Closed)?) {
                return delivery;
            }
        }
    }

    /// The next message, if it has already come.
    pub fn next_now(&mut self) -> Option<Delivery> {
        std::iter::from_fn(|| self.0.try_recv().ok()).find_map(delivery)
    }
}

fn delivery(mut push: PushInfo) -> Option<Delivery> {
    match (push.kind, push.data.pop()) {
        (PushKind::SMessage, Some(Value::BulkString(message))) => Some(Ok(message)),
        // A cluster ends a subscription when its slot moves to another shard.
        (PushKind::Disconnection | PushKind::SUnsubscribe, _) => Some(Err(RedisError::Closed)),
        _ => None,
    }
}

fn channel(prefix: &str, to: Option<InstanceId>) -> String {
    to.map_or_else(|| format!("{prefix}all"), |id| format!("{prefix}to:{id}"))
}
