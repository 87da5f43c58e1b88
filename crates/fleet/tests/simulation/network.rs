//! One instance's connection to Redis. As with TCP, what is sent arrives in order, or is lost with the connection.

use std::collections::VecDeque;
use std::time::Duration;

use curtsy_fleet::InstanceId;

use crate::redis::{Reply, Step};

pub struct Connection {
    pub id: InstanceId,
    pub to_redis: Pipe<Vec<Command>>,
    pub to_instance: Pipe<Incoming>,
    /// Redis has closed it, and the instance will notice when it next reads.
    pub is_reset: bool,
}

pub enum Command {
    Step(Step),
    /// To one instance, or to all.
    Publish(Option<InstanceId>, String),
}

pub enum Incoming {
    Message(String),
    Replies(Vec<Reply>),
}

pub struct Pipe<T>(VecDeque<(Duration, T)>);

impl Connection {
    pub fn new(id: InstanceId) -> Self {
        Self { id, to_redis: Pipe(VecDeque::new()), to_instance: Pipe(VecDeque::new()), is_reset: false }
    }
}

impl<T> Pipe<T> {
    pub fn push(&mut self, arrives_at: Duration, item: T) {
        self.0.push_back((arrives_at, item));
    }

    pub fn pop(&mut self, now: Duration) -> Option<T> {
        self.0.pop_front_if(|(arrives_at, _)| *arrives_at <= now).map(|(_, item)| item)
    }
}
