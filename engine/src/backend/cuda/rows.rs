//! Activations and weights in device memory.

use anyhow::Result;
use gpu::{Buffer, Element, Gpu, Pointer};
use half::{bf16, f16};

use crate::backend::{Activation, Precision, Tensor};

/// How many rows an operation on `rows` really works on. With few sizes, few graphs serve every decode.
/// The rows that pad are never read back, and no row depends on another.
pub fn padded(rows: usize) -> usize {
    match rows {
        0 => 0,
        1..=8 => rows.next_power_of_two(),
        9..=128 => rows.next_multiple_of(8),
        _ => rows.next_multiple_of(16),
    }
}

/// Row after row, with no gaps. What goes into a product has 16 bits, and all else is f32.
pub struct Rows {
    /// Room for each type, so that one kernel can turn them from one into the other.
    floats: Buffer,
    halves: Buffer,
    pub len: usize,
    pub width: usize,
    pub element: Element,
}

impl Rows {
    pub fn new(gpu: &Gpu, capacity: usize, width: usize) -> Result<Self> {
        let room = |element: Element| Buffer::new(gpu, padded(capacity) * width * element.bytes());
        let (floats, halves) = (room(Element::F32)?, room(Element::Bf16)?);
        Ok(Self { floats, halves, len: 0, width, element: Element::F32 })
    }

    pub fn upload(gpu: &Gpu, values: &[f32], width: usize) -> Result<Self> {
        let len = values.len() / width;
        let rows = Self { len, ..Self::new(gpu, len, width)? };
        rows.floats.write(0, values)?;
        Ok(rows)
    }

    pub fn download(&self) -> Result<Vec<f32>> {
        let mut values = vec![0.0; self.len * self.width];
        if self.element == Element::F32 {
            return self.floats.read(&mut values).map(|()| values);
        }
        let mut halves = vec![0; values.len()];
        self.halves.read(&mut halves)?;
        let widen = |bits| {
            if self.element == Element::F16 {
                f16::from_bits(bits).to_f32()
            } else {
                bf16::from_bits(bits).to_f32()
            }
        };
        Ok(halves.into_iter().map(widen).collect())
    }

    /// The address of the rows in that element type, padding included.
    pub fn room(&self, element: Element) -> Pointer {
        let buffer = if element == Element::F32 { &self.floats } else { &self.halves };
        buffer.pointer(padded(self.len) * self.width * element.bytes())
    }

    /// For work that reads or updates them.
    pub fn holding(&self, element: Element) -> Pointer {
        assert_eq!(self.element, element);
        self.room(element)
    }

    /// For work that replaces them.
    pub fn make(&mut self, len: usize, width: usize, element: Element) -> Pointer {
        assert_eq!(self.width, width);
        (self.len, self.element) = (len, element);
        self.room(element)
    }
}

/// Row-major, as checkpoints have it.
pub struct Matrix {
    weights: Buffer,
    bias: Option<Buffer>,
    pub rows: usize,
    pub inputs: usize,
    pub activation: Activation,
}

impl Matrix {
    pub fn new(
        gpu: &Gpu,
        dtype: Element,
        parts: &[Tensor],
        bias: Option<&[f32]>,
        activation: Activation,
    ) -> Result<Self> {
        let (rows, inputs) = (parts.iter().map(|part| part.rows).sum::<usize>(), parts[0].columns);
        assert!(
            parts.iter().all(|part| part.columns == inputs) && bias.is_none_or(|bias| bias.len() == rows)
        );
        let weights = Buffer::new(gpu, rows * inputs * size_of::<u16>())?;
        let (mut offset, precision) =
            (0, if dtype == Element::F16 { Precision::F16 } else { Precision::Bf16 });
        let narrow = |value| {
            if dtype == Element::F16 {
                f16::from_f32(value).to_bits()
            } else {
                bf16::from_f32(value).to_bits()
            }
        };
        for part in parts {
            if part.precision == precision {
                weights.write(offset, &part.bytes)?;
            } else {
                let values = (0..part.rows).flat_map(|row| part.row(row));
                weights.write(offset, &values.map(narrow).collect::<Vec<_>>())?;
            }
            offset += part.rows * inputs * size_of::<u16>();
        }
        let bias = bias.map(|bias| Buffer::from_slice(gpu, bias)).transpose()?;
        Ok(Self { weights, bias, rows, inputs, activation })
    }

    pub fn outputs(&self) -> usize {
        if self.activation == Activation::GatedSilu { self.rows / 2 } else { self.rows }
    }

    pub fn weights(&self) -> Pointer {
        self.weights.pointer(self.rows * self.inputs * size_of::<u16>())
    }

    pub fn bias(&self) -> Option<Pointer> {
        self.bias.as_ref().map(|bias| bias.pointer(self.rows * size_of::<f32>()))
    }
}
