//! How a suite's server starts any version. A commit is started as its own suite file says, since a commit can
//! change the server's flags there.

use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use reports::nightly::NightRef;
use runs::{Run, StoredRun};

use super::file;
use super::job::{Job, SuiteServer};
use crate::server::deployment::{Recipe, VERSION_PLACEHOLDER, Workspace};
use crate::server::{Deployment, Repository};
use crate::spec::Serving;

impl Job {
    /// The deployment of each of `commits`. Commands that name the version run in the working directory, as they do
    /// at night, and any others in a checkout of the commit.
    pub fn deployments_of_commits(&self, commits: &[String]) -> Result<Vec<Rc<dyn Deployment>>> {
        let name = &self.server_name;
        let todays = self.recipe_of_commit(&self.server).with_context(|| {
            format!("the server `{name}` cannot start two commits; give it a `build` and a `confirm_command`")
        })?;
        let recipe_at = |commit: &String| {
            let own = self.server_at(commit).and_then(|server| self.recipe_of_commit(&server));
            own.unwrap_or_else(|| todays.clone())
        };
        let recipes: Vec<_> = commits.iter().map(recipe_at).collect();

        let first = &recipes[0];
        if first.needs_checkout
            && first.build_command.is_none()
            && recipes.iter().all(|recipe| recipe == first)
        {
            let repository = Repository::current()?;
            ensure!(
                first.serving.texts().into_iter().flat_map(paths_in).any(|path| repository.has_path(path)),
                "the `command` of the server `{name}` names no file of this repository, so both commits would be one \
                 server; give it a `build`, or put {VERSION_PLACEHOLDER} in it"
            );
        }
        let workspace = Workspace::new()?;
        commits.iter().zip(recipes).map(|(commit, recipe)| workspace.version(commit, recipe)).collect()
    }

    /// The deployment of each of these named `versions`. A name may be a tag, and then has a suite file of its own.
    pub fn deployments_of_versions(&self, versions: &[String]) -> Result<Vec<Rc<dyn Deployment>>> {
        let todays = self.recipe_of_any_version(&self.server).with_context(|| {
            let name = &self.server_name;
            format!("the server `{name}` cannot start another version; put {{version}} in its `command` or its `build`")
        })?;
        let workspace = Workspace::new()?;
        let deployment = |version: &String| {
            let own = self.server_at(version).and_then(|server| self.recipe_of_any_version(&server));
            workspace.version(version, own.unwrap_or_else(|| todays.clone()))
        };
        versions.iter().map(deployment).collect()
    }

    /// The deployments of two `nights`, each with the commands that made its runs in `stored`.
    pub fn deployments_of_nights(
        &self,
        nights: [&NightRef; 2],
        stored: &[StoredRun],
    ) -> Result<[Rc<dyn Deployment>; 2]> {
        let workspace = Workspace::new()?;
        let [base, candidate] =
            nights.map(|night| workspace.version(&night.label, self.recipe_of_night(night, stored)?));
        Ok([base?, candidate?])
    }

    /// The deployment that measures the version `label` tonight.
    pub fn deployment_tonight(&self, label: &str) -> Result<Rc<dyn Deployment>> {
        match self.recipe(self.server.command.as_ref(), &self.server) {
            Some(recipe) => Workspace::new()?.version(label, recipe),
            None => Ok(crate::server::deployment::named_by(&self.spec.server)?),
        }
    }

    fn recipe_of_night(&self, night: &NightRef, stored: &[StoredRun]) -> Result<Recipe> {
        let is_of_night = |run: &&Run| {
            self.made(run)
                && run.purpose.is_for_history()
                && run.label == night.label
                && run.started_at >= night.date
        };
        let run = stored.iter().map(|stored| &stored.run).find(is_of_night);
        let commands = run.and_then(|run| run.suite.as_ref()?.server_commands.clone());

        let mut servers = Vec::from_iter(self.server_at(night.revision()));
        servers.push(self.server.clone());
        // A run of an earlier release does not say which commands made it.
        servers.retain(|server| commands.as_ref().is_none_or(|commands| *commands == server.commands_hash()));
        if servers.is_empty() {
            bail!(
                "the server's commands have changed since {} was measured, and no commit has the suite of that night; \
                 compare the two with `loadgen ab`",
                night.label
            );
        }
        let obstacle = if self.server.command.is_some() {
            "its `command` names no version, so only --bisect tries earlier commits, each in a checkout. To confirm an \
             alarm before that search, put {version} in the command, or add a `confirm_command`"
        } else {
            "its server cannot start another version; give it a `confirm_command` with {version}"
        };
        servers.iter().find_map(|server| self.recipe_of_any_version(server)).context(obstacle)
    }

    /// This job's server as the suite file of `commit` has it, if that commit has the file.
    fn server_at(&self, commit: &str) -> Option<SuiteServer> {
        let text = Repository::current().ok()?.file_at(commit, &self.file)?;
        file::server_in(&text, &self.server_name)
    }

    fn recipe_of_commit(&self, server: &SuiteServer) -> Option<Recipe> {
        let recipe = self.recipe(server.confirm_command.as_ref().or(server.command.as_ref()), server)?;
        Some(Recipe { is_commit: true, needs_checkout: !recipe.names_version(), ..recipe })
    }

    fn recipe_of_any_version(&self, server: &SuiteServer) -> Option<Recipe> {
        let recipe = self.recipe(server.confirm_command.as_ref(), server)?;
        (server.confirm_command.is_some() || recipe.names_version()).then_some(recipe)
    }

    /// The recipe with this `command`, or else with the server's image or hooks, if it has any.
    fn recipe(&self, command: Option<&String>, server: &SuiteServer) -> Option<Recipe> {
        let serving = match command {
            Some(command) => Serving::Command(self.pairs.server_command(command)),
            // These settings were checked when the file was read.
            None => server.deployment.serving(server.url.as_ref(), self.pairs.patience()).ok()??,
        };
        Some(Recipe { serving, build_command: server.build.clone(), is_commit: false, needs_checkout: false })
    }
}

/// The words of a shell command that could be relative paths. `python -m` names a folder before its first dot.
fn paths_in(command: &str) -> impl Iterator<Item = &str> {
    let words = command.split(|c: char| !c.is_alphanumeric() && !"._-/".contains(c));
    let paths = words.flat_map(|word| word.split('.').take(1).chain([word]));
    paths.filter(|path| path.contains(char::is_alphanumeric) && !path.starts_with(['/', '-']))
}
