//! Turns an outline into a conversation that is ready to start.

use std::sync::Arc;

use datasets::Outline;

use super::follow_ups::FollowUps;
use super::request::{BodyBuilder, History, Request, TurnBuilder};

/// One conversation, ready to start.
pub struct PlannedConversation {
    /// The conversation's index in the whole plan.
    pub index: usize,
    pub first: Request,
    /// This is `None` for a single turn, so that a large plan keeps no prompt twice.
    pub follow_ups: Option<Box<FollowUps>>,
}

impl BodyBuilder {
    /// The conversation at `index` of a plan, which has been through all its outlines so many `laps` times before.
    pub(super) fn conversation(
        self: &Arc<Self>,
        index: usize,
        outline: &Outline,
        laps: u64,
    ) -> PlannedConversation {
        let mut conversation = outline.write(&self.filler);
        let salt = self.salt.map(|salt| salt.wrapping_add(conversation.lap).wrapping_add(laps << 32));
        let builder =
            TurnBuilder { builder: self.clone(), index, is_generated: conversation.generated, salt };
        let mut history = History::default();
        let first = builder.request(std::mem::take(&mut conversation.turns[0]), &mut history);
        let mut follow_ups = None;
        if conversation.turns.len() > 1 {
            follow_ups = Some(Box::new(FollowUps::new(builder, conversation.turns, history)));
        }
        PlannedConversation { index, first, follow_ups }
    }
}
