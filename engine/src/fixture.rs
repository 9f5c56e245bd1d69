//! A tiny random Llama in a temporary folder, and its logits worked out with no cache, batch or kernel.

use std::collections::BTreeMap;
use std::fs;

use half::{bf16, f16};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Map, Value, json};
use tempfile::TempDir;
use tokenizers::pre_tokenizers::byte_level::ByteLevel;

use crate::backend::{Activation, Attention, Norm, reference};
use crate::executor::Token;

/// One token for each byte, and then [`EOS`].
pub const VOCABULARY: usize = 257;
pub const EOS: Token = 256;
const HIDDEN: usize = 48;
const INTERMEDIATE: usize = 70;
const LAYERS: usize = 2;
const HEADS: usize = 6;
const KV_HEADS: usize = 2;
const HEAD_DIM: usize = 12;
const THETA: f32 = 500.0;
const EPSILON: f64 = 0.01;

pub struct TinyLlama {
    folder: TempDir,
    /// Shapes and values by name.
    tensors: BTreeMap<String, (Vec<usize>, Vec<f64>)>,
}

impl TinyLlama {
    /// Tied embeddings, in one bf16 file.
    pub fn new() -> Self {
        Self::with(true, &[Dtype::BF16])
    }

    /// There is one shard for each of `dtypes`.
    pub fn with(tied: bool, dtypes: &[Dtype]) -> Self {
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        let mut random = |shape: Vec<usize>| {
            let range = if shape.len() == 1 { 32..96 } else { -24..24 };
            // Exact in every precision.
            let count = shape.iter().product();
            (shape, (0..count).map(|_| f64::from(rng.random_range(range.clone())) / 64.0).collect())
        };
        let tensors =
            shapes(tied).into_iter().map(|(name, shape)| (name + ".weight", random(shape))).collect();
        let model = Self { folder: TempDir::new().unwrap(), tensors };
        model.write_shards(dtypes);
        model.write_tokenizer();
        let config = json!({
            "model_type": "llama", "vocab_size": VOCABULARY, "hidden_size": HIDDEN,
            "intermediate_size": INTERMEDIATE, "num_hidden_layers": LAYERS, "num_attention_heads": HEADS,
            "num_key_value_heads": KV_HEADS, "head_dim": HEAD_DIM, "rope_theta": THETA, "rope_scaling": null,
            "rms_norm_eps": EPSILON, "tie_word_embeddings": tied, "max_position_embeddings": 4096,
            "eos_token_id": EOS,
        });
        model.write("config.json", config.to_string());
        model
    }

    pub fn path(&self) -> &str {
        self.folder.path().to_str().unwrap()
    }

    pub fn write(&self, file: &str, content: impl AsRef<[u8]>) {
        fs::write(self.folder.path().join(file), content).unwrap();
    }

    pub fn read(&self, file: &str) -> Vec<u8> {
        fs::read(self.folder.path().join(file)).unwrap()
    }

    pub fn configure(&self, key: &str, value: Value) {
        let mut config: Value = serde_json::from_slice(&self.read("config.json")).unwrap();
        config[key] = value;
        self.write("config.json", config.to_string());
    }

    fn write_shards(&self, dtypes: &[Dtype]) {
        let mut weight_map = Map::new();
        for (shard, &dtype) in dtypes.iter().enumerate() {
            let file =
                if dtypes.len() == 1 { "model.safetensors".into() } else { format!("{shard}.safetensors") };
            let encode = |&value: &f64| match dtype {
                Dtype::BF16 => bf16::from_f64(value).to_le_bytes().to_vec(),
                Dtype::F16 => f16::from_f64(value).to_le_bytes().to_vec(),
                Dtype::F32 => (value as f32).to_le_bytes().to_vec(),
                _ => value.to_le_bytes().to_vec(),
            };
            let own = self.tensors.iter().skip(shard).step_by(dtypes.len());
            let own: Vec<(_, _, Vec<u8>)> = own
                .map(|(name, (shape, values))| (name, shape, values.iter().flat_map(encode).collect()))
                .collect();
            weight_map.extend(own.iter().map(|&(name, ..)| (name.clone(), file.clone().into())));
            let views = own
                .iter()
                .map(|(name, shape, bytes)| (name, TensorView::new(dtype, shape.to_vec(), bytes).unwrap()));
            self.write(&file, safetensors::serialize(views, None).unwrap());
        }
        if dtypes.len() > 1 {
            self.write("model.safetensors.index.json", json!({"weight_map": weight_map}).to_string());
        }
    }

