//! Job ids, and the indices of an array.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::spec::wording::quoted;

/// Slurm's `MaxArraySize`: every index is below it.
pub const ARRAY_SIZE_MAX: u32 = 1_000_000;

/// Elements' own ids start here, far above any app's.
const FIRST_ELEMENT_ID: u64 = 1_000_000_000_000;

/// Shifts each array's ids, since programs make port numbers of the last four digits.
const ARRAY_SHIFT: u64 = 1009;

/// The numeric id of one task of an array. Scripts name scratch directories by it, so it must be unique.
pub fn element_id(app: u64, task: u32) -> u64 {
    let size = u64::from(ARRAY_SIZE_MAX);
    FIRST_ELEMENT_ID + app * size + (u64::from(task) + app * ARRAY_SHIFT) % size
}

/// A job, or a part of an array, as users name it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobId {
    pub app: u64,
    pub part: Part,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    /// `42`
    Whole,
    /// `42_7` or `42_[1-5,7]`
    Elements(Indices),
    /// An [`element_id`].
    Task(u32),
}

impl JobId {
    /// The app, as the API's paths and dependencies name it.
    pub fn reference(&self) -> String {
        format!("@{}", self.app)
    }

    /// Reads ids with commas between them. A comma in brackets belongs to its id.
    pub fn list(text: &str) -> Result<Vec<Self>, String> {
        let ids: Vec<_> = super::hostlist::items(text).map(str::parse).collect::<Result<_, _>>()?;
        if ids.is_empty() { Err("Invalid job id: it is empty".into()) } else { Ok(ids) }
    }
}

impl FromStr for JobId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let invalid = || format!("Invalid job id {}", quoted(text));
        let (id, indices) =
            text.split_once('_').map_or((text, None), |(id, rest)| (id, Some(rest)));
        let id: u64 = id.parse().map_err(|_| invalid())?;
        match (id.checked_sub(FIRST_ELEMENT_ID), indices) {
            (None, None | Some("*")) => Ok(Self { app: id, part: Part::Whole }),
            (None, Some(indices)) => {
                let bracketed = indices.strip_prefix('[').and_then(|it| it.strip_suffix(']'));
                let indices = bracketed.unwrap_or(indices);
                let (indices, limit) = indices.split_once('%').unwrap_or((indices, "0"));
                limit.parse::<u32>().map_err(|_| invalid())?;
                let indices = indices.parse().map_err(|_| invalid())?;
                Ok(Self { app: id, part: Part::Elements(indices) })
            }
            (Some(offset), None) => {
                let size = u64::from(ARRAY_SIZE_MAX);
                let app = offset / size;
                let task = (offset % size + size - app * ARRAY_SHIFT % size) % size;
                Ok(Self { app, part: Part::Task(task as u32) })
            }
            (Some(_), Some(_)) => Err(invalid()),
        }
    }
}

/// `first`, and then every `step`th number up to and including `last`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Run {
    first: u32,
    last: u32,
    step: u32,
}

impl Run {
    fn count(self) -> u32 {
        (self.last - self.first) / self.step + 1
    }
}

/// An array's indices, in rising order. The element with the Nth of them is the app's task N.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Indices(Vec<Run>);

impl Indices {
    /// `indices` must rise. They get a step only if all have the same.
    pub fn of(indices: &[u32]) -> Self {
        if let [first, second, .., last] = *indices
            && indices.windows(2).all(|pair| pair[1] - pair[0] == second - first)
        {
            return Self(vec![Run { first, last, step: second - first }]);
        }
        Self::without_step(indices)
    }

