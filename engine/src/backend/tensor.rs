//! A matrix as a checkpoint stores it, and the cuts that give each rank and expert its share.

use std::borrow::Cow;
use std::ops::Range;

use half::{bf16, f16};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Precision {
    Bf16,
    F16,
    F32,
}

/// Row-major and little-endian.
#[derive(Clone)]
pub struct Tensor<'a> {
    pub rows: usize,
    pub columns: usize,
    pub precision: Precision,
    pub bytes: Cow<'a, [u8]>,
}

impl<'a> Tensor<'a> {
    pub fn from_bf16(values: &'a [bf16], columns: usize) -> Self {
        let bytes = Cow::Borrowed(bytemuck::cast_slice(values));
        Self { rows: values.len() / columns, columns, precision: Precision::Bf16, bytes }
    }

    fn element_bytes(&self) -> usize {
        if self.precision == Precision::F32 { 4 } else { 2 }
    }

    pub fn row(&self, row: usize) -> Vec<f32> {
        let length = self.columns * self.element_bytes();
        let bytes = &self.bytes[row * length..][..length];
        let halves = bytes.as_chunks().0.iter();
        match self.precision {
            Precision::Bf16 => {
                halves.map(|&half| f32::from_bits(u32::from(u16::from_le_bytes(half)) << 16)).collect()
            }
            Precision::F16 => halves.map(|&half| f16::from_le_bytes(half).to_f32()).collect(),
            Precision::F32 => bytes.as_chunks().0.iter().map(|&word| f32::from_le_bytes(word)).collect(),
        }
    }

    /// The given rows and columns, with zeros wherever they lie outside the tensor. Whole rows are not copied.
    pub fn window(&self, rows: Range<usize>, columns: Range<usize>) -> Self {
        let (size, length) = (self.element_bytes(), self.columns * self.element_bytes());
        let bytes = match self.bytes {
            Cow::Borrowed(all) if columns == (0..self.columns) && rows.end <= self.rows => {
                Cow::Borrowed(&all[rows.start * length..rows.end * length])
            }
            _ => {
                let mut copy = vec![0; rows.len() * columns.len() * size];
                let present = length.min(columns.start * size)..length.min(columns.end * size);
                let sources = self.bytes.chunks_exact(length).skip(rows.start);
                for (to, from) in copy.chunks_exact_mut(columns.len() * size).zip(sources) {
                    to[..present.len()].copy_from_slice(&from[present.clone()]);
                }
                Cow::Owned(copy)
            }
        };
        Self { rows: rows.len(), columns: columns.len(), precision: self.precision, bytes }
    }

    pub fn take_rows(&self, rows: Range<usize>) -> Self {
        self.window(rows, 0..self.columns)
    }

    pub fn take_columns(&self, columns: Range<usize>) -> Self {
        self.window(0..self.rows, columns)
    }

    pub fn transposed(&self) -> Self {
        let (size, mut bytes) = (self.element_bytes(), Vec::with_capacity(self.bytes.len()));
        for column in 0..self.columns {
            for row in self.bytes.chunks_exact(self.columns * size) {
                bytes.extend_from_slice(&row[column * size..][..size]);
            }
        }
        Self { rows: self.columns, columns: self.rows, precision: self.precision, bytes: bytes.into() }
    }
}
