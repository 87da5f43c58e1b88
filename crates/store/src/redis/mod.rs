//! What a fleet keeps in Redis, and the messages that its instances send each other through it.
//!
//! Every key and channel starts with `{PREFIX}:1:`. The braces keep a fleet on one shard of a cluster.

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
pub use step::{Step, StepReply, Stored};

/// One instance's connection. Its id lasts only as long as the connection does.
pub struct Redis {
    pub id: InstanceId,
    commands: MultiplexedConnection,
    prefix: String,
    script: String,
    timing: Timing,
    _driver: JoinSet<()>,
}

/// The spans of the fleet's protocol that Redis measures on its own clock.
#[derive(Clone, Copy)]
pub struct Timing {
    /// An instance whose last beat is this old is dead.
    pub lapse: Duration,
    /// For how long a beat that reports a break or slowness keeps instances apart.
    pub quiet: Duration,
}

/// What came of one round trip.
pub struct Replies {
    pub each: Vec<StepReply>,
    /// Some keys were of no use, and have been replaced.
    pub replaced_keys: bool,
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

/// Instances see each other only within one namespace, so it stays the same for as long as releases must run side by side.
const NAMESPACE: u32 = 1;
const SUBSCRIBE_WITHIN: Duration = Duration::from_millis(2500);
const CLAIM_KEPT_FOR: Duration = Duration::from_secs(3600);
/// After their last change. Instances that still have them then store them again.
const SERVERS_KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 3600);
const FETCH_WITHIN: Duration = Duration::from_secs(10);
const MAX_LISTED: usize = 10_000;

impl Redis {
    pub async fn connect(
        address: &RedisAddress,
        prefix: &str,
        tls: Option<Arc<ClientConfig>>,
        id: InstanceId,
        timing: Timing,
    ) -> Result<(Self, Inbox), RedisError> {
        let prefix = format!("{{{prefix}}}:{NAMESPACE}:");
        let connect::Connection { mut commands, pushes, driver } =
            Connector { address, tls }.to_owner_of(&prefix).await?;
        let prepare = async {
            for to in [Some(id), None] {
                redis::cmd("SSUBSCRIBE").arg(channel(&prefix, to)).exec_async(&mut commands).await?;
            }
            redis::cmd("SCRIPT").arg("LOAD").arg(include_str!("steps.lua")).query_async(&mut commands).await
        };
        let script = tokio::time::timeout(SUBSCRIBE_WITHIN, prepare).await.map_err(|_| RedisError::Slow)??;
        Ok((Self { id, commands, prefix, script, timing, _driver: driver }, Inbox(pushes)))
    }

    /// Takes all the steps, in order, in one round trip. Several round trips can be under way at once.
    pub fn run(&self, steps: Vec<Step>) -> impl Future<Output = Result<Replies, RedisError>> + use<> {
        let mut pipeline = redis::Pipeline::with_capacity(steps.len());
        for step in &steps {
            pipeline.add_command(self.command(step));
        }
        let mut commands = self.commands.clone();
        async move {
            let values: Vec<Value> = pipeline.query_async(&mut commands).await?;
            let mut replies = Replies { each: Vec::new(), replaced_keys: false };
            for (step, value) in steps.iter().zip(values) {
                let (replaced, number, texts) = match value {
                    Value::Int(number) => (0, number, Vec::new()),
                    Value::Okay => (0, 1, Vec::new()),
                    value => {
                        redis::from_redis_value::<(u64, i64, Vec<Vec<u8>>)>(value).map_err(redis::RedisError::from)?
                    }
                };
                replies.replaced_keys |= replaced > 0;
                replies.each.push(step.reply(number, texts));
            }
            Ok(replies)
        }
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
            Step::Beat { joining, replaces, is_slow, roster_version } => {
                script("beat", &["members", "roster", "quiet", "slow"].map(key))
                    .arg((millis(&self.timing.lapse), roster_version, joining))
                    .arg((replaces.map(|id| id.to_string()).unwrap_or_default(), millis(&self.timing.quiet), is_slow))
                    .take()
            }
            Step::Expel(member) => script("expel", &["members", "roster"].map(key)).arg(member).take(),
            Step::Claim { origin } => script("claim", &[key("members"), origin_key(origin)])
                .arg((millis(&self.timing.lapse), millis(&CLAIM_KEPT_FOR)))
                .take(),
            Step::Resign { origin } => script("resign", &[origin_key(origin)]),
            Step::Save { origin, stored, keep_for } => script("save", &[origin_key(origin), key("recent")])
                .arg((&**origin, &stored.state, &stored.document, &stored.story, millis(keep_for), MAX_LISTED))
                .take(),
            Step::Load { origin } => script("load", &[origin_key(origin)]),
            Step::Recent { count } => script("recent", &[key("recent")]).arg(count).take(),
            Step::Servers { known, changes } => script("servers", &["servers", "servers-version"].map(key))
                .arg((known, millis(&SERVERS_KEPT_FOR), changes))
                .take(),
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
