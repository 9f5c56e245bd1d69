//! How a suite's server starts any commit of the repository.

use anyhow::{Context, Result, ensure};

use super::job::Job;
use crate::server::Repository;
use crate::server::versions::{VERSION_PLACEHOLDER, VersionBuilder};

impl Job {
    /// Commands that name the version run in the working directory, as they do at night, and any others in a
    /// checkout of each of the `commits`.
    pub fn builder_of_commits(&self, commits: Vec<String>) -> Result<VersionBuilder> {
        let (server, name) = (&self.server, &self.server_name);
        let command = server.confirm_command.as_ref().or(server.command.as_ref());
        let command = command.with_context(|| {
            format!("the server `{name}` cannot start two commits; give it a `build` and a `confirm_command`")
        })?;
        let mut builder = self.builder(command, commits)?;
        if !server.build.iter().chain([command]).any(|line| line.contains(VERSION_PLACEHOLDER)) {
            let repository = Repository::current()?;
            ensure!(
                server.build.is_some() || paths_in(command).any(|path| repository.has_path(path)),
                "the `command` of the server `{name}` names no file of this repository, so both commits would be one \
                 server; give it a `build`, or put {VERSION_PLACEHOLDER} in it"
            );
            builder.repository = Some(repository);
        }
        Ok(builder)
    }
}

/// The words of a shell command that could be relative paths. `python -m` names a folder before its first dot.
fn paths_in(command: &str) -> impl Iterator<Item = &str> {
    let words = command.split(|c: char| !c.is_alphanumeric() && !"._-/".contains(c));
    let paths = words.flat_map(|word| word.split('.').take(1).chain([word]));
    paths.filter(|path| path.contains(char::is_alphanumeric) && !path.starts_with(['/', '-']))
}
