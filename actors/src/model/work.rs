//! Counts of the steps that the scheduler has taken, which show how a cost grows without a clock.

/// Since the scheduler started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Work {
    /// Tries of a request, to start or for a loan.
    pub turns: u64,
    /// Parts of the backlog that searches have weighed.
    pub summaries_tested: u64,
    pub nodes_read: u64,
    /// Nodes whose tasks were read for the survey of victims.
    pub nodes_surveyed: u64,
    /// Nodes on which victims were chosen and priced.
    pub nodes_priced: u64,
    /// Tests of a nomination: whether it can start on its own nodes, on others, or ever.
    pub nominations_checked: u64,
    /// States of nodes that the `fragmentation` policy scored for a request.
    pub states_scored: u64,
    /// Dependencies that were visited because an app started or ended.
    pub dependencies_settled: u64,
}

impl Work {
    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            turns: self.turns + other.turns,
            summaries_tested: self.summaries_tested + other.summaries_tested,
            nodes_read: self.nodes_read + other.nodes_read,
            nodes_surveyed: self.nodes_surveyed + other.nodes_surveyed,
            nodes_priced: self.nodes_priced + other.nodes_priced,
            nominations_checked: self.nominations_checked + other.nominations_checked,
            states_scored: self.states_scored + other.states_scored,
            dependencies_settled: self.dependencies_settled + other.dependencies_settled,
        }
    }
}
