//! Weka's traces of coding agents, which AIPerf and GuideLLM read too. A row is a session.

use std::time::Duration;

use anyhow::{Context, Result};

use super::timeline::{self, Span, TimedCall};
use super::{Call, Form, Prompt, Session, check_session_len, time, tokens};
use crate::accounts::{Accounts, LeftOut, Reading, SeenRows, has_failed};
use crate::classes;
use crate::files::Fields;
use crate::sources::trace::block_hashes;

const SECOND: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Traces {
    sessions: Vec<Session>,
    seen: SeenRows,
}

struct Reader {
    block_tokens: u32,
    /// What is added to each hash, so that sessions share blocks only where the trace says that they do.
    hash_offset: u64,
    calls: Vec<TimedCall>,
    spans: usize,
}

impl Form for Traces {
    fn add(&mut self, row: &Fields, accounts: &mut Accounts) -> Result<Reading<()>> {
        accounts.row_name = Some("requests");
        let is_duplicate = row.text(&["id"]).is_some_and(|id| self.seen.is_duplicate(id, row));
        let is_global = row.text(&["hashidscope"]).is_some_and(|scope| scope == "global");
        let mut reader = Reader {
            block_tokens: tokens(row, &["blocksize"])?
                .filter(|&tokens| tokens > 0)
                .context("the trace has no block_size")?,
            hash_offset: if is_global { 0 } else { (self.sessions.len() as u64) << 36 },
            calls: Vec::new(),
            spans: 0,
        };
        reader.read(row, &[], Duration::ZERO, accounts)?;
        let class = classes::of_row(row);
        let calls = timeline::link(reader.calls)?;
        if is_duplicate {
            accounts.leave_out(LeftOut::Duplicate, calls.len());
        } else {
            self.sessions.push(Session {
                start: None,
                class,
                source_row: row.source_row,
                rows: calls.len(),
                calls,
            });
        }
        Ok(Reading::Used(()))
    }

    fn sessions(self: Box<Self>, _: &mut Accounts) -> Result<Vec<Session>> {
        Ok(self.sessions)
    }
}

impl Reader {
    /// Reads the `requests` of the agent that `outer` leads to, which began at `began`.
    fn read(
        &mut self,
        agent: &Fields,
        outer: &[Span],
        began: Duration,
        accounts: &mut Accounts,
    ) -> Result<()> {
        let entries: Vec<_> =
            agent.list(&["requests"]).unwrap_or_default().into_iter().map(Fields::from).collect();
        accounts.split_row(entries.len());
        let start_of = |entry| time(entry, "t", SECOND)?.context("a request has no time `t`");
        // A subagent's times count from its own start in some traces, and from the session's in others.
        let origin =
            if entries.first().map(start_of).transpose()? < Some(began) { began } else { Duration::ZERO };
        for entry in &entries {
            let start = origin + start_of(entry)?;
            self.spans += 1;
            check_session_len(self.spans)?;
            let id = self.spans;
            let within = |end| [outer, &[Span { id, start, end }]].concat();
            if entry.has(&["requests"]) {
                // Nothing waits for a subagent that was left to run in the background, which has no duration.
                let took = time(entry, "duration_ms", Duration::from_millis(1))?;
                self.read(entry, &within(took.map_or(Duration::MAX, |took| start + took)), start, accounts)?;
                accounts.add_unread(entry);
                continue;
            }
            let input_len = tokens(entry, &["in", "inputlength"])?.context("a request has no length `in`")?;
            let output_len = tokens(entry, &["out", "outputlength"])?;
            if has_failed(Some(input_len), output_len) {
                accounts.leave_out(LeftOut::Failed, 1);
                continue;
            }
            let hashes = block_hashes(entry, &["hashids"])?
                .into_iter()
                .map(|hash| hash.wrapping_add(self.hash_offset));
            let prompt = Prompt::Generated {
                tokens: input_len,
                hashes: hashes.collect(),
                block_tokens: self.block_tokens,
                thread: id as u64,
            };
            self.calls.push(TimedCall {
                call: Call::new(prompt, output_len),
                spans: within(start + time(entry, "api_time", SECOND)?.unwrap_or_default()),
                pause: time(entry, "think_time", SECOND)?,
            });
            accounts.add_unread(entry);
        }
        Ok(())
    }
}
