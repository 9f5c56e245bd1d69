//! Whether figures come from real hardware, and the words that say so when they do not.

use serde::Serialize;

/// What stood in for a server's model. JSON gives it as a boolean.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(into = "bool")]
pub enum Simulated {
    /// Nothing did.
    #[default]
    No,
    /// Our engine's `sim` device.
    Engine,
    /// An emulated GPU, under a real vLLM.
    EmulatedGpu,
}

impl Simulated {
    /// The words that go beside its figures.
    pub fn words(self) -> Option<&'static str> {
        match self {
            Self::No => None,
            Self::Engine => Some("simulated"),
            Self::EmulatedGpu => Some("emulated GPU"),
        }
    }

    /// Those words in brackets and after a space, to end a title. It is empty for real figures.
    pub fn mark(self) -> String {
        self.words().map_or(String::new(), |words| format!(" [{words}]"))
    }

    /// The same in parentheses, to end a sentence.
    pub fn aside(self) -> String {
        self.words().map_or(String::new(), |words| format!(" ({words})"))
    }
}

impl From<Simulated> for bool {
    fn from(simulated: Simulated) -> Self {
        simulated != Simulated::No
    }
}
