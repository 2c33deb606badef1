//! What the API server is asked for callers of Allotter's API: whose a token is, what they may do, and
//! a pod. Strangers can cause these calls, so their rate and the memory for their answers are bounded.

use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use hashlink::LruCache;
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec, UserInfo};
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, PostParams};
use parking_lot::Mutex;
use tokio::sync::{OnceCell, Semaphore};
use tokio::time::{Instant, sleep_until, timeout};

use super::lease::{NO_ANSWER, describe};
use crate::kubernetes::options::Options;
use crate::spec::hash;
use crate::wire::Token;

/// The audience of tokens that are made for Allotter. The API server does not take them.
pub const OWN_AUDIENCE: &str = "allotter";

/// A token or a right that is taken away still counts for this long at most.
pub const ANSWERS_LAST: Duration = Duration::from_secs(30);
/// More than can be reviewed while answers last, so that bad tokens push out no good one.
const TOKENS_KEPT: usize = 2048;
const RIGHTS_KEPT: usize = 32_768;

/// Calls in flight, and the least time that each takes up its place: 40 and 320 calls a second.
const TOKEN_REVIEWS: (usize, Duration) = (8, Duration::from_millis(200));
const OTHER_CALLS: (usize, Duration) = (16, Duration::from_millis(50));

