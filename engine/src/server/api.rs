//! The two APIs that the engine serves.

#[derive(Clone, Copy, PartialEq)]
pub enum Api {
    Completions,
    Chat,
}

impl Api {
    pub fn prompt_field(self) -> &'static str {
        match self {
            Self::Completions => "prompt",
            Self::Chat => "messages",
        }
    }
}
