//! Which app a pod belongs to. Each is open, and lasts while it has pods.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::{AppRequest, Command, Identity, QueuePath, TaskId, Time};

use super::State;
use super::entry::PodState;
use super::plan::Purpose;
use super::wording::{PodCondition, REJECTED};
use crate::kubernetes::objects::{Name, Pod};
use crate::kubernetes::options::{NAMESPACE_TAG, OTHERS_QUEUE, RECOVERY_QUEUE, system_identity};
use crate::spec::names;

/// The scheduler remembers each task that an app ever had, so once this many have ended, its pods
/// move to a new app.
const ENDED_TASKS_MAX: usize = 100_000;

/// Of an id in an app's name.
const ID_LENGTH_MAX: usize = 128;

/// What the scheduler or the API server refused is tried again after this long, or after a reload.
pub(super) const REFUSAL_LASTS: Duration = Duration::from_secs(30);

/// What the pods of one app have in common. Pods never share one across namespaces or users.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct AppKey {
    namespace: String,
    id: Option<String>,
    queue: Option<QueuePath>,
    parent_queue: Option<String>,
    owner: Arc<Identity>,
    priority: i32,
    never_preempts: bool,
}

#[derive(Debug, Default)]
pub(super) struct Apps {
    pub open: HashMap<Name, App>,
    routes: HashMap<AppKey, Name>,
    refused: HashMap<AppKey, (PodCondition, Time)>,
    /// The scheduler keeps the names of ended apps for a while.
    pub names: HashSet<Name>,
    named: u64,
    maybe_empty: Vec<Name>,
}

#[derive(Debug, Default)]
pub(super) struct App {
    keys: Vec<AppKey>,
    pub queue: Option<QueuePath>,
    pods: usize,
    pub next_task: u32,
    pub tasks: HashMap<TaskId, Name>,
}

impl App {
    fn is_hidden(&self) -> bool {
        self.keys[0].owner == system_identity()
    }

    fn is_worn_out(&self) -> bool {
        self.next_task as usize - self.tasks.len() >= ENDED_TASKS_MAX
    }
}

impl AppKey {
    fn hidden(queue: &str) -> Self {
        Self {
            namespace: "kubernetes".into(),
            id: queue.rsplit('.').next().map(String::from),
            queue: Some(QueuePath::new(queue)),
            parent_queue: None,
            owner: system_identity(),
            priority: 0,
            never_preempts: true,
        }
    }

    pub fn request(&self, name: Name) -> AppRequest {
        let parent = self.parent_queue.clone().map(|queue| ("namespace.parentqueue".into(), queue));
        AppRequest {
            queue: self.queue.clone(),
            priority: self.priority,
            never_preempts: self.never_preempts,
            tags: [(NAMESPACE_TAG.into(), self.namespace.clone())]
                .into_iter()
                .chain(parent)
                .collect(),
            ..AppRequest::new(name, Arc::clone(&self.owner), Vec::new())
        }
    }
}

impl Apps {
    /// `namespace:id`, with a number if that is taken.
    pub fn new_name(&mut self, key: &AppKey, suffix: &str) -> Name {
        let id = key.id.as_deref().unwrap_or("autogen").chars().take(ID_LENGTH_MAX);
        let plain = |c: char| if c.is_ascii_alphanumeric() || "-.".contains(c) { c } else { '_' };
        let name = format!("{}:{}{suffix}", key.namespace, id.map(plain).collect::<String>());
        self.named += 1;
        let is_taken = self.names.contains(name.as_str());
        let name: Name = if is_taken { format!("{name}:{}", self.named) } else { name }.into();
        self.names.insert(name.clone());
        name
    }

    /// An app with no id of its own may never end, so it must not keep newcomers in its old queue.
    pub fn forget_routes(&mut self) {
        self.routes.retain(|key, _| key.id.is_some());
        self.refused.clear();
    }

    pub fn accepted(&mut self, name: &Name, queue: &QueuePath) {
        let Some(app) = self.open.get_mut(name) else { return };
        app.queue = Some(queue.clone());
        // A later pod of the app that names no queue follows the first.
        let unnamed = AppKey { queue: None, ..app.keys[0].clone() };
        if unnamed.id.is_some() && !self.routes.contains_key(&unnamed) {
            self.routes.insert(unnamed.clone(), name.clone());
            app.keys.push(unnamed);
        }
    }

    pub fn refuse(&mut self, name: &Name, condition: PodCondition, now: Time) {
        self.names.remove(name);
        self.refused.retain(|_, (_, until)| *until > now);
        let key = self.remove(name).into_iter().next();
        self.refused.extend(key.map(|key| (key, (condition, now + REFUSAL_LASTS))));
    }

    fn remove(&mut self, name: &Name) -> Vec<AppKey> {
        let keys = self.open.remove(name).map(|app| app.keys).unwrap_or_default();
        for key in &keys {
            if self.routes.get(key) == Some(name) {
                self.routes.remove(key);
            }
        }
        keys
    }

