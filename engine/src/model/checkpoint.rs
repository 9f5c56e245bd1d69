//! A model's safetensors files, whether one or many.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use memmap2::Mmap;
use safetensors::tensor::{Metadata, TensorInfo};
use safetensors::{Dtype, SafeTensors};
use serde::Deserialize;

use super::Weights;
use crate::backend::{Precision, Tensor};

const SINGLE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";

pub struct Checkpoint {
    shards: Vec<Shard>,
}

struct Shard {
    file: Mmap,
    metadata: Metadata,
    /// Where the tensors start in `file`.
    start: usize,
}

impl Checkpoint {
    pub fn open(repo: &hub::Repo) -> Result<Self> {
        #[derive(Deserialize)]
        struct Index {
            weight_map: HashMap<String, String>,
        }
        let files: BTreeSet<String> = match repo.optional_file(INDEX)? {
            Some(index) => crate::json::read::<Index>(&index)?.weight_map.into_values().collect(),
            None => [SINGLE.into()].into(),
        };
        let shards = files.iter().map(|file| Shard::open(&repo.file(file)?));
        Ok(Self { shards: shards.collect::<Result<_>>()? })
    }

    fn find(&self, name: &str) -> Option<(&Shard, &TensorInfo)> {
        self.shards.iter().find_map(|shard| Some((shard, shard.metadata.info(name)?)))
    }
}

impl Weights for Checkpoint {
    fn tensor(&self, name: &str, shape: &[usize]) -> Result<Tensor<'_>> {
        // A model that was saved without its output head lacks the first part of each name.
        let bare = ["model.", "transformer."].iter().find_map(|prefix| name.strip_prefix(prefix));
        let found = self.find(name).or_else(|| self.find(bare?));
        let mismatch = "check that config.json and the weights are of one model";
        let (shard, info) = found.with_context(|| format!("the weights have no {name}; {mismatch}"))?;
        ensure!(info.shape == shape, "{name} has the shape {:?}, not {shape:?}; {mismatch}", info.shape);
        let precision = match info.dtype {
            Dtype::BF16 => Precision::Bf16,
            Dtype::F16 => Precision::F16,
            Dtype::F32 => Precision::F32,
            other => bail!("{name} is {other}; use a checkpoint in bf16, f16 or f32"),
        };
        let (&columns, rows) = shape.split_last().expect("a tensor has a dimension");
        let bytes = &shard.file[shard.start..][info.data_offsets.0..info.data_offsets.1];
        Ok(Tensor { rows: rows.iter().product(), columns, precision, bytes: bytes.into() })
    }
}

impl Shard {
    #[allow(unsafe_code)]
    fn open(path: &Path) -> Result<Self> {
        // SAFETY: this holds unless the file is rewritten while the model loads. The hub's cache never
        // changes a file, and the weights are copied out before serving starts.
        let file = File::open(path).and_then(|file| unsafe { Mmap::map(&file) });
        let file = file.with_context(|| format!("cannot read {}", path.display()))?;
        let (header, metadata) = SafeTensors::read_metadata(&file)
            .map_err(|error| anyhow!("{} is damaged ({error}); fetch it again", path.display()))?;
        Ok(Self { file, metadata, start: size_of::<u64>() + header })
    }
}
