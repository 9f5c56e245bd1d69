//! The all-reduce and the all-gather between ranks: by NCCL between GPUs, and by a plain sum on one.

use anyhow::{Result, ensure};
use gpu::{Barrier, Buffer, Collective, Element, Gpu, Pointer};

use super::Cuda;
use super::kernels::arguments;
use super::rows::{Rows, padded};
use crate::backend::Rank;
use crate::backend::rank::{MEETING_LIMIT, Peers};

pub enum Link {
    /// The ranks share a GPU and its stream. When all have queued their work, one queues the sum behind it.
    OneGpu(Peers<[Pointer; 2]>),
    /// `gathered` has every rank's part, one after another. It only grows.
    Nccl { rank: Rank, gathered: Buffer },
}

/// The `first` GPU and the next ones, `count` in all, connected by NCCL.
pub fn connect(first: &Gpu, count: usize) -> Result<Vec<Gpu>> {
    let barrier = |peers| -> Barrier { Box::new(move |collectives| meet(&peers, collectives)) };
    first.connect(Peers::group(count).into_iter().map(barrier).collect(), MEETING_LIMIT)
}

/// A rank that launched more collectives than the others would be waiting for them while they allocate.
fn meet(peers: &Peers<usize>, collectives: usize) -> Result<()> {
    let mut fewest = collectives;
    peers.meet(&mut fewest, |all| all.fill(all.iter().copied().fold(usize::MAX, usize::min)))?;
    ensure!(
        collectives == fewest,
        "rank {} would launch {collectives} collectives, and another only {fewest}; report this",
        peers.rank.index
    );
    Ok(())
}

impl Link {
    pub fn rank(&self) -> Rank {
        match self {
            Self::OneGpu(peers) => peers.rank,
            Self::Nccl { rank, .. } => *rank,
        }
    }
}

impl Cuda {
    pub(super) fn reduce(&mut self, rows: &mut Rows) -> Result<()> {
        let (own, shape) = (rows.holding(Element::F32), [rows.len, rows.width]);
        let copy = |from, add, to| {
            // SAFETY: every rank's rows have this shape.
            unsafe { self.copy_columns(from, shape, rows.width, add, (to, rows.width)) }
        };
        match &self.link {
            _ if rows.len == 0 => {}
            Link::OneGpu(peers) => peers.meet(&mut [own; 2], |all| {
                all[1..].iter().for_each(|other| copy(other[0], true, all[0][0]));
                all[1..].iter().for_each(|other| copy(all[0][0], false, other[0]));
            })?,
            // SAFETY: the rows hold their padding too.
            Link::Nccl { .. } => unsafe {
                self.gpu.collective(Collective::AllReduce(own, padded(rows.len) * rows.width))
            },
        }
        Ok(())
    }

    pub(super) fn gather(&mut self, part: &Rows, out: &mut Rows) -> Result<()> {
        let (shape, width, count) = ([part.len, part.width], out.width, padded(part.len) * part.width);
        let (own, out) = (part.holding(Element::F32), out.make(part.len, width, Element::F32));
        let place = |cuda: &Self, rank: usize, from, out: Pointer| {
            let first = rank * part.width;
            let (columns, to) =
                (part.width.min(width.saturating_sub(first)), out.plus(first * size_of::<f32>()));
            if columns > 0 {
                // SAFETY: every rank's part and output have these shapes, and the columns fit.
                unsafe { cuda.copy_columns(from, shape, columns, false, (to, width)) }
            }
        };
        if let Link::Nccl { rank, gathered } = &mut self.link
            && count > 0
        {
            let (ranks, bytes) = (rank.count, count * size_of::<f32>());
            let all = gathered.reserve(ranks * bytes)?;
            // SAFETY: there is room for every rank's part.
            unsafe { self.gpu.collective(Collective::AllGather(own, all, count)) };
            (0..ranks).for_each(|rank| place(self, rank, all.plus(rank * bytes), out));
        } else if let Link::OneGpu(peers) = &self.link {
            peers.meet(&mut [own, out], |all| {
                for [_, out] in &*all {
                    all.iter().enumerate().for_each(|(rank, [part, _])| place(self, rank, *part, *out));
                }
            })?;
        }
        Ok(())
    }

    /// # Safety
    /// Both sides must hold the padded rows, each at its own width.
    unsafe fn copy_columns(
        &self,
        from: Pointer,
        [rows, width]: [usize; 2],
        columns: usize,
        add: bool,
        to: (Pointer, usize),
    ) {
        let arguments = arguments![from, width, columns, usize::from(add), to.0, to.1];
        // SAFETY: the caller meets this function's safety requirements.
        unsafe { self.on_rows(self.kernels.copy_columns, rows, columns, arguments) };
    }
}
