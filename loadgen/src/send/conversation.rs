//! Sends a conversation's turns, each once those that it waits for have ended. A turn that fails holds back all
//! that wait for it.

use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use runs::Record;
use tokio::task::JoinSet;

use super::exchange::Exchange;
use super::pacer::Start;
use super::worker::Worker;
use crate::plan::{Answer, PlannedConversation, Request};

/// A turn's index, its answer if it succeeded, and when it ended.
type Ended = (usize, Option<Answer>, Instant);

/// Starts a conversation on the thread of `worker`, and does not wait for its end.
pub async fn begin(worker: &Rc<Worker>, conversation: PlannedConversation, start: Start) {
    worker.spawn(send(worker.clone(), conversation, start)).await;
}

async fn send(worker: Rc<Worker>, conversation: PlannedConversation, start: Start) {
    let PlannedConversation { index, first, follow_ups } = conversation;
    let record = Record { index, intended: start.intended, released: start.released, ..Record::default() };
    let first = send_turn(worker.clone(), first, record, None);
    let Some(mut follow_ups) = follow_ups else { return drop(first.await) };

    let mut open = JoinSet::new();
    open.spawn_local(first);
    let (mut ready, mut since) = (follow_ups.at_start(), Instant::now());
    loop {
        for (turn, request) in ready.drain(..) {
            let due = since + request.delay;
            let intended = worker.since_start(due);
            let record = Record { index, turn, intended, released: intended, ..Record::default() };
            open.spawn_local(send_turn(worker.clone(), request, record, Some(due)));
        }
        let Some(Ok((turn, answer, ended))) = open.join_next().await else { break };
        if let Some(answer) = answer {
            let is_blank = follow_ups.is_continued(turn)
                && answer.text.trim().is_empty()
                && answer.tool_calls.is_empty();
            worker.counters.blank_turns.fetch_add(is_blank.into(), Relaxed);
            (ready, since) = (follow_ups.after(turn, answer), ended);
        }
    }
    worker.add_work(follow_ups.work_left());
}

async fn send_turn(worker: Rc<Worker>, request: Request, record: Record, due: Option<Instant>) -> Ended {
    if let Some(due) = due.filter(|_| !request.delay.is_zero()) {
        tokio::time::sleep_until(due.into()).await;
    }
    worker.counters.sent.fetch_add(1, Relaxed);
    let turn = record.turn;
    let answer = Exchange::new(&worker, &request, record).run().await;
    (turn, answer, Instant::now())
}
