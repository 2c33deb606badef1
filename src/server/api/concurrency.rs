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
struct Limits {
    /// Calls in flight. One more gets 429 at once.
    calls: usize,
    /// The calls in flight that are being worked on, and so may have a body or an answer in memory.
    active: usize,
    /// Streams and logs being read, and agents' calls, which may all wait long. One more gets 429.
    streams: usize,
}

const EACH_USER: Limits = Limits { calls: 2048, active: 8, streams: 4096 };
const ALL_USERS: Limits = Limits { calls: 16_384, active: 128, streams: 16_384 };
const EACH_ADMIN: Limits = Limits { calls: 8192, active: 64, streams: 8192 };
/// An agent keeps a call open for each of its tasks that takes input.
const EACH_AGENT: Limits = Limits { calls: 0, active: 0, streams: 2048 };

/// A call that is not active by then gets 429, with its body unread.
const PERMIT_WAIT: Duration = Duration::from_secs(10);

/// Callers with nothing in flight are dropped each time their number has doubled, beyond this many.
const IDLE_CALLERS_KEPT: usize = 1024;

#[derive(Debug)]
pub struct ConcurrencyLimiter {
    callers: Mutex<Callers>,
    users: Arc<Semaphores>,
}

#[derive(Debug, Default)]
struct Callers {
    /// Keyed by role and name, so that more tokens give a caller no higher limit.
    by_name: HashMap<(Role, String), Arc<Semaphores>>,
    /// How many the last sweep left.
    kept: usize,
}

/// Given back when it is dropped.
pub type Permits = Vec<OwnedSemaphorePermit>;

#[derive(Debug, Default)]
pub struct CallPermits {
    /// Lasts until the answer has been sent, so unread answers hold up only their own caller.
    pub own: Permits,
    /// Lasts until the answer has been made.
    pub shared: Permits,
}

impl ConcurrencyLimiter {
    pub fn new() -> Self {
        Self { callers: Mutex::default(), users: Semaphores::new(ALL_USERS, "the users have") }
    }

    pub async fn call(&self, caller: &Caller) -> Result<CallPermits, Problem> {
        let own = self.semaphores_of(caller).call().await?;
        let shared =
            if caller.role.shares_limits() { self.users.call().await? } else { Vec::new() };
        Ok(CallPermits { own, shared })
    }

    pub fn stream(&self, caller: &Caller) -> Result<Permits, Problem> {
        let own = self.semaphores_of(caller);
        let shared = caller.role.shares_limits().then_some(&self.users);
        [&own].into_iter().chain(shared).map(|semaphores| semaphores.stream()).collect()
    }

    fn semaphores_of(&self, caller: &Caller) -> Arc<Semaphores> {
        let limits = match caller.role {
            Role::Admin => EACH_ADMIN,
            Role::User | Role::Reader | Role::Tenant => EACH_USER,
            Role::Agent { .. } => EACH_AGENT,
        };
        let key = (caller.role.clone(), caller.identity.user.clone());
        let mut callers = self.callers.lock();
        if callers.by_name.len() >= 2 * callers.kept + IDLE_CALLERS_KEPT {
            callers.by_name.retain(|_, semaphores| semaphores.is_in_use());
            callers.kept = callers.by_name.len();
        }
        callers.by_name.entry(key).or_insert_with(|| Semaphores::new(limits, "you have")).clone()
    }
}

#[derive(Debug)]
struct Semaphores {
    limits: Limits,
    who_has: &'static str,
    calls: Arc<Semaphore>,
    active: Arc<Semaphore>,
    streams: Arc<Semaphore>,
}

impl Semaphores {
    fn new(limits: Limits, who_has: &'static str) -> Arc<Self> {
        let [calls, active, streams] = [limits.calls, limits.active, limits.streams]
            .map(|permits| Arc::new(Semaphore::new(permits)));
        Arc::new(Self { limits, who_has, calls, active, streams })
    }

