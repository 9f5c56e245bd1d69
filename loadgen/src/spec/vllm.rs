//! vLLM's flags that have no counterpart here. A pasted command either works, or is told what to write.

use super::setting::{Syntax, fixed, settings};

settings! {
    pub struct VllmOnlySettings under "vLLM" {
        trust_remote_code: () = ignored(),
        disable_tqdm: () = ignored(),
        no_stream: () = ignored(),
        skip_chat_template: () = ignored().aliases(&["custom_skip_chat_template"]),
        percentile_metrics: () = ignored(),
        tokenizer_mode: () = ignored(),
        hf_name: () = ignored(),
        logprobs: () = refused(r#"write --extra-body '{"logprobs": 5}' instead"#),
        use_beam_search: () = refused(r#"write --extra-body '{"use_beam_search": true, "n": 4}' instead"#),
        no_oversample: () = refused("leave out --num-prompts instead, and a file is gone through once"),
        insecure: () = refused("certificates are always checked; give the server's with --ca-cert"),
        use_chat_template: () = refused("write --backend openai-chat instead, and the server applies its template").aliases(&["apply_chat_template"]),
    }
}

/// A flag that would change nothing here.
fn ignored() -> Syntax<()> {
    fixed(Ok(()))
}

/// A flag that would change the load, so that ignoring it would measure something else.
fn refused(advice: &'static str) -> Syntax<()> {
    fixed(Err(advice))
}
