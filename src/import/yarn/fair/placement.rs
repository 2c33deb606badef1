//! `<queuePlacementPolicy>`, or the policy that YARN has without one.

use miette::Result;

use super::PREFIX;
use crate::import::draft::{People, Queue, Remark, Rule};
use crate::import::yarn::rules::{Creation, NAMED, Placement};
use crate::import::yarn::site::Site;
use crate::import::yarn::xml::Element;
use crate::spec::wording::quoted;

pub fn rules(file: &Element, site: &Site, queues: &[Queue]) -> Result<(Vec<Rule>, Vec<Remark>)> {
    let (mut placement, everyone) = (Placement::new(queues, false), People::default());
    let Some(policy) = file.get("queuePlacementPolicy") else {
        let is_on =
            |key| site.properties.flag(&format!("{PREFIX}{key}")).map(|it| it != Some(false));
        let (create, by_user) = (is_on("allow-undeclared-pools")?, is_on("user-as-default-queue")?);
        placement.add(NAMED, &everyone, create);
        if !by_user || !placement.add("root.%user", &everyone, create) {
            placement.add("root.default", &everyone, true);
        }
        return Ok(placement.finish());
    };
    let mut is_placed = false;
    for rule in policy.all(&["rule"]) {
        if rule.attribute("name") == Some("reject") {
            placement.reject(&everyone);
        } else {
            let target = target(rule)?;
            // Where the inner rule creates no parent, YARN passes the app on too.
            let creates_parent = rule.get("rule").is_some_and(creates);
            is_placed = placement.add_nested(
                &target,
                &everyone,
                Creation { leaf: creates(rule), parent: creates_parent },
            );
        }
    }
    // YARN has no default beyond the policy.
    if !is_placed {
        placement.reject(&everyone);
    }
    Ok(placement.finish())
}

fn creates(rule: &Element) -> bool {
    !rule.attribute("create").is_some_and(|it| it.trim().eq_ignore_ascii_case("false"))
}

fn target(rule: &Element) -> Result<String> {
    Ok(match rule.attribute("name").unwrap_or_default() {
        "specified" => NAMED.into(),
        "user" => format!("{}.%user", parent(rule)?),
        "nestedUserQueue" if rule.get("rule").is_none() => {
            return Err(rule.fault("nestedUserQueue needs a rule inside it"));
        }
        "nestedUserQueue" => format!("{}.%user", parent(rule)?),
        "primaryGroup" => format!("{}.%primary_group", parent(rule)?),
        "secondaryGroupExistingQueue" => format!("{}.%secondary_group", parent(rule)?),
        "default" => match rule.attribute("queue").map_or("default", str::trim) {
            queue if queue == "root" || queue.starts_with("root.") => queue.into(),
            queue => format!("root.{queue}"),
        },
        other => return Err(rule.fault(format_args!("{} is not a placement rule", quoted(other)))),
    })
}

fn parent(rule: &Element) -> Result<String> {
    rule.get("rule").map_or_else(|| Ok("root".into()), target)
}
