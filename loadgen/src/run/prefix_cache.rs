//! Keeps a server's prefix cache from answering a run with what it kept of an earlier one.

use std::sync::atomic::Ordering::Relaxed;

use datasets::Outline;
use jiff::Timestamp;
use reqwest::Method;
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
    outlines: &[Outline],
) -> Vec<String> {
    let mut is_empty = server.info.start_id.is_some() && !server.has_served.load(Relaxed);
    let mut notes = Vec::new();
    if spec.server.reset_prefix_cache && !is_empty {
        is_empty = if server.info.name.as_deref() == Some("llama.cpp") {
            builder.overrides.insert("cache_prompt".into(), false.into());
            true
        } else {
            reset_text_cache(server)
        };
        if !is_empty {
            notes.push(
                "the server would not reset its prefix cache (vLLM needs VLLM_SERVER_DEV_MODE=1).".into(),
            );
        } else if !reset_media_caches(server) && outlines.iter().any(Outline::has_media) {
            notes.push(
                "the server would not reset its caches of images, so the prompts were salted too.".into(),
            );
            is_empty = false;
        }
    }
    if (is_empty && !repeats_prompts) || spec.server.no_salt {
        return notes;
    }
    salt_anew(spec, server, builder);
    let tokens = datasets::SALT_TOKENS;
    notes.extend(match builder.salt {
        Some(_) if outlines[0].is_generated() => None,
        Some(_) => Some(format!("each prompt began with {tokens} added tokens, new for this run, to keep it out of a prefix cache.")),
        None if builder.overrides.contains_key("cache_salt") => Some("each request had a `cache_salt`, new for this run, to keep it out of the prefix cache.".into()),
        None => Some("the prompts were sent unchanged, so a prefix cache may have held them. Add --reset-prefix-cache, or start the server afresh.".into()),
    });
    notes
}

/// Asks vLLM or SGLang to empty its prefix cache, and returns whether it did.
fn reset_text_cache(server: &LiveServer) -> bool {
    ["/reset_prefix_cache?reset_external=true", "/flush_cache"].iter().any(|route| resets(server, route))
}

/// vLLM also keeps the images that it has processed, and those that it has encoded.
fn reset_media_caches(server: &LiveServer) -> bool {
    let processed = resets(server, "/reset_mm_cache");
    let encoded = resets(server, "/reset_encoder_cache");
    processed && encoded
}

fn resets(server: &LiveServer, route: &str) -> bool {
    let answer = server.http.call(Method::POST, server.http.address.in_root(route));
    answer.is_ok_and(|(status, body)| {
        status.is_success() && !body.replace(' ', "").contains("\"success\":false")
    })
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