    /// Whether somebody is asking for a permit or has one, each of which holds a reference.
    fn is_in_use(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) > 1
            || Arc::strong_count(&self.calls) > 1
            || Arc::strong_count(&self.streams) > 1
    }

    async fn call(&self) -> Result<Permits, Problem> {
        let call = self.calls.clone().try_acquire_owned();
        let call = call.map_err(|_| self.busy(self.limits.calls, "calls in flight"))?;
        let permit = tokio::time::timeout(PERMIT_WAIT, self.active.clone().acquire_owned()).await;
        let permit = permit.ok().and_then(Result::ok);
        Ok(vec![call, permit.ok_or_else(|| self.busy(self.limits.active, "slow calls"))?])
    }

    fn stream(&self) -> Result<OwnedSemaphorePermit, Problem> {
        let stream = self.streams.clone().try_acquire_owned();
        stream.map_err(|_| self.busy(self.limits.streams, "streams open"))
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
        let (limiter, ann) = (ConcurrencyLimiter::new(), caller("ann", Role::User));
        let mut calls: Vec<_> =
            (0..EACH_USER.calls).map(|_| Box::pin(limiter.call(&ann))).collect();
        let served: Vec<_> = calls.iter_mut().filter_map(at_once).map(Result::unwrap).collect();
        assert_eq!(served.len(), EACH_USER.active);
        assert_eq!(at_once(limiter.call(&ann)).unwrap().unwrap_err().status, 429);
        assert!(at_once(limiter.call(&caller("bob", Role::User))).unwrap().is_ok());
        drop(served);
        assert!(at_once(&mut calls[EACH_USER.active]).unwrap().is_ok());
    }

    #[tokio::test]
    async fn all_users_together_keep_out_no_admin_and_no_agent() {
        let limiter = ConcurrencyLimiter::new();
        let user = |number: usize| caller(number, Role::User);
        let call = |n: usize| at_once(limiter.call(&user(n / EACH_USER.active))).unwrap().unwrap();
        let _calls: Vec<_> = (0..ALL_USERS.active).map(call).collect();
        let stream = |n: usize| limiter.stream(&user(n / EACH_USER.streams)).unwrap();
        let _streams: Vec<_> = (0..ALL_USERS.streams).map(stream).collect();
        assert!(at_once(limiter.call(&user(999))).is_none());
        assert_eq!(limiter.stream(&user(999)).unwrap_err().status, 429);

        let admin = caller("0", Role::Admin);
        assert!(at_once(limiter.call(&admin)).unwrap().is_ok() && limiter.stream(&admin).is_ok());
        assert!(limiter.stream(&caller("agent n", Role::Agent { node: "n".into() })).is_ok());
    }

    #[test]
    fn idle_callers_are_forgotten_and_a_busy_one_stays_at_its_limit() {
        let (limiter, ann) = (ConcurrencyLimiter::new(), caller("ann", Role::User));
        let _open: Vec<_> = (0..EACH_USER.streams).map(|_| limiter.stream(&ann).unwrap()).collect();
        for number in 0..5 * IDLE_CALLERS_KEPT {
            limiter.stream(&caller(number, Role::User)).unwrap();
        }
        assert!(limiter.callers.lock().by_name.len() < 2 * IDLE_CALLERS_KEPT);
        assert_eq!(limiter.stream(&ann).unwrap_err().status, 429);
    }

    #[test]
    fn a_user_past_the_limit_on_streams_is_refused_alone_until_one_closes() {
        let (limiter, ann) = (ConcurrencyLimiter::new(), caller("ann", Role::User));
        let mut open: Vec<_> =
            (0..EACH_USER.streams).map(|_| limiter.stream(&ann).unwrap()).collect();
        assert_eq!(limiter.stream(&ann).unwrap_err().status, 429);
        assert!(limiter.stream(&caller("bob", Role::User)).is_ok());
        open.pop();
        assert!(limiter.stream(&ann).is_ok());
    }
}
