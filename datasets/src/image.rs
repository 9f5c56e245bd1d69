//! JPEG images of noise, as vLLM's `random-mm` sends.
//!
//! Encoding one takes tens of milliseconds, which would limit the rate. But between two restart markers a JPEG's
//! data stands alone. So one sheet of tiles is encoded once, and each image is a new choice of its tiles.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use jpeg_encoder::{ColorType, Encoder, SamplingFactor};
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde::Serialize;

const TILE_PIXELS: u16 = 16;
const SHEET_PIXELS: u16 = 512;
/// The default of Pillow, which vLLM encodes with.
const QUALITY: u8 = 75;
const MARKER: u8 = 0xff;
const START_OF_FRAME: u8 = 0xc0;
const START_OF_SCAN: u8 = 0xda;
const FIRST_RESTART: u8 = 0xd0;
const END_OF_IMAGE: u8 = 0xd9;

/// An image of noise.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Image {
    pub(crate) seed: u64,
    pub(crate) height: u16,
    pub(crate) width: u16,
}

struct Sheet {
    header: Vec<u8>,
    /// Where the height and the width are in the header.
    size_at: usize,
    tiles: Vec<Vec<u8>>,
}

impl Image {
    /// Each `salt` gives other pixels, so that a server's cache of images does not hold them.
    pub(crate) fn data_url(self, salt: u64) -> String {
        static SHEET: LazyLock<Sheet> = LazyLock::new(Sheet::encode);
        let (mut jpeg, mut rng) = (SHEET.header.clone(), ChaCha8Rng::seed_from_u64(self.seed ^ salt));
        let size = [self.height, self.width];
        jpeg[SHEET.size_at..][..4].copy_from_slice(size.map(u16::to_be_bytes).as_flattened());
        let tiles: usize = size.iter().map(|pixels| usize::from(pixels.div_ceil(TILE_PIXELS))).product();
        for tile in 0..tiles {
            jpeg.extend(SHEET.tiles.choose(&mut rng).expect("the sheet has tiles"));
            jpeg.extend([
                MARKER,
                if tile + 1 < tiles { FIRST_RESTART + (tile % 8) as u8 } else { END_OF_IMAGE },
            ]);
        }
        format!("data:image/jpeg;base64,{}", BASE64_STANDARD.encode(jpeg))
    }
}

impl Sheet {
    fn encode() -> Self {
        let (mut pixels, mut jpeg) = (vec![0_u8; 3 * usize::from(SHEET_PIXELS).pow(2)], Vec::new());
        ChaCha8Rng::seed_from_u64(0).fill(&mut pixels[..]);
        let mut encoder = Encoder::new(&mut jpeg, QUALITY);
        encoder.set_sampling_factor(SamplingFactor::R_4_2_0);
        encoder.set_restart_interval(1);
        encoder.encode(&pixels, SHEET_PIXELS, SHEET_PIXELS, ColorType::Rgb).expect("the pixels fit the size");

        // Within the data, a byte of 0xff is followed by a zero.
        let markers: Vec<_> =
            (0..jpeg.len() - 1).filter(|&at| jpeg[at] == MARKER && jpeg[at + 1] != 0).collect();
        let find = |kind| *markers.iter().find(|&&at| jpeg[at + 1] == kind).expect("a JPEG has this marker");
        let scan = find(START_OF_SCAN);
        let data = scan + 2 + usize::from(jpeg[scan + 3]);
        let mut start = data;
        let tiles = markers
            .iter()
            .filter(|&&at| at > data)
            .map(|&end| jpeg[std::mem::replace(&mut start, end + 2)..end].into());
        Self { tiles: tiles.collect(), header: jpeg[..data].into(), size_at: find(START_OF_FRAME) + 5 }
    }
}