    /// `None` if it has to be submitted.
    fn route(&self, key: &AppKey, now: Time) -> Option<Result<Name, PodCondition>> {
        let refused = self.refused.get(key).filter(|(_, until)| *until > now);
        let open = self.routes.get(key).filter(|&app| !self.open[app].is_worn_out());
        open.cloned().map(Ok).or(refused.map(|(condition, _)| Err(condition.clone())))
    }
}

impl State {
    pub(super) fn app_key(&self, entry: &PodState) -> Result<AppKey, PodCondition> {
        let template = &entry.pod.template;
        let of_gang = || self.gangs.all.get(entry.gang.as_ref()?)?.named_queue.as_ref();
        let queue =
            template.scheduling.queue.as_ref().or_else(of_gang).map(|name| names::queue_path(name));
        // Spoiling the name on a running pod must not take it out of its queue's count.
        let queue = queue.filter(|path| path.is_ok() || entry.pod.node.is_none());
        let queue = queue.transpose().map_err(|error| {
            PodCondition::new(REJECTED, format!("its queue has no valid name: {}", error.message))
        })?;
        let namespace = self.namespaces.get(&*template.namespace);
        Ok(AppKey {
            namespace: template.namespace.clone(),
            id: app_id(&entry.pod),
            queue,
            parent_queue: namespace.and_then(|namespace| namespace.parent_queue.clone()),
            owner: self.owner(&entry.pod)?.into(),
            priority: template.priority,
            never_preempts: template.never_preempts,
        })
    }

    /// Submits the app that one of our pods needs, unless that is open or was refused.
    pub(super) fn prepare_app(&mut self, entry: &PodState) {
        let is_settled = entry.place.is_some() && !self.needs_app(entry);
        let needs_one = entry.place.is_some() || self.wants_node(&entry.pod);
        if !is_settled
            && needs_one
            && self.is_ours(&entry.pod)
            && let Ok(key) = self.app_key(entry)
        {
            _ = self.route_or_submit(key);
        }
    }

    fn route_or_submit(&mut self, key: AppKey) -> Result<Name, PodCondition> {
        self.apps.route(&key, self.now).unwrap_or_else(|| {
            let name = self.apps.new_name(&key, "");
            let request = AppRequest { open: true, ..key.request(name.clone()) };
            self.plan.push(Command::Submit(vec![request]), Purpose::App(name.clone()));
            if let Some(old) = self.apps.routes.insert(key.clone(), name.clone()) {
                self.changed.extend(self.apps.open[&old].tasks.values().cloned());
            }
            self.apps.open.insert(name.clone(), App { keys: vec![key], ..App::default() });
            self.apps.maybe_empty.push(name.clone());
            Ok(name)
        })
    }

    /// `None` if its app has yet to be submitted.
    pub(super) fn own_app(&self, entry: &PodState) -> Option<Result<Name, PodCondition>> {
        self.app_key(entry)
            .map_or_else(|fault| Some(Err(fault)), |key| self.apps.route(&key, self.now))
    }

    /// Of a pod that has a node. A victim stays, since room is booked against its very task.
    pub(super) fn needs_app(&self, entry: &PodState) -> bool {
        let may_move = entry.eviction.is_none() && entry.pod.node.is_some();
        entry.app.as_ref().is_none_or(|app| may_move && self.apps.open[app].is_worn_out())
    }

    /// A pod that has a node is counted, whatever has become of its queue.
    pub(super) fn app_for_running(&mut self, entry: &PodState) -> Name {
        let queue = match self.is_ours(&entry.pod).then(|| self.own_app(entry)) {
            Some(Some(Ok(app))) => return app,
            Some(_) => match &entry.app {
                Some(app) if !self.apps.open[app].is_hidden() => return app.clone(),
                _ => RECOVERY_QUEUE,
            },
            None => OTHERS_QUEUE,
        };
        self.route_or_submit(AppKey::hidden(queue)).expect("the hidden queues refuse no app")
    }

    pub(super) fn move_to_app(&mut self, entry: &mut PodState, app: Option<Name>) {
        if entry.app == app {
            return;
        }
        self.drop_task(entry);
        if let Some(new) = app.as_ref().and_then(|app| self.apps.open.get_mut(app)) {
            new.pods += 1;
        }
        if let Some(name) = std::mem::replace(&mut entry.app, app)
            && let Some(old) = self.apps.open.get_mut(&name)
        {
            old.pods -= 1;
            self.apps.maybe_empty.extend((old.pods == 0).then_some(name));
        }
    }

    pub(super) fn close_empty_apps(&mut self) {
        for name in std::mem::take(&mut self.apps.maybe_empty) {
            if self.apps.open.get(&name).is_some_and(|app| app.pods == 0) {
                self.apps.remove(&name);
                self.plan.push(Command::Close(name), Purpose::Other);
            }
        }
    }
}

pub(super) fn app_id(pod: &Pod) -> Option<String> {
    let id = pod.template.scheduling.app.as_ref().or(pod.template.scheduling.pod_group.as_ref())?;
    let unique = id.strip_suffix("-uniqueautogen").map(|stem| format!("{stem}-{}", pod.uid));
    Some(unique.unwrap_or_else(|| id.clone()))
}
