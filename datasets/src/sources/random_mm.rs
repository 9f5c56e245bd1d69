//! Filler of chosen lengths, with images of noise.

use std::fmt;
use std::ops::RangeInclusive;

use rand::Rng;
use rand::seq::IndexedRandom;

use crate::draw::Collector;
use crate::{Conversation, Deferred, Image, Random, Turn};

/// The images of a `random-mm` dataset.
#[derive(Clone, Debug, PartialEq)]
pub struct RandomImages {
    /// How many a request has.
    pub count: RangeInclusive<u32>,
    /// Each height and width, with a weight above zero. There is at least one.
    pub sizes: Vec<([u16; 2], f64)>,
}

impl RandomImages {
    pub(crate) fn draw(&self, text: &Random, collector: &mut Collector) {
        let mut rng = collector.rng();
        rng.set_stream(2);
        text.draw_with(collector, |collector, parts, output_len| {
            let count = rng.random_range(self.count.clone());
            let image = |_| {
                let &([height, width], _) =
                    self.sizes.choose_weighted(&mut rng, |size| size.1).expect("the weights were checked");
                Image { seed: rng.random(), height, width }
            };
            let deferred = Deferred {
                text: parts.into(),
                images: (0..count).map(image).collect(),
                parts_per_text: None,
            };
            collector.offer_whole(Conversation::single(Turn::generated(deferred, output_len)));
        });
    }
}

/// Such as `1-3 images of 256x256 (50%) or 720x1280 (50%)`.
impl fmt::Display for RandomImages {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total: f64 = self.sizes.iter().map(|size| size.1).sum();
        let size = |([height, width], weight): &([u16; 2], f64)| {
            format!("{height}x{width} ({:.0}%)", 100.0 * weight / total)
        };
        match self.count.clone().into_inner() {
            (1, 1) => write!(f, "1 image")?,
            (least, most) if least == most => write!(f, "{most} images")?,
            (least, most) => write!(f, "{least}-{most} images")?,
        }
        write!(f, " of {}", self.sizes.iter().map(size).collect::<Vec<_>>().join(" or "))
    }
}
