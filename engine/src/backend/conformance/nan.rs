//! The cases in which a NaN must not get lost.

use anyhow::{Result, ensure};

use super::attention::attention;
use super::{Suite, Weights};
use crate::backend::{Activation, Backend, Blocks, Routing, Write};
use crate::executor::Batch;

impl<B: Backend + ?Sized> Suite<'_, B> {
    /// Of four chunks, the first has a bad query, the third a bad key and the last a bad value. The step after it
    /// uses the same blocks, and is clean.
    pub(super) fn attend_to_nan(&mut self, bad: f64) -> Result<()> {
        let shape = attention(3, 1, 64, true);
        let width = shape.qkv_width();
        let mut cache = self.backend.cache(&shape, Blocks { size: 16, device: 4, swap: 0 })?;
        let mut out = self.backend.rows(8, shape.query_width())?;
        let mut batch = Batch::default();
        for block in 0..4 {
            batch.push(&[0, 0], 0, &[block], None);
        }
        let planted = [5, 4 * width + shape.query_width(), 8 * width - 1];
        for (planted, expected) in [(&planted[..], &[0, 2, 3][..]), (&[], &[])] {
            let mut values = self.random(8 * width, 2.0);
            for &index in planted {
                values[index] = bad;
            }
            let mut qkv = self.upload(&values, width)?;
            self.backend.plan(&batch, &mut cache);
            self.backend.attend(&mut qkv, &mut cache, 0, &mut out);
            // Downloading waits for the device, as sampling would.
            self.backend.download(&out)?;
            let mut found = Vec::new();
            self.backend.find_nan_chunks(&batch, &mut cache, &mut found);
            ensure!(found == expected, "chunks {found:?} are reported, not {expected:?}");
        }
        Ok(())
    }

    pub(super) fn activate_nan(&mut self, activation: Activation) -> Result<()> {
        let parts = [self.weights(8, 8, 1.0).tensor(), self.weights(8, 8, 1.0).tensor()];
        let matrix = self.backend.matrix(&parts, Some(&[f32::NAN; 16]), activation)?;
        let x = self.upload(&[1.0; 8], 8)?;
        let mut out = self.backend.rows(1, if activation == Activation::GatedSilu { 8 } else { 16 })?;
        self.backend.matmul(&x, &matrix, Write::Replace, &mut out);
        self.expect_nan(&out)
    }

    /// One of a router's logits overflows downwards, so its expert would never be chosen.
    pub(super) fn route_overflow(&mut self, routing: Routing) -> Result<()> {
        let mut router = Weights { values: vec![0.0; routing.experts * 8], columns: 8 };
        router.values[0] = -1024.0;
        let expert = |_| [(); 3].map(|()| Weights { values: vec![0.0; 64], columns: 8 }.tensor());
        let experts: Vec<_> = (0..routing.experts).map(expert).collect();
        let experts = self.backend.experts(&[router.tensor()], &experts, routing)?;
        let x = self.upload(&[1e37; 8], 8)?;
        let mut out = self.backend.rows(1, 8)?;
        self.backend.mix_experts(&x, &experts, Write::Replace, &mut out);
        self.expect_nan(&out)
    }

    fn expect_nan(&mut self, rows: &B::Rows) -> Result<()> {
        let values = self.backend.download(rows)?;
        ensure!(values.iter().all(|value| value.is_nan()), "the NaN is lost in {values:?}");
        Ok(())
    }
}
