//! GPT-2's kind of tokenizer, from the two files that OPT's checkpoints have in place of `tokenizer.json`.

use anyhow::{Context, Result, anyhow};
use serde_json::Value;
use tokenizers::models::bpe::BPE;
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::processors::template::TemplateProcessing;
use tokenizers::{AddedToken, Tokenizer};

use crate::json;

pub fn load(repo: &hub::Repo) -> Result<Option<Tokenizer>> {
    let (Some(vocab), Some(merges)) = (repo.optional_file("vocab.json")?, repo.optional_file("merges.txt")?)
    else {
        return Ok(None);
    };
    let invalid =
        |error| anyhow!("vocab.json and merges.txt are not a tokenizer ({error}); fetch them again");
    let model =
        BPE::from_file(&vocab.to_string_lossy(), &merges.to_string_lossy()).build().map_err(invalid)?;
    let (mut tokenizer, bytes) = (Tokenizer::new(model), ByteLevel::default().add_prefix_space(false));
    tokenizer.with_pre_tokenizer(Some(bytes)).with_decoder(Some(bytes));

    let config = json::read_optional(repo, "tokenizer_config.json")?;
    let named = |key: &str| config.get(key).and_then(|token| token.as_str().or(token["content"].as_str()));
    let special = ["bos_token", "eos_token", "pad_token"].into_iter().filter_map(named);
    tokenizer.add_special_tokens(special.map(|text| AddedToken::from(text, true))).map_err(invalid)?;
    if let Some(bos) = named("bos_token").filter(|_| config.get("add_bos_token") == Some(&Value::Bool(true)))
    {
        let id = tokenizer.token_to_id(bos).context("the tokenizer lacks its own bos_token")?;
        let mut template = TemplateProcessing::builder();
        template.try_single(vec![bos, "$A"]).map_err(|error| invalid(error.into()))?;
        tokenizer.with_post_processor(Some(template.special_tokens(vec![(bos, id)]).build()?));
    }
    Ok(Some(tokenizer))
}
