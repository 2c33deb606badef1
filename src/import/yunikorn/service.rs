//! The settings of YuniKorn's own processes, none of which carries over.

use super::note_each;
use crate::import::draft::Remark;

/// A setting belongs to the first whose prefix it has.
const TOPICS: [(&str, &str); 5] = [
    (
        "admissionController.accessControl.",
        "the ClusterRole allotter-user-info decides who may name another user, in place of",
    ),
    (
        "admissionController.filtering.defaultQueue",
        "a last `fixed` rule gives pods a queue other than root.default, in place of",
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
