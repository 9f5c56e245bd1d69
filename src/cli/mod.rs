//! How flags are spelt, the version, completions, and how an error ends the process.

use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use clap::{Arg, Command, Parser, value_parser};
use clap_complete::Shell;
use formats::tell;

const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), " (", env!("SERVEMARK_COMMIT"), ")");

/// Parses the command line and runs `command`. An error is one line on stderr, and exit code 2.
pub fn main<Cli: Parser>(command: impl FnOnce(Cli) -> anyhow::Result<ExitCode>) -> ExitCode {
    let matches = interface::<Cli>().get_matches_from(std::env::args_os().map(with_dashes));
    let result = match matches.subcommand_matches("completions").and_then(|asked| asked.get_one("shell")) {
        Some(&shell) => completions(shell, &mut interface::<Cli>()),
        None => command(Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())),
    };
    match result {
        Ok(code) => code,
        Err(error) if reader_left(&error) => ExitCode::SUCCESS,
        Err(error) => {
            tell!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}

/// A command's own flags, and those that all three have.
pub fn interface<Cli: Parser>() -> Command {
    let own = Cli::command().version(VERSION);
    let name = own.get_name();
    let examples = format!(
        "Examples:\n  {name} completions bash > ~/.local/share/bash-completion/completions/{name}\n  \
         {name} completions zsh > ~/.zfunc/_{name}\n  {name} completions fish > ~/.config/fish/completions/{name}.fish"
    );
    let shell = Arg::new("shell").value_name("SHELL").required(true).value_parser(value_parser!(Shell));
    own.subcommand(
        Command::new("completions")
            .about("Print the completions for a shell")
            .arg(shell)
            .after_help(examples),
    )
}

/// Checks a command line's flags and their values, and runs nothing.
pub fn check<Cli: Parser>(words: &[String]) -> Result<(), clap::Error> {
    match interface::<Cli>().try_get_matches_from(words.iter().map(|word| with_dashes(word.into()))) {
        Ok(matches) if matches.subcommand_name() != Some("completions") => {
            Cli::from_arg_matches(&matches).map(drop)
        }
        Err(error) if error.use_stderr() => Err(error),
        _ => Ok(()),
    }
}

fn completions(shell: Shell, interface: &mut Command) -> anyhow::Result<ExitCode> {
    // The generator panics if a write fails.
    let (name, mut script) = (interface.get_name().to_owned(), Vec::new());
    clap_complete::generate(shell, interface, name, &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}

/// Whether the output was piped to a reader, such as `head`, that has seen enough.
fn reader_left(error: &anyhow::Error) -> bool {
    error.chain().count() == 1
        && error.downcast_ref::<std::io::Error>().is_some_and(|e| e.kind() == ErrorKind::BrokenPipe)
}

/// Turns `--flag_name=a_b` into `--flag-name=a_b`, since vLLM's commands take both. It also spells out their short flags
/// of two letters, which clap cannot declare.
fn with_dashes(argument: OsString) -> OsString {
    for (short, long) in [("-tp", "--tensor-parallel-size"), ("-pp", "--pipeline-parallel-size")] {
        let rest = argument.to_str().and_then(|text| text.strip_prefix(short));
        if let Some(rest) = rest.filter(|rest| rest.is_empty() || rest.starts_with('=')) {
            return format!("{long}{rest}").into();
        }
    }
    let Some(text) = argument.to_str().filter(|text| text.starts_with("--")) else { return argument };
    let (name, value) = text.split_at(text.find(['=', ' ']).unwrap_or(text.len()));
    (name.replace('_', "-") + value).into()
}

#[cfg(test)]
mod tests {
    use super::with_dashes;

    #[test]
    fn underscores_change_in_a_flags_name_and_nowhere_else() {
        assert_eq!(with_dashes("--num_prompts".into()), "--num-prompts");
        assert_eq!(with_dashes("--dataset_path=a_b.json".into()), "--dataset-path=a_b.json");
        assert_eq!(
            with_dashes("--max_num_seqs 4 --model my_model".into()),
            "--max-num-seqs 4 --model my_model"
        );
        assert_eq!(with_dashes("my_label".into()), "my_label");
    }
}
