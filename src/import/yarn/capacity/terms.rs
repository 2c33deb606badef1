//! One queue's or template's settings as our keys.

use std::cmp::Ordering;
use std::rc::Rc;

use miette::Result;

use super::keys::Keys;
use super::tree::{Inherited, Tree};
use crate::import::draft::{Amount, Amounts, Limit, People, Remark, Terms, is_nameable, never};
use crate::import::yarn::access;
use crate::import::yarn::resources::MEMORY;
use crate::import::yarn::shares::{self, Share, Shares};
use crate::import::yarn::xml::Setting;
use crate::spec::wording::quoted;

const APPS: &str = "maximum-applications";

impl Tree<'_> {
    pub fn terms(
        &mut self,
        keys: &Keys,
        path: &str,
        is_leaf: bool,
        inherited: &mut Inherited,
        remarks: &mut Vec<Remark>,
    ) -> Result<Terms> {
        let max = self.max(keys, inherited)?;
        self.bound_tasks(keys)?;
        for (user, weight) in keys.user_weights()? {
            if is_nameable(&user, remarks) {
                Rc::make_mut(&mut inherited.user_weights).insert(user, weight);
            }
        }
        let parallel = keys.or_global("max-parallel-apps").map(Setting::app_limit).transpose()?;
        let accepted = self.accepted_apps(keys, path, is_leaf, inherited)?;
        if accepted.is_some() && (path == "root" || keys.get(APPS).is_some()) {
            let text = "no more apps run than maximum-applications allows, but the rest wait and are not rejected";
            remarks.push(Remark::Note(text.into()));
        }
        let spared = keys.flag("disable_preemption")?;
        let mut terms = Terms {
            max: shares::as_max(&max, self.types),
            weight: inherited.weight.and_then(shares::as_weight),
            max_apps: parallel.flatten().into_iter().chain(accepted).min(),
            submit: access::read(keys.any("acl_submit_applications"), remarks)?,
            admin: access::read(keys.any("acl_administer_queue"), remarks)?,
            min_runtime: spared.map(|spared| if spared { never() } else { "0s".into() }),
            fence: is_leaf && !self.preempts,
            ..Terms::default()
        };
        if path != "root" && !inherited.is_fluid && !inherited.capacity.is_overstated {
            terms.guaranteed =
                shares::as_guarantee(&inherited.capacity.shares, &max, self.types, remarks);
        }
        if self.preempts_within {
            let spared = keys.flag("intra-queue-preemption.disable_preemption")?;
            terms.preempt_lower_priority =
                spared.map(|it| !it).or((path == "root").then_some(true));
        }
        if inherited.has_priority
            && let Some(priority) = keys.get("priority")
        {
            terms.priority = priority.text().parse().map_err(|_| priority.is_not("a priority"))?;
        }
        if is_stopped(keys)? {
            terms.max.insert("slots".into(), Amount::Whole(0));
            remarks.push(Remark::Note("it is STOPPED: remove `slots = 0` to open it".into()));
        }
        if is_leaf {
            let least_part = keys.or_global("minimum-user-limit-percent");
            let part = |one: &Setting| shares::percentage(one.text()).map_err(|why| one.fault(why));
            let least_part = least_part.map_or(Ok(1.0), part)?;
            terms.order = order(keys, least_part, remarks);
            terms.limits = self.user_limits(keys, inherited, accepted, least_part, remarks)?;
        }
        self.remark_on_the_rest(keys, remarks)?;
        Ok(terms)
    }

    /// YARN's bound on apps that run or wait, which here bounds those that run.
    fn accepted_apps(
        &self,
        keys: &Keys,
        path: &str,
        is_leaf: bool,
        inherited: &Inherited,
    ) -> Result<Option<u32>> {
        let read = |setting: Option<&Setting>| match setting {
            Some(setting) if setting.integer()? >= 0 => setting.app_limit(),
            _ => Ok(None),
        };
        let of_cluster = read(keys.global(APPS))?;
        if !is_leaf {
            return Ok(of_cluster.filter(|_| path == "root"));
        }
        let in_proportion = match (of_cluster, inherited.capacity.shares.get(MEMORY)) {
            (Some(apps), Some(&share @ Share::Part(part))) if part > 0.0 && !share.is_whole() => {
                Some(((f64::from(apps) * part + 1e-6) as u32).max(1))
            }
            _ => None,
        };
        let of_each = read(keys.global("global-queue-max-application"))?;
        Ok(read(keys.get(APPS))?.or(of_each).or(in_proportion))
    }

    fn user_limits(
        &self,
        keys: &Keys,
        inherited: &Inherited,
        accepted: Option<u32>,
        least_part: f64,
        remarks: &mut Vec<Remark>,
    ) -> Result<Vec<Limit>> {
        let factor = match keys.or_global("user-limit-factor") {
            Some(setting) => match setting.number()? {
                -1.0 => return Ok(Vec::new()),
                ..0.0 => return Err(setting.is_not("-1, or 0 or more")),
                factor => factor,
            },
            None if keys.are_flexible => return Ok(Vec::new()),
            None => 1.0,
        };
        let apps_part = least_part * factor;
        let max_apps = accepted.filter(|_| apps_part < 1.0);
        let max_apps = max_apps.map(|apps| ((f64::from(apps) * apps_part + 1e-6) as u32).max(1));
        let limit = |user: &str, weight: f64| {
            let max = self.user_max(inherited, factor * weight);
            Limit { people: People::from_acl(user), max, max_apps }
        };
        let mut limits = vec![limit("*", 1.0)];
        limits.extend(inherited.user_weights.iter().map(|(user, &weight)| limit(user, weight)));
        if limits[0].max.is_empty() && max_apps.is_none() {
            limits.retain(|limit| !limit.max.is_empty());
        }
        if inherited.is_fluid || inherited.capacity.is_overstated {
            let text = "its limit on a user is of a capacity that depends on the cluster's size or \
                        on its siblings, and is set to the most that it could be";
            remarks.push(Remark::Loss(text.into()));
        }
        Ok(limits)
    }

    fn user_max(&self, inherited: &Inherited, factor: f64) -> Amounts {
        let capacity = inherited.capacity.shares.iter().filter(|(_, share)| !share.is_zero());
        let mut max: Shares =
            capacity.map(|(name, share)| (name.clone(), share.times(factor))).collect();
        if max.is_empty() {
            // With no capacity, YARN takes one container for it.
            return [("slots".into(), Amount::Whole((factor as i64).max(1)))].into();
        }
        max.retain(|name, share| {
            let of_queue = inherited.max.get(name).and_then(|&most| share.compare(most));
            !of_queue.is_some_and(Ordering::is_ge)
        });
        shares::as_max(&max, self.types)
    }

    fn remark_on_the_rest(&self, keys: &Keys, remarks: &mut Vec<Remark>) -> Result<()> {
        for (key, own) in [
            ("maximum-application-lifetime", "max_time_limit"),
            ("default-application-lifetime", "default_time_limit"),
        ] {
            if let Some(lifetime) = keys.get(key)
                && let seconds @ 1.. = lifetime.integer()?
            {
                let text = format!(
                    "{key} is {seconds}s from submission; the nearest here is `{own}`, which times each task from its start"
                );
                remarks.push(Remark::Loss(text));
            }
        }
        for key in ["auto-create-child-queue.max-queues", "auto-queue-creation-v2.max-queues"] {
            if let Some(count) = keys.get(key)
                && let count @ 0.. = count.integer()?
            {
                let text =
                    format!("{key} is {count}, but no queue bounds how many are created here");
                remarks.push(Remark::Loss(text));
            }
        }
        if keys.get("acl_application_max_priority").is_some_and(|acl| acl.text() != "*") {
            let text =
                "acl_application_max_priority: whoever may submit may give any priority here";
            remarks.push(Remark::Loss(text.into()));
        }
        if let Some(label) =
            keys.get("default-node-label-expression").filter(|_| self.label.is_none())
        {
            remarks.push(Remark::Note(format!(
                "its apps went to the label {} by default; here they must name that `partition`",
                quoted(label.text())
            )));
        }
        Ok(())
    }
}

fn is_stopped(keys: &Keys) -> Result<bool> {
    match keys.get("state").map(|state| (state, state.text().to_uppercase())) {
        Some((_, text)) if text == "STOPPED" => Ok(true),
        Some((state, text)) if text != "RUNNING" => Err(state.is_not("RUNNING or STOPPED")),
        _ => Ok(false),
    }
}

fn order(keys: &Keys, least_part: f64, remarks: &mut Vec<Remark>) -> Option<&'static str> {
    let policy = keys.get("ordering-policy").map(|policy| policy.text().to_lowercase());
    let policy = policy.unwrap_or_else(|| "fifo".into());
    if least_part < 1.0 {
        let text = "minimum-user-limit-percent shared it among its first few users; here all its users share it equally";
        remarks.push(Remark::Note(text.into()));
    } else if !["fifo", "fair"].contains(&policy.as_str()) {
        remarks.push(Remark::Note(format!("the ordering-policy {} is now fifo", quoted(&policy))));
    }
    (least_part < 1.0 || policy == "fair").then_some("fair")
}