    fn write_tokenizer(&self) {
        let mut bytes = Vec::from_iter(ByteLevel::alphabet());
        bytes.sort_unstable();
        let vocab: Map<_, _> =
            bytes.iter().zip(0..).map(|(byte, id)| (byte.to_string(), id.into())).collect();
        let byte_level = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false});
        let tokenizer = json!({
            "model": {"type": "BPE", "vocab": vocab, "merges": []},
            "added_tokens": [{"id": EOS, "content": "<end>", "special": true, "single_word": false,
                              "lstrip": false, "rstrip": false, "normalized": false}],
            "pre_tokenizer": byte_level,
            "decoder": byte_level,
        });
        self.write("tokenizer.json", tokenizer.to_string());
        let template = "{% for m in messages %}{{ m.role }}:{{ m.content }}{{ eos_token }}{% endfor %}>";
        self.write(
            "tokenizer_config.json",
            json!({"chat_template": template, "eos_token": "<end>"}).to_string(),
        );
    }

    /// The logits of the token after `tokens`.
    pub fn logits(&self, tokens: &[Token]) -> Vec<f64> {
        let weight = |name: &str| self.tensors.get(&format!("{name}.weight")).map(|(_, values)| values);
        let embedding = weight("model.embed_tokens").unwrap();
        let frequencies = (0..HEAD_DIM / 2).map(|i| THETA.powf(-2.0 * i as f32 / HEAD_DIM as f32)).collect();
        let attention = Attention {
            layers: LAYERS,
            heads: HEADS,
            kv_heads: KV_HEADS,
            head_dim: HEAD_DIM,
            scale: (HEAD_DIM as f32).sqrt().recip(),
            frequencies,
        };
        let add = |x: &mut Vec<f64>, more: Vec<f64>| x.iter_mut().zip(more).for_each(|(x, more)| *x += more);

        let mut states: Vec<_> =
            tokens.iter().map(|&token| embedding[token as usize * HIDDEN..][..HIDDEN].to_vec()).collect();
        for layer in 0..LAYERS {
            let weight = |name: &str| weight(&format!("model.layers.{layer}.{name}")).unwrap();
            let project = |x: &Vec<f64>| {
                let x = reference::norm(Norm::Rms, x, weight("input_layernorm"), EPSILON);
                ["q", "k", "v"]
                    .map(|part| reference::linear(weight(&format!("self_attn.{part}_proj")), &x))
                    .concat()
            };
            let attended = reference::attend(&attention, &states.iter().map(project).collect::<Vec<_>>());
            for (x, attended) in states.iter_mut().zip(attended) {
                add(x, reference::linear(weight("self_attn.o_proj"), &attended));
                let normed = reference::norm(Norm::Rms, x, weight("post_attention_layernorm"), EPSILON);
                let inner = reference::activate(
                    Activation::GatedSilu,
                    &["mlp.gate_proj", "mlp.up_proj"]
                        .map(|name| reference::linear(weight(name), &normed))
                        .concat(),
                );
                add(x, reference::linear(weight("mlp.down_proj"), &inner));
            }
        }
        let last = reference::norm(Norm::Rms, states.last().unwrap(), weight("model.norm").unwrap(), EPSILON);
        reference::linear(weight("lm_head").unwrap_or(embedding), &last)
    }
}

fn shapes(tied: bool) -> Vec<(String, Vec<usize>)> {
    let layer = [
        ("input_layernorm", vec![HIDDEN]),
        ("self_attn.q_proj", vec![HEADS * HEAD_DIM, HIDDEN]),
        ("self_attn.k_proj", vec![KV_HEADS * HEAD_DIM, HIDDEN]),
        ("self_attn.v_proj", vec![KV_HEADS * HEAD_DIM, HIDDEN]),
        ("self_attn.o_proj", vec![HIDDEN, HEADS * HEAD_DIM]),
        ("post_attention_layernorm", vec![HIDDEN]),
        ("mlp.gate_proj", vec![INTERMEDIATE, HIDDEN]),
        ("mlp.up_proj", vec![INTERMEDIATE, HIDDEN]),
        ("mlp.down_proj", vec![HIDDEN, INTERMEDIATE]),
    ];
    let mut shapes =
        vec![("model.embed_tokens".into(), vec![VOCABULARY, HIDDEN]), ("model.norm".into(), vec![HIDDEN])];
    for index in 0..LAYERS {
        shapes.extend(layer.clone().map(|(name, shape)| (format!("model.layers.{index}.{name}"), shape)));
    }
    shapes.extend((!tied).then(|| ("lm_head".into(), vec![VOCABULARY, HIDDEN])));
    shapes
}
