//! The settings of YuniKorn's own processes, none of which carries over.

use super::tree::DEFAULT_LEAF;
use crate::import::draft::Remark;
use crate::import::draft::note_each;
use crate::spec::wording::quoted;

pub const DEFAULT_QUEUE: &str = "admissionController.filtering.defaultQueue";

/// A setting belongs to the first whose prefix it has.
const TOPICS: [(&str, &str); 4] = [
    (
        "admissionController.accessControl.",
        "the ClusterRole allotter-user-info decides who may name another user, in place of",
    ),
    (
        "admissionController.",
        "no webhook changes pods, so each must set its own schedulerName; left out",
    ),
    ("service.disableGangScheduling", "gang scheduling is always on; left out"),
    ("", "these settings of YuniKorn's service have no counterpart"),
];

pub fn remark_on<'a>(keys: impl Iterator<Item = &'a String>, remarks: &mut Vec<Remark>) {
    let mut keys: Vec<_> = keys.collect();
    for (prefix, text) in TOPICS {
        let of_topic: Vec<_> = keys.extract_if(.., |key| key.starts_with(prefix)).collect();
        note_each(remarks, text, &of_topic);
    }
}

/// `queue` is the value of [`DEFAULT_QUEUE`].
pub fn remark_on_default_queue(queue: &str) -> Option<Remark> {
    let is_usual = queue.is_empty() || queue.eq_ignore_ascii_case(DEFAULT_LEAF);
    (!is_usual).then(|| Remark::Loss(format!(
        "{DEFAULT_QUEUE}: pods that name no queue no longer go to {} and its quotas, unless you add a last `fixed` rule", quoted(queue)
    )))
}
