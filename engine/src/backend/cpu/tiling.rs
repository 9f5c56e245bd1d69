//! Cuts a GEMM's rows into tiles, and its work into tasks.

use std::ops::Range;

use super::share;

/// How much of the packed rows should stay in L2 while the weights stream past.
const ROW_BLOCK_BYTES: usize = 256 << 10;
/// With fewer tiles to a block than this, fetching the weights would take longer than using them.
const MIN_BLOCK_TILES: usize = 6;

#[derive(Default)]
pub struct Tiling {
    /// The rows of each tile. An expert's tiles are of even height, since a short one cannot keep the multipliers busy.
    pub tiles: Vec<Range<usize>>,
    pub blocks: Vec<Block>,
}

/// Tiles that use one expert's weights, and take turns with each panel.
pub struct Block {
    pub expert: usize,
    pub tiles: Range<usize>,
}

impl Tiling {
    /// The rows are sorted by expert, and `counts` says how many each has.
    pub fn make(&mut self, counts: &[usize], tile_rows: usize, row_bytes: usize) {
        self.tiles.clear();
        self.blocks.clear();
        let (block_tiles, mut first_row) =
            ((ROW_BLOCK_BYTES / (tile_rows * row_bytes)).max(MIN_BLOCK_TILES), 0);
        let after = |start: usize, range: Range<usize>| start + range.start..start + range.end;
        for (expert, &rows) in counts.iter().enumerate() {
            let (first_tile, tiles) = (self.tiles.len(), rows.div_ceil(tile_rows));
            let blocks = tiles.div_ceil(block_tiles);
            self.tiles.extend((0..tiles).map(|tile| after(first_row, share(rows, tiles, tile))));
            self.blocks.extend(
                (0..blocks)
                    .map(|block| Block { expert, tiles: after(first_tile, share(tiles, blocks, block)) }),
            );
            first_row += rows;
        }
    }
}
