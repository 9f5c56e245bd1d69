//! The very requests that `vllm bench serve` samples from a ShareGPT file with the same seed.

use std::ops::ControlFlow;

use anyhow::{Context, Result, ensure};
use rand_mt::Mt;

use super::sharegpt::{COLUMNS, turn};
use super::shuffle::visit_in_order;
use crate::accounts::{Accounts, LeftOut, Reading};
use crate::draw::Collector;
use crate::files::{DataFile, Fields};
use crate::{Conversation, Count, Draw, Turn};

/// Python's `random` module.
struct PythonRandom(Mt);

pub fn draw(file: &DataFile, collector: &mut Collector) -> Result<()> {
    let theirs = collector.draw.tokenizer.as_in_transformers()?;
    let draw = &Draw { tokenizer: theirs.as_ref().unwrap_or(collector.draw.tokenizer), ..*collector.draw };
    ensure!(
        draw.tokenizer.name().is_some(),
        "vLLM's sample depends on the model's tokenizer, and none was found; name it with --tokenizer"
    );
    let ranks = ranks(file, draw.shuffle.then(|| PythonRandom::new(draw.seed)))?;
    let rank_of = |place: usize| *ranks.get(place)?;
    let mut accounts = Accounts::default();
    visit_in_order(file, &COLUMNS, collector, &mut accounts, rank_of, |row, collector, accounts| {
        let source_row = row.number;
        if let Some(turn) = accounts.read_row(row, |fields, _| read(fields, draw))? {
            collector.offer_row(Conversation::single(turn), source_row, accounts);
        }
        Ok(())
    })?;
    collector.close(accounts);
    collector.note_sample();
    let (distinct, missing) = (collector.taken().len(), collector.wanted());
    if distinct > 0 && missing > 0 && draw.count != Count::All {
        let mut random = PythonRandom::new(draw.seed);
        for _ in 0..missing {
            collector.add(collector.taken()[random.below(distinct)].clone());
        }
        collector.note(format!(
            "the file has {distinct} usable prompts, and {missing} more were drawn from those."
        ));
    }
    Ok(())
}

/// vLLM takes a row's first two entries, whoever wrote them.
fn read(row: &Fields, draw: &Draw) -> Result<Reading<Turn>> {
    row.ignore(&["id"]);
    let entries = row.list(COLUMNS.names).unwrap_or_default().into_iter().map(Fields::from_cell);
    let mut texts = entries.map(|entry| entry.text(&["value", "content"]).unwrap_or_default());
    let (prompt, reply) = texts.next().zip(texts.next()).context("the file changed while it was read")?;
    let turn = turn(prompt, &reply, draw.tokenizer.special_tokens(), draw);
    Ok(turn.map_or(Reading::LeftOut(LeftOut::LengthFilter), Reading::Used))
}

/// For each row, its place in vLLM's order. A row of fewer than two turns has none.
fn ranks(file: &DataFile, random: Option<PythonRandom>) -> Result<Vec<Option<u64>>> {
    let (mut order, mut ranks) = (Vec::new(), Vec::new());
    file.read_whole(&COLUMNS, &mut |row| {
        let turns = row.fields()?.list(COLUMNS.names).map_or(0, |turns| turns.len());
        order.extend((turns >= 2).then_some(ranks.len()));
        ranks.push(None);
        Ok(ControlFlow::Continue(()))
    })?;
    if let Some(mut random) = random {
        (1..order.len()).rev().for_each(|last| order.swap(last, random.below(last + 1)));
    }
    (0..).zip(order).for_each(|(rank, place)| ranks[place] = Some(rank));
    Ok(ranks)
}

impl PythonRandom {
    fn new(seed: u64) -> Self {
        let upper = Some((seed >> 32) as u32).filter(|&word| word > 0);
        Self(Mt::new_with_key([seed as u32].into_iter().chain(upper)))
    }

    /// Draws as many bits as `limit` has, until they make a smaller number.
    fn below(&mut self, limit: usize) -> usize {
        loop {
            let number = (self.0.next_u32() >> (limit as u32).leading_zeros()) as usize;
            if number < limit {
                return number;
            }
        }
    }
}

#[test]
fn the_draws_are_pythons() {
    let draws = |seed| {
        let mut random = PythonRandom::new(seed);
        [10, 64, 1, 3000].map(|limit| random.below(limit))
    };
    assert_eq!([draws(0), draws(1 << 40)], [[6, 53, 0, 1060], [1, 45, 0, 1747]]);
}
