//! Nested `<queue>` elements, with the defaults that the file gives them.

use std::collections::{BTreeSet, HashSet};

use miette::Result;

use super::amounts;
use crate::import::draft::{Queue, Remark, Terms, never};
use crate::import::yarn::resources::{Types, VCORES};
use crate::import::yarn::shares::{self, Share, Shares};
use crate::import::yarn::xml::Element;
use crate::import::yarn::{access, child_path};
use crate::spec::SPAN_MAX;
use crate::spec::wording::quoted;

const QUEUE: [&str; 2] = ["queue", "pool"];

pub struct Tree<'a> {
    /// Parents before their children.
    pub queues: Vec<Queue>,
    /// The timeouts after which leaves may preempt, in seconds.
    pub timeouts: BTreeSet<u64>,
    types: &'a mut Types,
    preempts: bool,
    default_max: Shares,
    default_apps: Option<u32>,
    default_policy: Policy,
}

#[derive(Clone, Copy, PartialEq)]
enum Policy {
    Fifo,
    /// Fair shares of memory alone.
    Fair,
    Drf,
}

/// A queue's preemption timeouts, in seconds. A queue that sets none has its parent's.
#[derive(Clone, Copy, Default)]
struct Timeouts {
    min_share: Option<u64>,
    fair_share: Option<u64>,
}

impl<'a> Tree<'a> {
    pub fn new(
        file: &Element,
        types: &'a mut Types,
        preempts: bool,
        remarks: &mut Vec<Remark>,
    ) -> Result<Self> {
        let policy =
            file.all(&["defaultQueueSchedulingPolicy", "defaultQueueSchedulingMode"]).pop();
        let default_policy = Policy::read(policy, remarks).unwrap_or(Policy::Fair);
        let default_max = amounts::read(file.get("queueMaxResourcesDefault"), types)?;
        let default_apps = file.get("queueMaxAppsDefault").map_or(Ok(None), |it| it.app_limit())?;
        let (queues, timeouts) = (Vec::new(), BTreeSet::new());
        Ok(Self { queues, timeouts, types, preempts, default_max, default_apps, default_policy })
    }

    pub fn walk_root(&mut self, file: &Element) -> Result<()> {
        let keys = ["defaultMinSharePreemptionTimeout", "defaultFairSharePreemptionTimeout"];
        let timeouts = Timeouts::default().overridden(file, keys)?;
        let top = file.all(&QUEUE);
        let is_root = |queue: &&&Element| {
            queue.attribute("name").is_some_and(|name| name.trim().eq_ignore_ascii_case("root"))
        };
        let root = match top.iter().find(is_root) {
            Some(root) if top.len() > 1 => return Err(root.fault("no queue can stand beside root")),
            root => root.copied(),
        };
        let children = root.map_or(top, |root| root.all(&QUEUE));
        self.walk("root".into(), root, children, timeouts)?;
        let Queue { terms, remarks, .. } = &mut self.queues[0];
        let sets = |key| root.is_some_and(|root| root.get(key).is_some());
        if terms.max_apps.is_some() && !sets("maxRunningApps")
            || !terms.max.is_empty() && !sets("maxResources")
        {
            let text = "as in YARN, the queues' default limits hold for root too, and so for the whole cluster";
            remarks.push(Remark::Note(text.into()));
        }
        Ok(())
    }

