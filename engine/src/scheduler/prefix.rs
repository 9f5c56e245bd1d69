//! The prefix cache: full blocks, keyed by a hash of all tokens up to their end, with LRU eviction.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, RandomState};

use crate::executor::BlockId;
use crate::sampling::Token;

/// The hash of a sequence's tokens up to the end of a block.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key(u64);

#[derive(Default)]
pub struct PrefixCache {
    /// Keyed at random, so that nobody can craft a prompt that collides with another.
    hasher: RandomState,
    blocks: HashMap<Key, BlockId>,
    /// Each cached block's key, and its latest place in `idle`.
    entries: HashMap<BlockId, (Key, u64)>,
    /// The cached blocks with no references, least recently used first.
    idle: BTreeMap<u64, BlockId>,
    idle_counter: u64,
}

impl PrefixCache {
    /// The key that a request's first block follows.
    pub fn root(&self, salt: Option<&str>) -> Key {
        Key(self.hasher.hash_one(salt))
    }

    /// The key of a block of `tokens` that follows the block of `previous`.
    pub fn key(&self, previous: Key, tokens: &[Token]) -> Key {
        Key(self.hasher.hash_one((previous, tokens)))
    }

    /// The cached blocks that `tokens` starts with.
    pub fn find(&self, root: Key, tokens: &[Token], block_size: usize) -> impl Iterator<Item = BlockId> {
        tokens.chunks_exact(block_size).scan(root, |key, tokens| {
            *key = self.key(*key, tokens);
            self.blocks.get(key).copied()
        })
    }

    /// Caches a block, unless another with the same key is cached already.
    pub fn insert(&mut self, key: Key, block: BlockId) {
        if let Entry::Vacant(vacancy) = self.blocks.entry(key) {
            vacancy.insert(block);
            self.entries.insert(block, (key, 0));
        }
    }

    /// Forgets a block that is not idle, if it was cached.
    pub fn remove(&mut self, block: BlockId) {
        if let Some((key, _)) = self.entries.remove(&block) {
            self.blocks.remove(&key);
        }
    }

    /// Forgets all blocks. None may be idle.
    pub fn clear(&mut self) {
        self.blocks.clear();
        self.entries.clear();
    }

    pub fn idle(&self) -> usize {
        self.idle.len()
    }

    /// Makes a block with no references evictable. Returns false if it is not cached.
    pub fn mark_idle(&mut self, block: BlockId) -> bool {
        let Some((_, place)) = self.entries.get_mut(&block) else { return false };
        self.idle_counter += 1;
        *place = self.idle_counter;
        self.idle.insert(*place, block);
        true
    }

    /// Undoes [`Self::mark_idle`].
    pub fn mark_in_use(&mut self, block: BlockId) {
        self.idle.remove(&self.entries[&block].1);
    }

    pub fn evict(&mut self) -> Option<BlockId> {
        let (_, block) = self.idle.pop_first()?;
        self.remove(block);
        Some(block)
    }
}
