//! Counts tokens: exactly with a model's tokenizer, roughly without one.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use hub::Hub;
use tokenizers::pre_tokenizers::byte_level::ByteLevel;

/// A model's tokenizer, or a stand-in that estimates.
pub struct Tokenizer(Option<Loaded>);

#[derive(Clone)]
struct Loaded {
    name: String,
    hub: Hub,
    tokenizer: tokenizers::Tokenizer,
}

impl Tokenizer {
    /// Loads a `tokenizer.json`, given as the file, its folder or a model's name on the hub.
    pub fn load(hub: &Hub, name: &str) -> Result<Self> {
        let path =
            if Path::new(name).is_file() { name.into() } else { hub.model(name)?.file("tokenizer.json")? };
        let unusable = |error| anyhow!("{} is not a Hugging Face tokenizer.json ({error})", path.display());
        let json =
            std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
        // `from_file` is generic, so it would compile the tokenizer's large deserialiser again in this crate.
        let mut tokenizer: tokenizers::Tokenizer = json.parse().map_err(unusable)?;
        // Some files turn on padding or truncation, and either would falsify a count.
        tokenizer.with_padding(None).with_truncation(None).map_err(unusable)?;
        Ok(Self(Some(Loaded { name: name.into(), hub: hub.clone(), tokenizer })))
    }

    /// The tokenizer that transformers 5 makes of the same model, if that is another. For its class `GPT2Tokenizer` it
    /// splits text in GPT-2's way, whatever `tokenizer.json` says.
    pub(crate) fn as_in_transformers(&self) -> Result<Option<Self>> {
        let Some(loaded) = self.0.as_ref().filter(|loaded| !Path::new(&loaded.name).is_file()) else {
            return Ok(None);
        };
        let Some(path) = loaded.hub.model(&loaded.name)?.optional_file("tokenizer_config.json")? else {
            return Ok(None);
        };
        let config: serde_json::Value = serde_json::from_slice(&std::fs::read(&path)?)
            .with_context(|| format!("{} is damaged; fetch it again", path.display()))?;
        Ok(matches!(config["tokenizer_class"].as_str(), Some("GPT2Tokenizer" | "GPT2TokenizerFast")).then(
            || {
                let mut loaded = loaded.clone();
                loaded.tokenizer.with_pre_tokenizer(Some(
                    ByteLevel::default().add_prefix_space(config["add_prefix_space"] == true),
                ));
                Self(Some(loaded))
            },
        ))
    }

    /// The stand-in for when no tokenizer is at hand.
    pub fn estimating() -> Self {
        Self(None)
    }

    /// The name that it was loaded by; `None` if it estimates.
    pub fn name(&self) -> Option<&str> {
        self.0.as_ref().map(|loaded| loaded.name.as_str())
    }

    /// The tokens in `text`, without special ones.
    pub fn count(&self, text: &str) -> u32 {
        self.encoded_len(text, false).unwrap_or_else(|| estimate(text))
    }

    /// How many special tokens it adds to a prompt, such as one to begin it.
    pub fn special_tokens(&self) -> u32 {
        self.encoded_len("a", true).map_or(0, |with| with.saturating_sub(self.count("a")))
    }

    /// The text of each of its first few thousand tokens.
    pub(crate) fn pieces(&self) -> Vec<String> {
        let Some(Loaded { tokenizer, .. }) = &self.0 else { return Vec::new() };
        (0..4096).filter_map(|id| Some(tokenizer.decode(&[id], true).ok()?.trim().to_owned())).collect()
    }

    fn encoded_len(&self, text: &str, special: bool) -> Option<u32> {
        let Loaded { tokenizer, .. } = self.0.as_ref()?;
        Some(tokenizer.encode_fast(text, special).ok()?.len() as u32)
    }
}

/// One token for each short word, and one for each other character that is not a space.
fn estimate(text: &str) -> u32 {
    const LETTERS_IN_A_TOKEN: usize = 8;
    let words =
        text.split(|c: char| !c.is_ascii_alphabetic()).map(|word| word.len().div_ceil(LETTERS_IN_A_TOKEN));
    let others = text.chars().filter(|&c| !c.is_ascii_alphabetic() && c != ' ').count();
    (words.sum::<usize>() + others) as u32
}

#[test]
fn transformers_splits_text_in_gpt2s_way_for_that_class_alone() {
    let folder = tempfile::tempdir().unwrap();
    let write = |file: &str, json: &str| std::fs::write(folder.path().join(file), json).unwrap();
    write(
        "tokenizer.json",
        r#"{"model": {"type": "BPE", "vocab": {"1": 0, "11": 1}, "merges": [["1", "1"]]},
            "pre_tokenizer": {"type": "Digits", "individual_digits": true}}"#,
    );
    let tokenizer = Tokenizer::load(&Hub::from_env(), folder.path().to_str().unwrap()).unwrap();
    let counts = ["GPT2Tokenizer", "PreTrainedTokenizerFast"].map(|class| {
        write("tokenizer_config.json", &format!(r#"{{"tokenizer_class": "{class}"}}"#));
        tokenizer.as_in_transformers().unwrap().map(|theirs| theirs.count("11"))
    });
    assert_eq!((tokenizer.count("11"), counts), (2, [Some(1), None]));
}
