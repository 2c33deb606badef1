//! Bounds what each caller has in flight. Users also share one larger bound, which admins and
//! agents are outside of.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use actix_web::http::StatusCode;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{Caller, Problem, Role};

#[derive(Clone, Copy, Debug)]
struct Allowance {
    /// Calls in flight. One more gets 429 at once.
    calls: usize,
    /// Those of them that are worked on, and so may have a body or an answer in memory.
    turns: usize,
    /// Streams and logs being read, and agents' calls, which may all wait long. One more gets 429.
    streams: usize,
}

const EACH_USER: Allowance = Allowance { calls: 2048, turns: 8, streams: 4096 };
const ALL_USERS: Allowance = Allowance { calls: 16_384, turns: 128, streams: 16_384 };
const EACH_ADMIN: Allowance = Allowance { calls: 8192, turns: 64, streams: 8192 };
const EACH_AGENT: Allowance = Allowance { calls: 0, turns: 0, streams: 256 };

/// A call whose turn has not come by then gets 429, with its body unread.
const TURN_WAIT: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct Turns {
    /// By name, so that more tokens give no more room.
    shares: Mutex<HashMap<(Role, String), Arc<Share>>>,
    users: Arc<Share>,
}

/// Given back when it is dropped.
pub type Place = Vec<OwnedSemaphorePermit>;

#[derive(Debug, Default)]
pub struct Turn {
    /// Lasts until the answer has been sent, so unread answers hold up only their own caller.
    pub own: Place,
    /// Lasts until the answer has been made.
    pub shared: Place,
}

impl Turns {
    pub fn new() -> Self {
        Self { shares: Mutex::default(), users: Share::new(ALL_USERS, "the users have") }
    }

    pub async fn call(&self, caller: &Caller) -> Result<Turn, Problem> {
        let own = self.share_of(caller).call().await?;
        let shared = if caller.role == Role::User { self.users.call().await? } else { Vec::new() };
        Ok(Turn { own, shared })
    }

    pub fn stream(&self, caller: &Caller) -> Result<Place, Problem> {
        let own = self.share_of(caller);
        let shared = (caller.role == Role::User).then_some(&self.users);
        [&own].into_iter().chain(shared).map(|share| share.stream()).collect()
    }

    fn share_of(&self, caller: &Caller) -> Arc<Share> {
        let allowance = match caller.role {
            Role::Admin => EACH_ADMIN,
            Role::User => EACH_USER,
            Role::Agent { .. } => EACH_AGENT,
        };
        let key = (caller.role.clone(), caller.identity.user.clone());
        self.shares.lock().entry(key).or_insert_with(|| Share::new(allowance, "you have")).clone()
    }
}

#[derive(Debug)]
struct Share {
    allowance: Allowance,
    who_has: &'static str,
    calls: Arc<Semaphore>,
    turns: Arc<Semaphore>,
    streams: Arc<Semaphore>,
}

impl Share {
    fn new(allowance: Allowance, who_has: &'static str) -> Arc<Self> {
        let [calls, turns, streams] = [allowance.calls, allowance.turns, allowance.streams]
            .map(|places| Arc::new(Semaphore::new(places)));
        Arc::new(Self { allowance, who_has, calls, turns, streams })
    }

    async fn call(&self) -> Result<Place, Problem> {
        let call = self.calls.clone().try_acquire_owned();
        let call = call.map_err(|_| self.busy(self.allowance.calls, "calls in flight"))?;
        let turn = tokio::time::timeout(TURN_WAIT, self.turns.clone().acquire_owned()).await;
        let turn = turn.ok().and_then(Result::ok);
        Ok(vec![call, turn.ok_or_else(|| self.busy(self.allowance.turns, "slow calls"))?])
    }

    fn stream(&self) -> Result<OwnedSemaphorePermit, Problem> {
        let stream = self.streams.clone().try_acquire_owned();
        stream.map_err(|_| self.busy(self.allowance.streams, "streams open"))
    }

    fn busy(&self, limit: usize, what: &str) -> Problem {
        let detail = format!("{} {limit} {what} already", self.who_has);
        Problem::new(StatusCode::TOO_MANY_REQUESTS, detail).help("try again shortly")
    }
}

#[cfg(test)]
mod tests {
    use allotter_actors::model::Identity;
    use futures_util::FutureExt;

    use super::*;

    fn caller(user: impl ToString, role: Role) -> Caller {
        Caller::new(Identity { user: user.to_string(), groups: Vec::new() }, role).0
    }

    /// Tokio would otherwise make a task that has done much yield.
    fn at_once<T>(work: impl Future<Output = T>) -> Option<T> {
        tokio::task::unconstrained(work).now_or_never()
    }

    #[tokio::test]
    async fn a_user_past_the_limit_on_calls_is_refused_at_once_and_alone() {
        let (turns, ann) = (Turns::new(), caller("ann", Role::User));
        let mut calls: Vec<_> = (0..EACH_USER.calls).map(|_| Box::pin(turns.call(&ann))).collect();
        let served: Vec<_> = calls.iter_mut().filter_map(at_once).map(Result::unwrap).collect();
        assert_eq!(served.len(), EACH_USER.turns);
        assert_eq!(at_once(turns.call(&ann)).unwrap().unwrap_err().status, 429);
        assert!(at_once(turns.call(&caller("bob", Role::User))).unwrap().is_ok());
        drop(served);
        assert!(at_once(&mut calls[EACH_USER.turns]).unwrap().is_ok());
    }

    #[tokio::test]
    async fn all_users_together_keep_out_no_admin_and_no_agent() {
        let turns = Turns::new();
        let user = |number: usize| caller(number, Role::User);
        let call = |n: usize| at_once(turns.call(&user(n / EACH_USER.turns))).unwrap().unwrap();
        let _calls: Vec<_> = (0..ALL_USERS.turns).map(call).collect();
        let stream = |n: usize| turns.stream(&user(n / EACH_USER.streams)).unwrap();
        let _streams: Vec<_> = (0..ALL_USERS.streams).map(stream).collect();
        assert!(at_once(turns.call(&user(999))).is_none());
        assert_eq!(turns.stream(&user(999)).unwrap_err().status, 429);

        let admin = caller("0", Role::Admin);
        assert!(at_once(turns.call(&admin)).unwrap().is_ok() && turns.stream(&admin).is_ok());
        assert!(turns.stream(&caller("agent n", Role::Agent { node: "n".into() })).is_ok());
    }

    #[test]
    fn a_user_past_the_limit_on_streams_is_refused_alone_until_one_closes() {
        let (turns, ann) = (Turns::new(), caller("ann", Role::User));
        let mut open: Vec<_> =
            (0..EACH_USER.streams).map(|_| turns.stream(&ann).unwrap()).collect();
        assert_eq!(turns.stream(&ann).unwrap_err().status, 429);
        assert!(turns.stream(&caller("bob", Role::User)).is_ok());
        open.pop();
        assert!(turns.stream(&ann).is_ok());
    }
}
