//! The plain data that the scheduler and its edges share. Amounts are already in base units.

mod app;
mod app_bounds;
mod app_change;
mod app_names;
mod attempt;
mod availability;
mod blocker;
mod budget;
mod command;
mod config;
mod constraints;
mod dependency;
mod device_selection;
mod environment;
mod event;
mod explanation;
mod ids;
mod launch_scope;
mod life_cycle;
mod loans;
mod node;
mod node_resources;
mod node_set;
mod observed;
mod open_gang;
mod overcommit;
mod past_use;
mod placement;
mod queue;
mod queue_path;
mod quota;
mod reached_limit;
mod refusal;
mod resources;
mod selector;
mod shape;
mod stopping;
mod task_set;
mod time;
mod work;

pub use app::{
    AcceptedGroup, App, AppRequest, CoOwners, Identity, Launch, NAMESPACE_TAG, SHORT_QUEUE_TAG,
    Stdin, TaskGroup,
};
pub use app_bounds::AppBounds;
pub use app_change::{
    AppChange, AppTerms, EarlierTask, FinishedRun, Requeue, RerunRequest, UpdateRequest,
};
pub use app_names::AppNames;
pub(crate) use attempt::{Retry, RunningTaskId, Stop, TaskAttempt, TaskAttempts, batches};
pub use availability::{
    Availability, AvailabilityChange, EVICTION_MARGIN, MaintenanceWindow, WINDOWS_PER_NODE_MAX,
};
pub use blocker::{Blocker, Holder, NodeCensus, Wait};
pub use budget::{Budget, Calendar, Period};
pub use command::{
    Command, ExternalTaskRequest, ManagedTasks, Outcome, Pause, Protection, Receipt, TaskEnd,
    TaskRequest,
};
pub use config::{Config, Contention, NodePolicy, PartitionConfig, Tuning};
pub use constraints::{
    Constraints, Delay, ExternalLimit, Locality, Obstacle, Per, Preference, RACK, Remaining, Rule,
    Setting, Spread, Tier,
};
pub use dependency::{Condition, Dependency, DependencyState};
pub use device_selection::{
    Candidates, DESCRIBED_DEVICES_MAX, DeviceChoice, DeviceOption, DeviceRequests, DeviceSelection,
    DeviceSet, FALLBACKS_MAX, Fallback, Inventory,
};
pub use environment::{Environment, Fingerprint, Inheritance, Variables};
pub use event::{Allocation, Decision, DecisionKind, Event, Eviction, QueueUsage};
pub use explanation::{Explanation, NominatedTask, Occupant, QueuePosition, Remedy};
pub use ids::{AppId, NodeId, QueueId, Seq, ShapeId, TaskId};
pub use launch_scope::{LaunchScope, Program};
pub use life_cycle::{
    AppOutcome, AppPhase, AppState, AppStatus, AttemptCounts, Cause, Disposition, Incident,
    RetryPolicy, TaskOutcome,
};
pub(crate) use life_cycle::{AttemptEnd, CancelledTask, GangBreak, LastRun, LifeCycle, Shortfall};
pub(crate) use loans::Loans;
pub use node::{BUCKETS, CORDONED_LABEL, NODE_NAME_LABEL, Node, NodeRequest};
pub use node_resources::{
    DEVICES_PER_NODE_MAX, Device, Devices, Misfit, NodeResources, WHOLE_DEVICE,
};
pub use node_set::{NodeSet, SparseNodeSet};
pub use observed::Observed;
pub use open_gang::{GangGroup, GangRequest, GangTimeouts, MemberRequest};
pub(crate) use open_gang::{GangRole, GangTerms};
pub use overcommit::{Measurement, NoLoan, Overcommit, Usage};
pub use past_use::{Balance, FairShare, Reading, ResourceTime, Standing};
pub use placement::{GroupChoice, PlacementRule, QueueSource};
pub use queue::{
    AppOrder, Limit, LimitName, NamespaceQuota, People, QueueConfig, QueueOrigin, ReplicaSpread,
    Scope,
};
pub use queue_path::QueuePath;
pub use quota::{Bound, Quota};
pub use reached_limit::{LimitKind, ReachedLimit};
pub use refusal::{Fault, Refusal};
pub use resources::{RESOURCES_MAX, ResourceId, ResourceSet, Resources, UNLIMITED};
pub use selector::{Labels, Selector};
pub use shape::{Affinity, Demand, Numbered, Preferring, ReplicaSet, Shape, Tiers};
pub use stopping::{DEFAULT_MAX_STOP_GRACE, Recipients, Warning};
pub(crate) use task_set::{TaskRange, TaskSet};
pub use time::Time;
pub use work::Work;
