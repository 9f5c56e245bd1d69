//! Keeps a server's prefix cache from answering a run with what it kept of an earlier one.

use std::sync::atomic::Ordering::Relaxed;

use jiff::Timestamp;
use sha2::{Digest, Sha256};

use crate::machine::random_seed;
use crate::plan::BodyBuilder;
use crate::server::LiveServer;
use crate::spec::BenchSpec;

/// Empties the cache or salts the requests of `builder`, and returns notes on what was done. `repeats_prompts` says
/// whether the run sends some prompts twice.
pub fn avoid(
    spec: &BenchSpec,
    server: &LiveServer,
    builder: &mut BodyBuilder,
    repeats_prompts: bool,
    is_generated: bool,
) -> Vec<String> {
    let (mut is_empty, mut notes) =
        (server.info.start_id.is_some() && !server.has_served.load(Relaxed), Vec::new());
    if spec.server.reset_prefix_cache && !is_empty {
        is_empty = if server.info.name.as_deref() == Some("llama.cpp") {
            builder.overrides.insert("cache_prompt".into(), false.into());
            true
        } else {
            server.reset_prefix_cache()
        };
        if !is_empty {
            notes.push(
                "the server would not reset its prefix cache (vLLM needs VLLM_SERVER_DEV_MODE=1).".into(),
            );
        }
    }
    if (is_empty && !repeats_prompts) || spec.server.no_salt {
        return notes;
    }
    salt_anew(spec, server, builder);
    let tokens = datasets::SALT_TOKENS;
    notes.extend(match builder.salt {
        Some(_) if is_generated => None,
        Some(_) => Some(format!("each prompt began with {tokens} added tokens, new for this run, to keep it out of a prefix cache.")),
        None if builder.overrides.contains_key("cache_salt") => Some("each request had a `cache_salt`, new for this run, to keep it out of the prefix cache.".into()),
        None => Some("the prompts were sent unchanged, so a prefix cache may have held them. Add --reset-prefix-cache, or start the server afresh.".into()),
    });
    notes
}

/// Gives `builder` a new salt. Prompts that must not change get vLLM's field for it, where the server has a cache.
pub fn salt_anew(spec: &BenchSpec, server: &LiveServer, builder: &mut BodyBuilder) {
    let salt =
        (!spec.server.no_salt).then(|| new_salt(spec.load.start_at.filter(|_| builder.salt.is_none())));
    let caches = |(name, value): (&String, &String)| {
        name.ends_with("enable_prefix_caching") && value.eq_ignore_ascii_case("true")
    };
    if !spec.dataset().is_ok_and(|source| source.is_verbatim()) {
        builder.salt = salt;
    } else if server.info.name.as_deref() == Some("vllm") && server.info.settings.iter().any(caches) {
        builder.overrides.extend(salt.map(|salt| ("cache_salt".into(), salt.to_string().into())));
    }
}

/// Shards that start together get one salt, so that a prefix which one client would share stays shared.
fn new_salt(start_at: Option<Timestamp>) -> u64 {
    let Some(start_at) = start_at else { return random_seed() };
    Sha256::digest(start_at.to_string())[..6].iter().fold(0, |salt, &byte| salt << 8 | u64::from(byte))
}