const TURN_WAIT: Duration = Duration::from_secs(5);
const ANSWER_WAIT: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub enum Unanswered {
    /// Too many calls are ahead of this one.
    Busy,
    Failed(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Audience {
    ApiServer,
    Allotter,
}

#[derive(Debug)]
pub struct ClusterUser {
    pub info: UserInfo,
    /// A hash of all that an authorizer may go by.
    key: Arc<str>,
}

impl ClusterUser {
    pub fn new(info: UserInfo) -> Arc<Self> {
        let key = hash::sha256(&format!("{info:?}")).into();
        Arc::new(Self { info, key })
    }

    pub fn name(&self) -> &str {
        self.info.username.as_deref().unwrap_or_default()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Right {
    ListAllPods,
    ListPodsIn(String),
    GetPodsIn(String),
    ListNodes,
    /// To update the Lease, as a replica may.
    Lead,
}

pub struct Inquiries {
    config: kube::Config,
    /// Made by the first call, on a thread that serves calls, so that none of its work delays the Lease.
    client: OnceCell<kube::Client>,
    lease_namespace: String,
    lease_name: String,
    /// By the token's hash.
    users: Answers<(String, Audience), Option<Arc<ClusterUser>>>,
    rights: Answers<(Arc<str>, Right), bool>,
    token_reviews: Throttle,
    other_calls: Throttle,
}

impl std::fmt::Debug for Inquiries {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Inquiries").finish_non_exhaustive()
    }
}

impl Inquiries {
    pub fn new(config: kube::Config, options: &Options) -> Self {
        let namespace = options.lease_namespace.as_ref().unwrap_or(&config.default_namespace);
        Self {
            lease_namespace: namespace.clone(),
            lease_name: options.lease_name.clone(),
            config,
            client: OnceCell::new(),
            users: Answers::new(TOKENS_KEPT),
            rights: Answers::new(RIGHTS_KEPT),
            token_reviews: Throttle::new(TOKEN_REVIEWS),
            other_calls: Throttle::new(OTHER_CALLS),
        }
    }

    /// `None` unless the token is valid for that audience.
    pub async fn user_of(
        &self,
        token: &Token,
        audience: Audience,
    ) -> Result<Option<Arc<ClusterUser>>, Unanswered> {
        let review = async {
            let audiences = (audience == Audience::Allotter).then(|| vec![OWN_AUDIENCE.to_owned()]);
            let spec = TokenReviewSpec { audiences, token: Some(token.reveal().into()) };
            let review = TokenReview { spec, ..TokenReview::default() };
            let status = Api::all(self.client().await?)
                .create(&PostParams::default(), &review)
                .await?
                .status;
            let status = status.unwrap_or_default();
            // An authenticator that knows nothing of audiences names none, and its tokens are the API server's.
            let is_for_us = status.audiences.iter().flatten().any(|one| one == OWN_AUDIENCE);
            let is_valid = status.authenticated == Some(true)
                && (audience == Audience::ApiServer || is_for_us);
            Ok(status.user.filter(|_| is_valid).map(ClusterUser::new))
        };
        let key = (token.sha256(), audience);
        self.users.get_or(key, |_| ANSWERS_LAST, self.token_reviews.call(review)).await
    }

    pub async fn allows(&self, user: &ClusterUser, right: Right) -> Result<bool, Unanswered> {
        self.allows_unless_denied_within(user, right, ANSWERS_LAST).await
    }

    /// A denial that is no older than `age` is not reviewed again.
    pub async fn allows_unless_denied_within(
        &self,
        user: &ClusterUser,
        right: Right,
        age: Duration,
    ) -> Result<bool, Unanswered> {
        let key = (user.key.clone(), right.clone());
        let review = async {
            let UserInfo { username, uid, groups, extra } = user.info.clone();
            let spec = SubjectAccessReviewSpec {
                user: username,
                uid,
                groups,
                extra,
                resource_attributes: Some(self.attributes(right)),
                non_resource_attributes: None,
            };
            let review = SubjectAccessReview { spec, ..SubjectAccessReview::default() };
            let status = Api::all(self.client().await?)
                .create(&PostParams::default(), &review)
                .await?
                .status;
            Ok(status.is_some_and(|status| status.allowed))
        };
        let lasts = |&is_allowed: &bool| if is_allowed { ANSWERS_LAST } else { age };
        self.rights.get_or(key, lasts, self.other_calls.call(review)).await
    }

    /// The names go into a URL as they are, so they must be valid.
    pub async fn pod(&self, namespace: &str, name: &str) -> Result<Option<Pod>, Unanswered> {
        let get = async { Api::namespaced(self.client().await?, namespace).get_opt(name).await };
        self.other_calls.call(get).await
    }

    fn attributes(&self, right: Right) -> ResourceAttributes {
        let of = |verb: &str, resource: &str, namespace| ResourceAttributes {
            verb: Some(verb.into()),
            resource: Some(resource.into()),
            namespace,
            ..ResourceAttributes::default()
        };
        match right {
            Right::ListAllPods => of("list", "pods", None),
            Right::ListPodsIn(namespace) => of("list", "pods", Some(namespace)),
            Right::GetPodsIn(namespace) => of("get", "pods", Some(namespace)),
            Right::ListNodes => of("list", "nodes", None),
            Right::Lead => ResourceAttributes {
                group: Some("coordination.k8s.io".into()),
                name: Some(self.lease_name.clone()),
                ..of("update", "leases", Some(self.lease_namespace.clone()))
            },
        }
    }

    async fn client(&self) -> kube::Result<kube::Client> {
        self.client.get_or_try_init(async || self.config.clone().try_into()).await.cloned()
    }
}

/// Recent answers. Callers with the same question share one call.
struct Answers<K, V>(Mutex<LruCache<K, Answer<V>>>);

struct Answer<V> {
    asked_at: Instant,
    cell: Arc<OnceCell<V>>,
}

impl<K: Hash + Eq, V: Clone> Answers<K, V> {
    fn new(capacity: usize) -> Self {
        Self(LruCache::new(capacity).into())
    }

    /// `lasts` gives the age up to which an answer will do. A failure is not kept.
    async fn get_or<E>(
        &self,
        key: K,
        lasts: impl Fn(&V) -> Duration,
        ask: impl Future<Output = Result<V, E>>,
    ) -> Result<V, E> {
        self.cell(key, lasts).get_or_try_init(|| ask).await.cloned()
    }

    fn cell(&self, key: K, lasts: impl Fn(&V) -> Duration) -> Arc<OnceCell<V>> {
        let mut answers = self.0.lock();
        let is_fresh =
            |it: &&Answer<V>| it.asked_at.elapsed() < it.cell.get().map_or(ANSWERS_LAST, &lasts);
        if let Some(known) = answers.get(&key).filter(is_fresh) {
            return known.cell.clone();
        }
        let cell = Arc::new(OnceCell::new());
        answers.insert(key, Answer { asked_at: Instant::now(), cell: cell.clone() });
        cell
    }
}

/// Bounds the calls in flight and, since each keeps its place for a least time, their rate.
struct Throttle {
    places: Arc<Semaphore>,
    least: Duration,
}

impl Throttle {
    fn new((places, least): (usize, Duration)) -> Self {
        Self { places: Arc::new(Semaphore::new(places)), least }
    }

    async fn call<T>(&self, call: impl Future<Output = kube::Result<T>>) -> Result<T, Unanswered> {
        let place = timeout(TURN_WAIT, self.places.clone().acquire_owned()).await;
        let place = Arc::new(place.ok().and_then(Result::ok).ok_or(Unanswered::Busy)?);
        // On a task of its own, so that a caller who hangs up frees the place no sooner.
        let (kept, until) = (place.clone(), Instant::now() + self.least);
        tokio::spawn(async move {
            sleep_until(until).await;
            drop(kept);
        });
        match timeout(ANSWER_WAIT, call).await {
            Ok(answer) => answer.map_err(|error| Unanswered::Failed(describe(&error))),
            Err(_) => Err(Unanswered::Failed(NO_ANSWER.into())),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures_util::future::join_all;

    use super::*;

    #[tokio::test]
    async fn callers_share_an_answer_until_it_is_old_and_no_failure_is_kept() {
        let (answers, calls) = (Answers::new(2), Cell::new(0));
        let ask = async || {
            tokio::task::yield_now().await;
            calls.set(calls.get() + 1);
            Ok::<_, ()>(calls.get())
        };
        let usual = |_: &i32| ANSWERS_LAST;
        assert_eq!(answers.get_or("a", usual, async { Err(()) }).await, Err(()));
        assert_eq!(join_all((0..3).map(|_| answers.get_or("a", usual, ask()))).await, [Ok(1); 3]);
        answers.0.lock().get_mut("a").unwrap().asked_at -= ANSWERS_LAST;
        assert_eq!(answers.get_or("a", |_| 2 * ANSWERS_LAST, ask()).await, Ok(1));
        assert_eq!(answers.get_or("a", usual, ask()).await, Ok(2));
        for key in ["b", "c", "d"] {
            answers.get_or(key, usual, ask()).await.unwrap();
        }
        assert_eq!(answers.0.lock().len(), 2);
    }

    #[tokio::test]
    async fn calls_that_end_at_once_still_keep_to_the_rate() {
        let (least, start) = (Duration::from_millis(20), Instant::now());
        let throttle = Throttle::new((2, least));
        let answers = join_all((0..6).map(|_| throttle.call(async { Ok(start.elapsed()) }))).await;
        let times: Vec<_> = answers.into_iter().map(Result::unwrap).collect();
        assert!(times[2] >= least && times[4] >= 2 * least, "{times:?}");
    }
}
