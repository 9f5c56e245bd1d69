//! Several datasets in one run, each a class with its share of the conversations.

use std::hash::Hasher;

use anyhow::{Context, Result, ensure};
use rand::seq::SliceRandom;
use twox_hash::XxHash64;

use crate::draw::Collector;
use crate::{Count, Dataset, Draw, MixPart};

pub struct Mix(pub Vec<(MixPart, Dataset)>);

impl Mix {
    pub fn open(parts: &[MixPart]) -> Result<Self> {
        let open = |part: &MixPart| {
            let dataset = Dataset::open(part.source.clone(), part.hints)
                .with_context(|| format!("class {}", part.class))?;
            Ok((part.clone(), dataset))
        };
        parts.iter().map(open).collect::<Result<_>>().map(Self)
    }

    /// Such as `chat 90%, summary 10%`.
    pub fn shares(&self) -> String {
        let shares =
            self.0.iter().map(|(part, _)| format!("{} {:.0}%", part.class, 100.0 * self.share(part)));
        shares.collect::<Vec<_>>().join(", ")
    }

    /// Stored runs hold this hash, so what goes into it must not change.
    pub fn content_hash(&self) -> Result<String> {
        let mut hasher = XxHash64::with_seed(0);
        for (part, dataset) in &self.0 {
            let content = dataset.content_hash()?.unwrap_or_else(|| dataset.name());
            let identity = (
                &part.class,
                format!("{:.6}", self.share(part)),
                content,
                part.source.details(),
                part.output_len,
            );
            hasher.write(&serde_json::to_vec(&identity)?);
        }
        Ok(format!("{:016x}", hasher.finish()))
    }

    pub fn draw(&self, collector: &mut Collector) -> Result<()> {
        let (total, mut share_so_far, mut all) = (collector.wanted(), 0.0, Vec::new());
        let mut planned = 0;
        for (number, (part, dataset)) in (1_u64..).zip(&self.0) {
            share_so_far += self.share(part);
            let count = (share_so_far * total as f64).round() as usize - planned;
            planned += count;
            ensure!(
                count > 0,
                "{total} prompts leave none for the class {}; raise --num-prompts",
                part.class
            );
            // Classes with one seed would open with the same words.
            let seed = collector.draw.seed ^ number << 48;
            let draw =
                Draw { count: Count::Exactly(count), seed, output_len: part.output_len, ..*collector.draw };
            let drawn = dataset.outline(&draw).with_context(|| format!("class {}", part.class))?;
            let class = Some(part.class.as_str().into());
            for mut outline in collector.absorb(drawn) {
                let origin = outline.origin_mut();
                origin.class.clone_from(&class);
                origin.recorded_at = None;
                all.push(outline);
            }
        }
        all.shuffle(&mut collector.rng());
        all.into_iter().for_each(|outline| _ = collector.add(outline));
        Ok(())
    }

    fn share(&self, part: &MixPart) -> f64 {
        part.weight / self.0.iter().map(|(part, _)| part.weight).sum::<f64>()
    }
}
