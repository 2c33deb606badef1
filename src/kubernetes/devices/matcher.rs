//! Finds the devices that match each request of a pod's claims. Tenants write the selectors, so it
//! works in short steps and counts what they cost.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use allotter_actors::model::DeviceSet;

use super::inventories::NodeInventory;
use super::wait::Wait;
use crate::kubernetes::objects::{DeviceClaim, DeviceClass, Name};
use crate::kubernetes::selectors::{Description, Expression, WORK_MAX};
use crate::spec::wording::quoted;

/// The selectors may spend so much on each device on average, and [`WORK_MAX`] in a burst.
const WORK_PER_DEVICE: u64 = 10_000;

/// What compiling costs for each byte of an expression, in the same units.
const WORK_PER_BYTE: u64 = 50;

/// For each request of the claims in turn, the devices that match each of its alternatives.
pub type Matches = Vec<Vec<DeviceSet>>;

#[derive(Debug)]
pub struct Matcher {
    /// The distinct expressions.
    texts: Vec<String>,
    /// The first of `texts`, as far as they have been compiled.
    compiled: Vec<Expression>,
    /// For each expression that reads nothing but the driver, as most classes' do, its answers so far.
    by_driver: Vec<Option<HashMap<Name, bool>>>,
    /// By request and alternative, the positions of the class's expressions and then of its own.
    selectors: Vec<Vec<Vec<usize>>>,
    allowance: u64,
    spent: u64,
}

impl Matcher {
    pub fn new(
        claims: &[Arc<DeviceClaim>],
        classes: &BTreeMap<Name, DeviceClass>,
    ) -> Result<Self, Wait> {
        let (mut texts, mut positions, mut selectors) = (Vec::new(), HashMap::new(), Vec::new());
        for request in claims.iter().flat_map(|claim| &claim.requests) {
            let mut of_request = Vec::new();
            for alternative in request.alternatives() {
                let name = &alternative.device_class_name;
                let Some(class) = classes.get(name) else {
                    return Err(Wait::Object(format!("there is no DeviceClass {}", quoted(name))));
                };
                let mut of_alternative = Vec::new();
                for selector in class.selectors.iter().chain(&alternative.selectors) {
                    let unknown = || Wait::Unsupported("device selectors other than `cel`".into());
                    let text = &selector.cel.as_ref().ok_or_else(unknown)?.expression;
                    of_alternative.push(*positions.entry(text).or_insert_with(|| {
                        texts.push(text.clone());
                        texts.len() - 1
                    }));
                }
                of_request.push(of_alternative);
            }
            selectors.push(of_request);
        }
        let reads_more = |text: &String| text.contains("attributes") || text.contains("capacity");
        let by_driver = texts.iter().map(|text| (!reads_more(text)).then(HashMap::new)).collect();
        Ok(Self {
            texts,
            compiled: Vec::new(),
            by_driver,
            selectors,
            allowance: WORK_MAX,
            spent: 0,
        })
    }

    /// All the work that it has done.
    pub fn spent(&self) -> u64 {
        self.spent
    }

    pub fn is_compiled(&self) -> bool {
        self.compiled.len() == self.texts.len()
    }

    /// Whether the last failure was for lack of work, so that there is no point in reading further nodes.
    pub fn is_exhausted(&self) -> bool {
        self.allowance == 0
    }

    pub fn compile_next(&mut self) -> Result<(), String> {
        let text = &self.texts[self.compiled.len()];
        self.spent += WORK_PER_BYTE * text.len() as u64;
        self.compiled.push(Expression::compile(text).map_err(|cause| failure(text, &cause))?);
        Ok(())
    }

    pub fn read(&mut self, inventory: &NodeInventory) -> Result<Matches, String> {
        let mut matches: Matches = self.selectors.iter().map(|it| vec![0; it.len()]).collect();
        for (number, slot) in inventory.slots.iter().enumerate() {
            if let Some(description) = &slot.description {
                self.test(&slot.id.driver, description, |request, alternative| {
                    matches[request][alternative] |= 1 << number;
                })?;
            }
        }
        Ok(matches)
    }

    /// Calls `on_match` with each request and alternative that the device matches.
    pub fn test(
        &mut self,
        driver: &Name,
        device: &Description,
        mut on_match: impl FnMut(usize, usize),
    ) -> Result<(), String> {
        self.allowance = WORK_MAX.min(self.allowance + WORK_PER_DEVICE);
        let known = self.by_driver.iter().map(|answers| answers.as_ref()?.get(driver).copied());
        let mut answers: Vec<_> = known.collect();
        for (request, alternatives) in self.selectors.iter().enumerate() {
            'alternatives: for (alternative, positions) in alternatives.iter().enumerate() {
                self.spent += 1;
                for &position in positions {
                    if answers[position].is_none() {
                        let before = self.allowance;
                        let answer = self.compiled[position].matches(device, &mut self.allowance);
                        self.spent += before - self.allowance;
                        let text = &self.texts[position];
                        let answer = answer.map_err(|cause| failure(text, &cause))?;
                        answers[position] = Some(answer);
                        if let Some(known) = &mut self.by_driver[position] {
                            known.insert(driver.clone(), answer);
                        }
                    }
                    if answers[position] == Some(false) {
                        continue 'alternatives;
                    }
                }
                on_match(request, alternative);
            }
        }
        Ok(())
    }
}

fn failure(text: &str, cause: &str) -> String {
    format!("the device selector {} fails: {cause}", quoted(text))
}
