//! A call tree that adds up time as a profile is read, in memory that does not grow with the number of samples.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, ensure};

use super::names;
use crate::text::{printable, shortened};

const MAX_NAMES: usize = 100_000;
const MAX_NAME_CHARS: usize = 300;
const MAX_NODES: usize = 1_000_000;
/// The stacks with the most time are kept whole, up to this much text. The others keep only their top frame.
const MAX_KEPT_BYTES: usize = 4 << 20;
/// Stands for the callers that a light stack has lost.
pub const OTHER_CALLERS: &str = "(other callers)";

/// A frame's name.
pub type Name = u32;
/// A place in the tree. `None` is the root.
pub type Node = Option<u32>;

#[derive(Default)]
pub struct CallTree {
    ids: HashMap<String, Name>,
    children: HashMap<(Node, Name), u32>,
    /// Each node's parent, its name, and the time that was spent in it and not in its children.
    nodes: Vec<(Node, Name, f64)>,
}

impl CallTree {
    pub fn name(&mut self, text: &str) -> Result<Name> {
        if let Some(&name) = self.ids.get(text) {
            return Ok(name);
        }
        let stable = names::stable(text);
        let stable = if stable.trim().is_empty() { "(unnamed)" } else { stable.trim() };
        let text = shortened(&printable(stable).replace(';', ":"), MAX_NAME_CHARS);
        let next = self.ids.len();
        ensure!(next < MAX_NAMES, "it has over {MAX_NAMES} different names; record fewer requests");
        Ok(*self.ids.entry(text).or_insert(next as Name))
    }

    pub fn child(&mut self, parent: Node, name: Name) -> Result<Node> {
        let next = self.nodes.len();
        let node = *self.children.entry((parent, name)).or_insert(next as u32);
        if node as usize == next {
            ensure!(next < MAX_NODES, "it has over {MAX_NODES} different stacks; record fewer requests");
            self.nodes.push((parent, name, 0.0));
        }
        Ok(Some(node))
    }

    pub fn add(&mut self, node: Node, time: f64) {
        if let Some(node) = node {
            self.nodes[node as usize].2 += time;
        }
    }

    /// Gives [`Self::stacks`], and forgets all but the names.
    pub fn take_stacks(&mut self) -> BTreeMap<String, f64> {
        let stacks = self.stacks();
        self.nodes.clear();
        self.children.clear();
        stacks
    }

    /// The time at the top of each stack. Every function keeps all of its own time.
    pub fn stacks(&self) -> BTreeMap<String, f64> {
        let mut names = vec![""; self.ids.len()];
        self.ids.iter().for_each(|(text, &name)| names[name as usize] = text);
        let mut heaviest_first: Vec<_> = self.nodes.iter().filter(|node| node.2 > 0.0).collect();
        heaviest_first.sort_by(|a, b| b.2.total_cmp(&a.2));
        let (mut stacks, mut kept_bytes) = (BTreeMap::new(), 0);
        for node in heaviest_first {
            let frames = if kept_bytes < MAX_KEPT_BYTES {
                let upwards = std::iter::successors(Some(node), |node| Some(&self.nodes[node.0? as usize]));
                upwards.map(|node| names[node.1 as usize]).collect()
            } else {
                vec![names[node.1 as usize], OTHER_CALLERS]
            };
            let stack = frames.into_iter().rev().collect::<Vec<_>>().join(";");
            kept_bytes += stack.len();
            *stacks.entry(stack).or_default() += node.2;
        }
        stacks
    }
}