    fn walk(
        &mut self,
        path: String,
        element: Option<&Element>,
        children: Vec<&Element>,
        mut timeouts: Timeouts,
    ) -> Result<()> {
        let get = |key| element.and_then(|element| element.get(key));
        let is_root = path == "root";
        let is_declared_parent =
            element.and_then(|element| element.attribute("type")) == Some("parent");
        let is_leaf = children.is_empty() && !is_declared_parent && !is_root;
        let mut remarks = Vec::new();
        if let Some(element) = element {
            timeouts = timeouts
                .overridden(element, ["minSharePreemptionTimeout", "fairSharePreemptionTimeout"])?;
        }
        let policy = element.and_then(|it| it.all(&["schedulingPolicy", "schedulingMode"]).pop());
        let policy = Policy::read(policy, &mut remarks).unwrap_or(self.default_policy);
        let max = self.max(get("maxResources"), &mut remarks)?;
        let least = amounts::read(get("minResources"), self.types)?;
        for (name, share) in amounts::read(get("maxContainerAllocation"), self.types)? {
            if let Share::Amount(amount) = share {
                self.types.bound_tasks(&name, amount);
            }
        }
        let weight = match get("weight") {
            Some(weight) if weight.number()? < 0.0 => return Err(weight.is_not("0 or more")),
            weight => weight.map(|weight| weight.number()).transpose()?,
        };
        let is_spared = get("allowPreemptionFrom").map(|it| it.flag()).transpose()? == Some(false);
        let default_order = self.default_policy.order();
        let terms = Terms {
            guaranteed: shares::as_guarantee(&least, &max, self.types, &mut remarks),
            max: shares::as_max(&max, self.types),
            weight: weight.and_then(shares::as_weight),
            // Leaves have the file's default, not their parent's policy.
            order: match is_leaf {
                true => Some(policy.order()).filter(|order| *order != default_order),
                false => is_root.then_some(default_order),
            },
            max_apps: get("maxRunningApps").map_or(Ok(self.default_apps), |it| it.app_limit())?,
            submit: access::read(get("aclSubmitApps").map(|acl| &**acl), &mut remarks)?,
            admin: access::read(get("aclAdministerApps").map(|acl| &**acl), &mut remarks)?,
            min_runtime: is_spared.then(never),
            fence: is_leaf && self.is_fenced(timeouts),
            ..Terms::default()
        };
        if get("fairSharePreemptionTimeout").is_some() || is_root && timeouts.fair_share.is_some() {
            let text = "queues evict only to reach their guarantees, not their fair shares";
            remarks.push(Remark::Note(text.into()));
        }
        let mut template = None;
        if !is_leaf {
            let max = self.max(get("maxChildResources"), &mut remarks)?;
            let max = shares::as_max(&max, self.types);
            // A created queue has no guarantee of its own, but could reclaim an ancestor's.
            let fence = !self.preempts || timeouts.first().is_none();
            template = Some(Terms { max, max_apps: self.default_apps, fence, ..Terms::default() });
        }
        self.queues.push(Queue { name: path.clone(), partition: None, terms, template, remarks });
        let mut seen = HashSet::new();
        for child in children {
            let name = child.attribute("name").unwrap_or_default().trim();
            let path = child_path(&path, name, &mut seen).map_err(|cause| child.fault(cause))?;
            self.walk(path, Some(child), child.all(&QUEUE), timeouts)?;
        }
        Ok(())
    }

    fn is_fenced(&mut self, timeouts: Timeouts) -> bool {
        let timeout = timeouts.first().filter(|_| self.preempts);
        self.timeouts.extend(timeout);
        timeout.is_none()
    }

    fn max(&mut self, element: Option<&Element>, remarks: &mut Vec<Remark>) -> Result<Shares> {
        let max = match element {
            Some(_) => amounts::read(element, self.types)?,
            None => self.default_max.clone(),
        };
        // Hadoop's manual writes `90000 mb, 0 vcores`, but a max binds in every resource, whatever the policy.
        let bounds_more = max.values().any(|share| !share.is_zero());
        if bounds_more && max.get(VCORES) == Some(&Share::Amount(0)) {
            let text = "as in YARN, a max of 0 vcores starts no task that needs one: remove `cpu = 0` to bound memory alone";
            let remark = Remark::Note(text.into());
            remarks.extend((!remarks.contains(&remark)).then_some(remark));
        }
        Ok(max)
    }
}

impl Policy {
    fn read(element: Option<&Element>, remarks: &mut Vec<Remark>) -> Option<Self> {
        let name = element?.text();
        Some(match name.rsplit('.').next()?.to_lowercase().as_str() {
            "fifo" | "fifopolicy" => Self::Fifo,
            "fair" | "fairsharepolicy" => Self::Fair,
            "drf" | "dominantresourcefairnesspolicy" => Self::Drf,
            _ => {
                remarks.push(Remark::Note(format!("the policy {} is now fair", quoted(name))));
                Self::Drf
            }
        })
    }

    fn order(self) -> &'static str {
        if self == Self::Fifo { "fifo" } else { "fair" }
    }
}

impl Timeouts {
    fn overridden(self, element: &Element, [min_share, fair_share]: [&str; 2]) -> Result<Self> {
        let read = |key, inherited: Option<u64>| -> Result<_> {
            let seconds = element.get(key).map(|timeout| timeout.integer()).transpose()?;
            let seconds = seconds.and_then(|seconds| u64::try_from(seconds).ok());
            Ok(seconds.or(inherited).filter(|&seconds| seconds <= SPAN_MAX.as_secs()))
        };
        Ok(Self {
            min_share: read(min_share, self.min_share)?,
            fair_share: read(fair_share, self.fair_share)?,
        })
    }

    /// The timeout after which a queue may reclaim its guarantee.
    fn first(self) -> Option<u64> {
        self.min_share.or(self.fair_share)
    }
}
