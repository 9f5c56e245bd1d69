//! The commits of a range, and checkouts of them. The user's repository is only ever read.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use reports::nightly::Commit;

pub struct Repository {
    git_folder: PathBuf,
}

impl Repository {
    /// The repository that the working directory is in.
    pub fn current() -> Result<Self> {
        let found = git(["rev-parse", "--path-format=absolute", "--git-common-dir"]);
        Ok(Self {
            git_folder: found.context("this is no git repository; run the command inside one")?.into(),
        })
    }

    /// GOOD and each commit after it up to BAD. A merged branch counts as its merge alone, so that
    /// the commits form one line.
    pub fn commits(&self, range: &str) -> Result<Vec<String>> {
        let ends = range.split_once("..").filter(|(good, bad)| !good.is_empty() && !bad.starts_with('.'));
        let (good, bad) = ends.context("write --git as GOOD..BAD, such as v1.0..HEAD")?;
        let resolve = |name| resolve(name, "--git");
        let (first, last) = (resolve(good)?, resolve(if bad.is_empty() { "HEAD" } else { bad })?);
        let is_ancestor = first != last && git(["merge-base", "--is-ancestor", &first, &last]).is_ok();
        ensure!(is_ancestor, "{good} does not come before the end of the range; write --git as GOOD..BAD");
        let after =
            git(["rev-list", "--first-parent", "--ancestry-path", "--reverse", &format!("{first}..{last}")])?;
        let between = after.lines().filter(|commit| *commit != last).map(String::from);
        Ok([first].into_iter().chain(between).chain([last.clone()]).collect())
    }

    /// The subject and the author of each of `commits`.
    pub fn describe(&self, commits: &[String]) -> Result<Vec<Commit>> {
        let log = git(["log", "--no-walk=unsorted", "--no-show-signature", "--format=%H%x00%aN%x00%s"]
            .into_iter()
            .chain(commits.iter().map(String::as_str))
            .chain(["--"]))?;
        let commit = |line: &str| {
            let mut parts = line.splitn(3, '\0').map(String::from);
            Some(Commit {
                id: parts.next()?,
                author: parts.next()?,
                subject: parts.next().unwrap_or_default(),
            })
        };
        Ok(log.lines().filter_map(commit).collect())
    }

    /// The commit at which `HEAD` left `reference`, and `HEAD`'s own.
    pub fn merge_base_and_head(&self, reference: &str) -> Result<[String; 2]> {
        let (head, other) = (resolve("HEAD", "--against")?, resolve(reference, "--against")?);
        let base = git(["merge-base", &head, &other]).ok().with_context(|| {
            format!("HEAD and {reference:?} share no commit; in a shallow clone, run `git fetch --unshallow`")
        })?;
        ensure!(
            base != head,
            "HEAD has no commit that {reference:?} lacks; commit the change, or correct --against"
        );
        Ok([base, head])
    }

    /// Whether a tracked file differs from `HEAD`.
    pub fn has_uncommitted_changes(&self) -> bool {
        git(["--no-optional-locks", "status", "--porcelain", "--untracked-files=no"])
            .is_ok_and(|list| !list.is_empty())
    }

    /// Whether `HEAD` has a file or a folder at `path`, counted from the repository's root.
    pub fn has_path(&self, path: &str) -> bool {
        git(["cat-file", "-e", &format!("HEAD:{}", path.trim_start_matches("./"))]).is_ok()
    }

    /// The text that the file at `path` has in `commit`, if the commit has that file.
    pub fn file_at(&self, commit: &str, path: &Path) -> Option<String> {
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let object = format!("{commit}:./{}", path.file_name()?.to_str()?);
        git_in(folder, &["cat-file", "blob", "--end-of-options", &object]).ok()
    }

    /// Checks `commit` out in a clone that borrows the objects. Unlike a worktree, it leaves no trace in the repository.
    pub fn check_out(&self, commit: &str, folder: &Path) -> Result<()> {
        let clone = ["clone", "--quiet", "--shared", "--no-checkout"].map(OsStr::new);
        git(clone.into_iter().chain([self.git_folder.as_os_str(), folder.as_os_str()]))?;
        git_in(folder, &["checkout", "--quiet", "--detach", commit]).map(drop)
    }
}

/// The root of the checkout that holds `folder`.
pub fn checkout_root(folder: &Path) -> Option<PathBuf> {
    git_in(folder, &["rev-parse", "--show-toplevel"]).ok().map(PathBuf::from)
}

/// The commit of the checkout at `root`, and the edits to it as a patch.
pub fn commit_and_edits(root: &Path) -> Option<String> {
    let commit = git_in(root, &["rev-parse", "HEAD"]).ok()?;
    let edits = git_in(root, &["diff-index", "--patch", "HEAD"]).ok()?;
    Some(commit + &edits)
}

/// The commit that `name` stands for. The user gave it with `flag`.
fn resolve(name: &str, flag: &str) -> Result<String> {
    git(["rev-parse", "--verify", "--end-of-options", &format!("{name}^{{commit}}")])
        .with_context(|| format!("{name:?} is not a commit; fetch it, or correct {flag}"))
}

fn git_in(folder: &Path, arguments: &[&str]) -> Result<String> {
    git([OsStr::new("-C"), folder.as_os_str()].into_iter().chain(arguments.iter().map(OsStr::new)))
}

fn git(arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<String> {
    let mut git = Command::new("git");
    // Inside a git hook these variables name the user's own tree, whichever folder git is told to work in.
    git.args(arguments).env_remove("GIT_DIR").env_remove("GIT_WORK_TREE").env_remove("GIT_INDEX_FILE");
    let output = git.output().context("cannot start git; install it")?;
    ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr).lines().next().unwrap_or("git failed")
    );
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}
