//! Cuts a batch into the tiles that the attention kernels work on. The structs are those of the kernels.

use bytemuck::{Pod, Zeroable};

use super::kernels::{DECODE_KEYS, PREFILL_WARPS};
use super::rows::padded;
use crate::executor::{Batch, BlockId};

/// With fewer keys, a decode tile would spend most of its time on starting and being merged.
const MIN_SPLIT_KEYS: usize = 2 * DECODE_KEYS;
const PREFILL_QUERIES: usize = 16 * PREFILL_WARPS;

#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Place {
    position: i32,
    block: BlockId,
}

#[derive(Clone, Copy, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Tile {
    row: u32,
    position: u32,
    table: u32,
    first_query: u32,
    queries: u32,
    first_key: u32,
    end_key: u32,
}

#[derive(Clone, Copy, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Split {
    row: u32,
    first_tile: u32,
    tiles: u32,
}

/// For a decode, all lengths but that of `tables` depend only on the padded size of the batch, so that one
/// graph fits whatever the contexts are.
#[derive(Default)]
pub struct Plan {
    pub rows: usize,
    pub places: Vec<Place>,
    pub tables: Vec<BlockId>,
    pub prefill: Vec<Tile>,
    pub decode: Vec<Tile>,
    pub splits: Vec<Split>,
}

#[derive(Clone, Copy)]
pub struct Tiling {
    pub block_size: usize,
    /// Query heads to a KV head.
    pub group: usize,
    /// How many decode tiles keep the whole GPU busy. Contexts are cut into at most this many more.
    pub enough_tiles: usize,
}

impl Plan {
    pub fn make(&mut self, batch: &Batch, Tiling { block_size, group, enough_tiles }: Tiling) {
        let Self { rows, places, tables, prefill, decode, splits } = self;
        *rows = batch.tokens.len();
        places.clear();
        tables.clear();
        prefill.clear();
        decode.clear();
        splits.clear();

        let decoding = batch.chunks.iter().filter(|chunk| chunk.rows.len() == 1);
        let all_keys: usize = decoding.map(|chunk| chunk.position + 1).sum();
        let span = all_keys.div_ceil(enough_tiles).next_multiple_of(DECODE_KEYS).max(MIN_SPLIT_KEYS);
        for chunk in &batch.chunks {
            let blocks = batch.block_table(chunk);
            let end = chunk.positions().end;
            let place = |position| Place { position: position as i32, block: blocks[position / block_size] };
            places.extend(chunk.positions().map(place));
            let (row, queries, table) =
                (chunk.rows.start as u32, chunk.rows.len() * group, tables.len() as u32);
            tables.extend_from_slice(blocks);
            let tile = |first_query: usize, first_key: usize, end_key: usize| Tile {
                row,
                position: chunk.position as u32,
                table,
                first_query: first_query as u32,
                queries: queries as u32,
                first_key: first_key as u32,
                end_key: end_key.min(end) as u32,
            };
            if chunk.rows.len() == 1 {
                splits.push(Split { row, first_tile: decode.len() as u32, tiles: end.div_ceil(span) as u32 });
                decode.extend((0..end).step_by(span).map(|key| tile(0, key, key + span)));
            } else {
                // The last queries see the most keys, so they start first.
                let seen = |first: usize| chunk.position + (first + PREFILL_QUERIES).div_ceil(group);
                prefill.extend(
                    (0..queries).step_by(PREFILL_QUERIES).rev().map(|first| tile(first, 0, seen(first))),
                );
            }
        }
        places.resize(padded(*rows), Place { position: -1, block: 0 });
        if !splits.is_empty() {
            splits.resize(padded(splits.len()), Split::default());
            decode.resize(splits.len() + enough_tiles, Tile::default());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_context_is_split_so_that_short_ones_do_not_wait_for_it() {
        let (mut batch, mut plan, blocks) = (Batch::default(), Plan::default(), [0; 2048]);
        for length in [100, 32_000, 1] {
            batch.push(&[0], length - 1, &blocks, None);
        }
        plan.make(&batch, Tiling { block_size: 16, group: 4, enough_tiles: 100 });
        // 32,101 keys in 100 tiles are 322 each, which rounds up to 352.
        let tiles: Vec<_> = plan.splits.iter().map(|split| split.tiles).collect();
        assert_eq!((tiles, plan.decode.len()), (vec![1, 91, 1, 0], 104));
        let keys = plan.decode.iter().map(|tile| tile.end_key - tile.first_key);
        assert_eq!((keys.clone().max(), keys.sum()), (Some(352), 32_101));
    }
}
