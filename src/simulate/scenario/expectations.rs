//! An `[[expect]]` table.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::catalogs::Catalogs;
use super::known_names::KnownNames;
use crate::simulate::expect::{Claim, Expectation, Names, Test};
use crate::spec::{FieldError, Span, Within};

/// Expected values, keyed by an app's name or a glob.
type ByApp<T> = BTreeMap<String, T>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ExpectSpec {
    at: Span,
    #[serde(default)]
    running: ByApp<u64>,
    #[serde(default)]
    opportunistic: ByApp<u64>,
    #[serde(default)]
    nodes: ByApp<Vec<String>>,
    #[serde(default)]
    granted: ByApp<BTreeMap<String, i64>>,
    evictions: Option<u64>,
    rejected: Option<Vec<String>>,
}

impl ExpectSpec {
    pub fn resolve(
        &self,
        path: String,
        known_names: &KnownNames,
        catalogs: &Catalogs,
    ) -> Result<Expectation, FieldError> {
        let mut claims = Vec::new();
        let mut about = |pattern: &str, path: String, test: Result<Test, FieldError>| {
            let (apps, test) =
                known_names.apps(pattern).and_then(|apps| Ok((apps, test?))).within(&path)?;
            claims.push(Claim { path, apps, test });
            Ok::<_, FieldError>(())
        };
        for (apps, &count) in &self.running {
            about(apps, format!("running.{apps}"), Ok(Test::Running(count)))?;
        }
        for (apps, &count) in &self.opportunistic {
            about(apps, format!("opportunistic.{apps}"), Ok(Test::Opportunistic(count)))?;
        }
        for (apps, nodes) in &self.nodes {
            let nodes = nodes.iter().map(|node| known_names.node(node)).collect::<Result<_, _>>();
            about(apps, format!("nodes.{apps}"), nodes.map(Test::Nodes))?;
        }
        for (apps, amounts) in &self.granted {
            if amounts.is_empty() {
                return Err(nothing_expected("a resource").within(format_args!("granted.{apps}")));
            }
            for (resource, &amount) in amounts {
                let known = catalogs.check(|catalog| catalog.id(resource));
                let test = known.map(|()| Test::Granted(resource.clone(), amount));
                about(apps, format!("granted.{apps}.{resource}"), test)?;
            }
        }
        claims.extend(self.whole_cluster_claims(known_names)?);
        if claims.is_empty() {
            return Err(nothing_expected(
                "`running`, `opportunistic`, `nodes`, `granted`, `rejected` or `evictions`",
            ));
        }
        Ok(Expectation { at: self.at.instant(), path, claims })
    }

    fn whole_cluster_claims(&self, known_names: &KnownNames) -> Result<Vec<Claim>, FieldError> {
        let mut claims = Vec::new();
        if let Some(count) = self.evictions {
            claims.push(Claim {
                path: "evictions".into(),
                apps: Names::new(),
                test: Test::Evictions(count),
            });
        }
        if let Some(patterns) = &self.rejected {
            let mut apps = Names::new();
            for (position, pattern) in patterns.iter().enumerate() {
                apps.extend(
                    known_names.apps(pattern).within(format_args!("rejected[{position}]"))?,
                );
            }
            claims.push(Claim { path: "rejected".into(), apps, test: Test::Rejected });
        }
        Ok(claims)
    }
}

fn nothing_expected(missing: &str) -> FieldError {
    FieldError::new("nothing is expected here").with_help(format!("add {missing}"))
}