    /// As listings have them, since programs that read those know no steps. `indices` must rise.
    pub fn without_step(indices: &[u32]) -> Self {
        let run = |run: &[u32]| Run { first: run[0], last: run[run.len() - 1], step: 1 };
        Self(indices.chunk_by(|a, b| a + 1 == *b).map(run).collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> {
        self.0.iter().flat_map(|run| (run.first..=run.last).step_by(run.step as usize))
    }

    pub fn count(&self) -> u32 {
        self.0.iter().map(|run| run.count()).sum()
    }

    /// The gap between indices, or 1 if it varies.
    pub fn step(&self) -> u32 {
        self.0.first().map_or(1, |run| run.step)
    }

    pub fn index_of(&self, mut task: u32) -> Option<u32> {
        for run in &self.0 {
            match task.checked_sub(run.count()) {
                Some(later) => task = later,
                None => return Some(run.first + task * run.step),
            }
        }
        None
    }

    pub fn task_of(&self, index: u32) -> Option<u32> {
        let position = self.0.partition_point(|run| run.last < index);
        let run = self.0.get(position)?;
        let offset = index.checked_sub(run.first).filter(|offset| offset % run.step == 0)?;
        Some(self.0[..position].iter().map(|run| run.count()).sum::<u32>() + offset / run.step)
    }
}

impl Run {
    /// Reads `1,3,10-20:2`, and leaves the order as it is.
    fn list(text: &str) -> Result<Vec<Self>, String> {
        let run = |part: &str| {
            let (range, step) = part.split_once(':').unwrap_or((part, "1"));
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let [first, last, step] = [first, last, step].map(|number| number.parse::<u32>().ok());
            let run = Run { first: first?, last: last?, step: step? };
            (run.first <= run.last && run.step > 0).then_some(run)
        };
        let runs = text.split(',').map(run).collect::<Option<Vec<_>>>();
        let runs =
            runs.ok_or_else(|| format!("{} is not like 0-9, 1,3,7 or 0-15:4", quoted(text)))?;
        let total: u64 = runs.iter().map(|run| u64::from(run.count())).sum();
        if runs.iter().any(|run| run.last >= ARRAY_SIZE_MAX) || total > ARRAY_SIZE_MAX.into() {
            return Err(format!("an array's indices are below {ARRAY_SIZE_MAX}"));
        }
        Ok(runs)
    }
}

/// Reads what a user has typed, in any order and with repeats.
impl FromStr for Indices {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let runs = Run::list(text)?;
        if let [Run { step: 1, .. }] = runs[..] {
            return Ok(Self(runs));
        }
        let mut indices: Vec<_> = Self(runs).iter().collect();
        indices.sort_unstable();
        indices.dedup();
        Ok(Self::of(&indices))
    }
}

impl fmt::Display for Indices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, &Run { first, last, step }) in self.0.iter().enumerate() {
            write!(f, "{}{first}", if position == 0 { "" } else { "," })?;
            match step {
                _ if last == first => {}
                1 => write!(f, "-{last}")?,
                _ => write!(f, "-{last}:{step}")?,
            }
        }
        Ok(())
    }
}

/// Reads the stored form, which rises. Anybody can write an annotation, so this expands no range.
impl TryFrom<String> for Indices {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let runs = Run::list(&text)?;
        let rises = runs.windows(2).all(|pair| pair[0].last < pair[1].first);
        if rises { Ok(Self(runs)) } else { Err("an array's indices must rise".into()) }
    }
}

impl From<Indices> for String {
    fn from(indices: Indices) -> Self {
        indices.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_elements_id_names_its_app_and_task() {
        for (app, task) in [(1, 0), (1, 999_999), (42, 7), (991, 5000), (900_000_000, 3)] {
            let id = element_id(app, task).to_string();
            assert_eq!(id.parse(), Ok(JobId { app, part: Part::Task(task) }));
        }
        assert_ne!(element_id(1, 0) % 10_000, element_id(2, 0) % 10_000);
    }

    #[test]
    fn stored_indices_are_taken_as_they_are_or_not_at_all() {
        let stored = |text: &str| Indices::try_from(text.to_owned()).map(String::from);
        assert_eq!(stored("0-499999,500000-999999").unwrap(), "0-499999,500000-999999");
        assert!(stored("0-499999,0-499999").is_err());
    }

    #[test]
    fn indices_are_sorted_and_numbered_as_tasks() {
        for (text, written) in
            [("0-9", "0-9"), ("7,1-3,2", "1-3,7"), ("0-15:4", "0-12:4"), ("1,3", "1,3"), ("5", "5")]
        {
            let indices: Indices = text.parse().unwrap();
            assert_eq!(indices.to_string(), written);
            for (task, index) in (0..).zip(indices.iter()) {
                assert_eq!(
                    (indices.index_of(task), indices.task_of(index)),
                    (Some(index), Some(task))
                );
            }
            assert_eq!((indices.index_of(indices.count()), indices.task_of(13)), (None, None));
        }
        for text in ["", "3-1", "1-5:0", "a", "1,", "0-1000000"] {
            assert!(text.parse::<Indices>().is_err(), "{text}");
        }
    }
}
