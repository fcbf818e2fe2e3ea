//! One client of the mixed workload. It makes one call at a time, and records each.

use std::{sync::Arc, time::Duration};

use fastrand::Rng;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{
    Answer, History, Routers,
    call::Request,
    command::{Command, KEYS, Reach, some_keys},
    grpc_door::GrpcDoor,
    redis_door::RedisDoor,
};

/// Each write in doubt doubles the checker's work. While there are this many, Redis clients only read.
const MOST_DOUBTS: usize = 4;
/// The pause after a call that got no reply.
const SETBACK: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub enum Protocol {
    Redis,
    /// Gives each write a `request_id`, and repeats it until it has the reply.
    Grpc,
}

pub struct Client {
    number: usize,
    protocol: Protocol,
    redis: RedisDoor,
    grpc: GrpcDoor,
    history: Arc<History>,
    random: Rng,
}

impl Client {
    pub fn new(
        number: usize,
        protocol: Protocol,
        routers: &Arc<dyn Routers>,
        history: &Arc<History>,
        seed: u64,
    ) -> Self {
        let mut random = Rng::with_seed(seed);
        let redis = RedisDoor::new(routers.clone(), number % routers.count());
        let grpc = GrpcDoor::new(routers.as_ref(), history.clone(), random.fork());
        Self { number, protocol, redis, grpc, history: history.clone(), random }
    }

    /// Makes random calls, with pauses of up to `thinking`, until `stop`. It finishes the call that it has begun.
    pub async fn work(mut self, thinking: Duration, stop: CancellationToken) -> Self {
        while !stop.is_cancelled() {
            let pause = if self.make_random_call().await { thinking.mul_f64(self.random.f64()) } else { SETBACK };
            sleep(pause).await;
        }
        self
    }

    /// Writes to every key in one transaction, and reads everything. Returns whether that has worked.
    pub async fn touch_everything(&mut self) -> bool {
        let keys = 0..KEYS.len();
        let reads = [Command::GetMany(keys.clone().collect()), Command::LookUpNames];
        let commands = reads.into_iter().chain(keys.map(|key| Command::Increment(key, 8))).collect();
        self.call(Protocol::Redis, Request::Multi(commands, None)).await
    }

    /// Returns whether that has worked.
    pub async fn delete_everything(&mut self) -> bool {
        self.call(Protocol::Redis, Request::One(Command::Delete((0..KEYS.len()).collect()))).await
    }

    /// Returns whether the call got a reply.
    async fn make_random_call(&mut self) -> bool {
        let (protocol, random) = (self.protocol, &mut self.random);
        let speaks_redis = matches!(protocol, Protocol::Redis);
        let may_write = !speaks_redis || self.history.doubts() < MOST_DOUBTS;
        let reach = self.history.reach;
        let read = |command| match command {
            Command::Get(_) | Command::List(_) | Command::Count(_) if reach == Reach::AnyLane => {
                Request::Multi(vec![command], None)
            }
            command => Request::One(command),
        };
        let request = match random.u8(..100) {
            _ if !may_write => read(Command::random_read(random)),
            0..2 => return self.call(Protocol::Grpc, Request::Backup).await,
            2..10 => return self.watch_and_write().await,
            10..30 => Request::Multi(self.some_commands(), None),
            30..33 if speaks_redis => {
                let deadline = self.history.now().time_ms + random.i64(-50..400);
                Request::One(Command::ExpireAt(random.usize(..KEYS.len()), deadline))
            }
            33..40 if speaks_redis => Request::One(Command::random_script(random)),
            40 => Request::One(Command::Swap),
            41..70 if speaks_redis => read(Command::random_read(random)),
            _ => Request::One(Command::random_write(random, reach)),
        };
        self.call(protocol, request).await
    }

    async fn watch_and_write(&mut self) -> bool {
        let id = self.history.now().place as u64;
        let mut is_watching = true;
        for key in some_keys(&mut self.random).split_off(1) {
            is_watching = is_watching && self.call(self.protocol, Request::Watch(id, key)).await;
        }
        let commands = self.some_commands();
        let has_reply = is_watching && self.call(self.protocol, Request::Multi(commands, Some(id))).await;
        if !has_reply {
            self.redis.hang_up();
            self.grpc.forget_versions();
        }
        has_reply
    }

    fn some_commands(&mut self) -> Vec<Command> {
        let (random, may_read) = (&mut self.random, matches!(self.protocol, Protocol::Redis));
        let (count, is_simple, reach) = (random.usize(2..=4), random.bool(), self.history.reach);
        let command = |_| match random.u8(..3) {
            // These are what a router merges.
            _ if is_simple => Command::random_increment(random, reach),
            0 if may_read => Command::random_read(random),
            1 if may_read && random.u8(..6) == 0 => Command::random_script(random),
            _ => Command::random_write(random, reach),
        };
        (0..count).map(command).collect()
    }

    async fn call(&mut self, protocol: Protocol, request: Request) -> bool {
        let start = self.history.now();
        let answer = match protocol {
            Protocol::Redis => self.redis.call(&request).await,
            Protocol::Grpc => self.grpc.call(&request).await,
        };
        let has_reply = matches!(answer, Answer::Reply(_));
        self.history.add(self.number, start, request, answer);
        has_reply
    }
}
