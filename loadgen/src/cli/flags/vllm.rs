//! vLLM's flags that have no counterpart here. A pasted command either works, or is told what to write.

use clap::error::ErrorKind;
use clap::{Arg, ArgMatches, Args, Command, Error, FromArgMatches};

/// Those that would change nothing.
#[derive(Args, Clone)]
pub struct Ignored {
    #[arg(long, hide = true)]
    trust_remote_code: bool,
    #[arg(long, hide = true)]
    disable_tqdm: bool,
    #[arg(long, hide = true)]
    no_stream: bool,
    #[arg(long, alias = "custom-skip-chat-template", hide = true)]
    skip_chat_template: bool,
    #[arg(long, hide = true)]
    percentile_metrics: Option<String>,
    #[arg(long, hide = true)]
    tokenizer_mode: Option<String>,
}

/// Those that would change the load, so that ignoring them would measure something else.
#[derive(Clone)]
pub struct Refused;

const SWEEP: &str = "measure each rate by itself, with `loadgen sweep --request-rates 1,2,4`";

const INSTEAD: [(&str, &str); 9] = [
    ("ramp-up-strategy", SWEEP),
    ("ramp-up-start-rps", SWEEP),
    ("ramp-up-end-rps", SWEEP),
    ("profile", "post to the server's /start_profile before the run, and to /stop_profile after it"),
    ("logprobs", r#"write --extra-body '{"logprobs": 5}'"#),
    ("use-beam-search", r#"write --extra-body '{"use_beam_search": true, "n": 4}'"#),
    ("lora-modules", "measure one adapter at a time, named with --served-model-name"),
    ("no-oversample", "leave out --num-prompts, and a file is gone through once"),
    ("insecure", "set SSL_CERT_FILE to the server's certificate"),
];

impl Args for Refused {
    fn augment_args(command: Command) -> Command {
        command.args(INSTEAD.map(|(flag, _)| Arg::new(flag).long(flag).num_args(0..).hide(true)))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Refused {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        let Some((flag, advice)) = INSTEAD.iter().find(|(flag, _)| matches.contains_id(flag)) else {
            return Ok(Self);
        };
        Err(Error::raw(
            ErrorKind::UnknownArgument,
            format!("vLLM's --{flag} does not exist here; {advice}\n"),
        ))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        Self::from_arg_matches(matches).map(drop)
    }
}
