//! The all-reduce and the all-gather between ranks on the CPU.

use anyhow::Result;

use super::memory::Rows;
use crate::backend::Rank;
use crate::backend::rank::Peers;

pub struct Link {
    peers: Peers<Vec<f32>>,
    /// What this rank brings to a meeting, and takes away.
    values: Vec<f32>,
}

impl Link {
    pub fn group(count: usize) -> impl Iterator<Item = Self> {
        Peers::group(count).into_iter().map(|peers| Self { peers, values: Vec::new() })
    }

    pub fn rank(&self) -> Rank {
        self.peers.rank
    }

    pub fn all_reduce(&mut self, rows: &mut Rows) -> Result<()> {
        self.exchange(rows, |sum, part| sum.iter_mut().zip(part).for_each(|(sum, value)| *sum += value))?;
        rows.resize(rows.len).copy_from_slice(&self.values);
        Ok(())
    }

    pub fn all_gather(&mut self, part: &Rows, out: &mut Rows) -> Result<()> {
        let Rows { width, stride, .. } = *out;
        let out = out.resize(part.len);
        self.exchange(part, Vec::extend_from_slice)?;
        for (row, out) in out.chunks_exact_mut(stride).enumerate() {
            for (rank, out) in out[..width].chunks_mut(part.width).enumerate() {
                out.copy_from_slice(&self.values[(rank * part.len + row) * part.stride..][..out.len()]);
            }
        }
        Ok(())
    }

    /// Folds the other ranks' rows into the first's, in order, and leaves the result in every rank's `values`.
    fn exchange(&mut self, rows: &Rows, fold: impl Fn(&mut Vec<f32>, &[f32])) -> Result<()> {
        self.values.clear();
        self.values.extend_from_slice(&rows.values[..rows.len * rows.stride]);
        self.peers.meet(&mut self.values, |all| {
            let (first, others) = all.split_first_mut().expect("there is a rank");
            others.iter().for_each(|other| fold(first, other));
            others.iter_mut().for_each(|other| other.clone_from(first));
        })
    }
}
