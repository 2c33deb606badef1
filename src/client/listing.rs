//! Reads the tasks of many apps, and joins the pages.

use super::{Client, Result};
use crate::wire::{ListedApp, ListingFilter};

/// So many ids always fit in one filter.
const IDS_PER_CALL: usize = 48;

impl Client {
    /// Each app once, by id.
    pub fn listing(&self, filter: &ListingFilter) -> Result<Vec<ListedApp>> {
        Ok(joined(self.filtered_pages("/v1/tasks", &filter.query())?))
    }

    /// As [`Client::listing`], for any number of ids.
    pub fn listing_of(&self, ids: &[u64], filter: &ListingFilter) -> Result<Vec<ListedApp>> {
        let mut parts = Vec::new();
        for ids in ids.chunks(IDS_PER_CALL) {
            let ids: Vec<_> = ids.iter().map(u64::to_string).collect();
            parts.extend(
                self.listing(&ListingFilter { id: Some(ids.join(",")), ..filter.clone() })?,
            );
        }
        Ok(joined(parts))
    }
}

/// An app that was rerun during the listing may have come twice. The later one counts.
fn joined(mut parts: Vec<ListedApp>) -> Vec<ListedApp> {
    parts.sort_by_key(|part| part.id);
    parts.dedup_by(|later, kept| {
        let is_same = later.id == kept.id;
        if is_same && later.continued {
            kept.tasks.append(&mut later.tasks);
        } else if is_same {
            std::mem::swap(later, kept);
        }
        is_same
    });
    parts
}
