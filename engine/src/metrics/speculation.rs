//! The counters of speculative decoding. As in vLLM, they exist only while it is on.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;

use super::VllmRegistry;
use crate::scheduler::{PromptLookup, SpeculationStats};

pub struct SpeculationMetrics {
    drafts: Counter,
    draft_tokens: Counter,
    accepted_tokens: Counter,
    accepted_per_position: Vec<Counter>,
}

impl SpeculationMetrics {
    pub(super) fn new(registry: &mut VllmRegistry, lookup: PromptLookup) -> Self {
        let by_position: Family<[(&str, usize); 1], Counter> = registry
            .create("spec_decode_num_accepted_tokens_per_pos", "Accepted tokens at each place in a draft");
        let position = |position| by_position.get_or_create_owned(&[("position", position)]);
        Self {
            drafts: registry.create("spec_decode_num_drafts", "Drafts that were checked"),
            draft_tokens: registry.create("spec_decode_num_draft_tokens", "Tokens in those drafts"),
            accepted_tokens: registry
                .create("spec_decode_num_accepted_tokens", "Draft tokens that were accepted"),
            accepted_per_position: (0..lookup.num_speculative_tokens).map(position).collect(),
        }
    }

    pub fn observe(&self, stats: &SpeculationStats) {
        let raise_to = |counter: &Counter, total: u64| _ = counter.inc_by(total - counter.get());
        raise_to(&self.drafts, stats.drafts);
        raise_to(&self.draft_tokens, stats.draft_tokens);
        raise_to(&self.accepted_tokens, stats.accepted_per_position.iter().sum());
        for (counter, &total) in self.accepted_per_position.iter().zip(&stats.accepted_per_position) {
            raise_to(counter, total);
        }
    }
}
