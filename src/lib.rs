//! What the three commands share: how flags are spelt, and how an error ends the process.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::process::ExitCode;

/// Parses the command line and runs `command`. An error is one line on stderr, and exit code 2.
pub fn main<Cli: clap::Parser>(command: impl FnOnce(Cli) -> anyhow::Result<ExitCode>) -> ExitCode {
    match command(Cli::parse_from(std::env::args_os().map(with_dashes))) {
        Ok(code) => code,
        Err(error) if reader_left(&error) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}

/// Whether the output was piped to a reader, such as `head`, that has seen enough.
fn reader_left(error: &anyhow::Error) -> bool {
    error.chain().count() == 1
        && error.downcast_ref::<std::io::Error>().is_some_and(|e| e.kind() == ErrorKind::BrokenPipe)
}

/// Turns `--flag_name=a_b` into `--flag-name=a_b`, since vLLM's commands take both.
fn with_dashes(argument: OsString) -> OsString {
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
