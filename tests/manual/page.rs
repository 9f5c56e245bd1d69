//! A Markdown page of the manual.

use std::fs;
use std::path::{Path, PathBuf};

pub struct Page {
    pub path: PathBuf,
    text: String,
}

pub struct Block {
    pub script: String,
    /// It needs something that a test has not got.
    has_needs: bool,
}

pub fn root() -> &'static Path {
    env!("CARGO_MANIFEST_DIR").as_ref()
}

impl Page {
    pub fn all() -> Vec<Self> {
        let docs = fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
        docs.filter(|path| path.extension().is_some_and(|end| end == "md"))
            .chain([root().join("README.md")])
            .map(Self::read)
            .collect()
    }

    pub fn read(path: PathBuf) -> Self {
        Self { text: fs::read_to_string(&path).unwrap(), path }
    }

    pub fn blocks(&self) -> impl Iterator<Item = Block> {
        self.text.match_indices("```sh\n").map(|(at, fence)| Block {
            script: self.text[at + fence.len()..].split("```").next().unwrap().into(),
            has_needs: self.text[..at].trim_end().lines().last().unwrap().starts_with("<!-- needs:"),
        })
    }

    pub fn runnable(&self) -> impl Iterator<Item = String> {
        self.blocks().filter(|block| !block.has_needs).map(|block| block.script)
    }

    pub fn links(&self) -> impl Iterator<Item = &str> {
        self.text.split("](").skip(1).filter_map(|rest| rest.split(')').next())
    }

    /// As GitHub makes them of headings.
    pub fn anchors(&self) -> impl Iterator<Item = String> {
        self.text.lines().filter(|line| line.starts_with('#')).map(|line| {
            let heading = line.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
            heading.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
        })
    }
}
