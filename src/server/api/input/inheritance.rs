//! Gives a call's commands the variables in its apps' `inherited_env`.

use allotter_actors::model::{AppRequest, Variables};

use super::groups::check_bytes;
use super::resolve_each;
use crate::spec::{AppSpec, InheritedEnvironment, Within};
use crate::wire::Problem;

/// For each app of a call, the variables that it gives itself and the apps after it.
#[derive(Debug)]
pub struct Inheritances(Vec<Option<InheritedEnvironment>>);

impl Inheritances {
    pub fn take_from(apps: &mut [AppSpec]) -> Result<Self, Problem> {
        let resolve = |variables: Option<Variables>| {
            variables.map(InheritedEnvironment::new).transpose().within("inherited_env")
        };
        resolve_each(apps.iter_mut().map(|app| app.inherited_env.take()), resolve).map(Self)
    }

    pub fn give_to(&self, apps: &mut [AppRequest]) -> Result<(), Problem> {
        let (mut latest, mut bytes) = (None, 0);
        for (app, own) in apps.iter_mut().zip(&self.0) {
            latest = own.as_ref().or(latest);
            let Some(environment) = latest else { continue };
            for launch in app.groups.iter_mut().filter_map(|group| group.launch.as_mut()) {
                // Before the copy is made, since a short call can ask for very many.
                bytes += environment.bytes();
                check_bytes(bytes)?;
                environment.give_to(launch);
            }
        }
        Ok(())
    }
}
