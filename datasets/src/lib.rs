//! Reads or generates [`Conversation`]s, in which each turn has a prompt and a reply length.
//!
//! [`Dataset::open`] checks a source without a tokenizer or a server, so that a wrong path fails at
//! once. [`Dataset::draw`] then makes the conversations. One seed always gives the same ones.

mod accounts;
mod classes;
mod conversation;
mod dataset;
mod draw;
mod files;
mod filler;
#[doc(hidden)]
pub mod fuzz;
mod image;
mod kind;
mod outline;
mod source;
mod sources;
mod tokenizer;

pub use accounts::{LeftOut, RowCounts};
pub use classes::{MAX_CLASSES, class_name};
pub use conversation::{Conversation, Deferred, Links, Message, Turn};
pub use dataset::Dataset;
pub use draw::{Count, Draw, Drawn};
pub use files::DecimalMark;
pub use filler::{Filler, SALT_TOKENS};
pub use formats::Encoding;
pub use image::Image;
pub use kind::FileKind;
pub use outline::{Origin, Outline};
pub use source::{FileHints, MixPart, ShareGptSample, Source};
pub use sources::hf::HubDataset;
pub use sources::prefix_repetition::PrefixRepetition;
pub use sources::random::Random;
pub use sources::random_mm::RandomImages;
pub use sources::replay::{Api, Logged};
pub use sources::timestamps::TimeUnit;
pub use sources::trace::TraceForm;
pub use tokenizer::Tokenizer;
