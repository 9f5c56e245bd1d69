//! A source that has been opened and checked, from which conversations are drawn.

mod mix;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use anyhow::{Result, anyhow};

use self::mix::Mix;
use crate::draw::Collector;
use crate::files::DataFile;
use crate::sources::agents::AgentTrace;
use crate::sources::custom::Custom;
use crate::sources::replay::Log;
use crate::sources::{lengths, sharegpt, trace, vllm_sample};
use crate::{Draw, Drawn, FileHints, FileKind, Logged, Outline, ShareGptSample, Source};

/// A source that has been checked.
pub struct Dataset {
    name: String,
    description: String,
    needs_chat: bool,
    prefers_chat: bool,
    content: Content,
    content_hash: OnceLock<String>,
    draw: Drawer,
}

/// What a dataset's hash is taken of.
enum Content {
    Generated,
    File(DataFile),
    Log(DataFile, Arc<Log>),
    Mix(Arc<Mix>),
}

type Drawer = Box<dyn Fn(&mut Collector) -> Result<()> + Send + Sync>;

impl Dataset {
    /// Finds the source's file, downloading it if need be, and checks that it is of the right kind.
    pub fn open(source: Source, hints: FileHints) -> Result<Self> {
        let named = source.file().map(|(kind, path)| (kind, path.to_owned()));
        Self::open_as_named(source, hints).map_err(|error| {
            let Some((named, path)) = named else { return error };
            match FileKind::detect(&path, hints.encoding) {
                Some(kind) if kind != named => anyhow!("{error:#}. {}", kind.advice()),
                _ => error,
            }
        })
    }

    fn open_as_named(source: Source, hints: FileHints) -> Result<Self> {
        let FileHints { encoding, decimal_mark, time_unit } = hints;
        let file = |path: PathBuf| DataFile { path, encoding: encoding.unwrap_or_default(), decimal_mark };
        Ok(match source {
            Source::ShareGptLengths => Self::generated(
                "sharegpt-lengths",
                "with real ShareGPT lengths (built-in table)",
                lengths::draw,
            ),
            Source::Random(random) => Self::generated("random", "(random)", move |to| random.draw(to)),
            Source::RandomBatches(random, size) => {
                Self::generated("random", "in batches (random)", move |to| random.draw_batches(size, to))
            }
            Source::RandomMm(text, images) => {
                Self::generated("random-mm", "and images (random-mm)", move |to| images.draw(&text, to))
                    .needing_chat(true)
            }
            Source::PrefixRepetition(lengths) => {
                Self::generated("prefix_repetition", "with repeated prefixes", move |to| lengths.draw(to))
            }
            Source::ShareGpt(path, sample) => {
                Self::sharegpt(file(path.map_or_else(sharegpt::download, Ok)?), sample)?
            }
            Source::Custom(path) => {
                let file = file(path);
                Self::custom(Custom::survey(&file)?, file)
            }
            Source::Hub(on_hub) => {
                let (path, note) = on_hub.file()?;
                let file = file(path);
                let name = on_hub.name();
                let opened = match Self::sharegpt(file.clone(), ShareGptSample::FirstTurn) {
                    Ok(conversations) => conversations,
                    Err(_) => Self::custom(Custom::survey(&file)?.like_hub_dataset(), file),
                };
                let draw_rows = opened.draw;
                let draw: Drawer = Box::new(move |collector| {
                    draw_rows(collector)?;
                    if let Some(note) = &note {
                        collector.note(note.clone());
                    }
                    Ok(())
                });
                Self {
                    description: format!("prompts from {name}"),
                    name: format!("hf:{name}"),
                    draw,
                    ..opened
                }
            }
            Source::Trace(path, form) => {
                let file = file(path);
                let trace = trace::read(&file, &form, time_unit)?;
                Self::of_file(
                    "trace",
                    "generated text with the times and lengths of",
                    file,
                    Box::new(move |to| trace.draw(to)),
                )
            }
            Source::Replay(path, apis) => {
                let file = file(path);
                let log = Arc::new(Log::read(&file, &apis, time_unit)?);
                let content = Content::Log(file.clone(), log.clone());
                Self {
                    content,
                    ..Self::of_file(
                        "replay",
                        "the requests logged in",
                        file,
                        infallible(move |to| log.draw(to)),
                    )
                }
            }
            Source::AgentTrace(path) => {
                let file = file(path);
                let trace = AgentTrace::read(&file, time_unit)?;
                let needs_chat = trace.has_messages();
                Self::of_file(
                    "agent-trace",
                    "agents' sessions from",
                    file,
                    infallible(move |to| trace.draw(to)),
                )
                .needing_chat(needs_chat)
            }
            Source::Mix(parts) => {
                let mix = Arc::new(Mix::open(&parts)?);
                let prefers_chat = mix.0.iter().any(|(_, dataset)| dataset.prefers_chat);
                let (shares, needs_chat) =
                    (mix.shares(), mix.0.iter().any(|(_, dataset)| dataset.needs_chat));
                Self::new(
                    format!("mix:{shares}"),
                    format!("a mix of {shares}"),
                    Content::Mix(mix.clone()),
                    Box::new(move |to| mix.draw(to)),
                )
                .preferring_chat(prefers_chat)
                .needing_chat(needs_chat)
            }
        })
    }

    /// A short name that is the same on every machine, such as `random` or `sharegpt:FILE`.
    pub fn name(&self) -> String {
        self.name.clone()
    }

    /// Describes the dataset for a run's summary.
    pub fn description(&self) -> String {
        self.description.clone()
    }

    /// Whether the requests hold several messages, which only a chat endpoint takes.
    pub fn needs_chat(&self) -> bool {
        self.needs_chat
    }

    /// Whether its rows are written as chat messages. They belong in a chat template, even if each has only one.
    pub fn prefers_chat(&self) -> bool {
        self.prefers_chat
    }

    /// What its requests are like, if it is a request log.
    pub fn logged(&self) -> Option<&Logged> {
        if let Content::Log(_, log) = &self.content { Some(&log.about) } else { None }
    }

    /// 16 hex digits that identify the file's contents, or `None` for a generated dataset. The file's name,
    /// gzip, its encoding and its line endings make no difference. The file is read for this only once.
    pub fn content_hash(&self) -> Result<Option<String>> {
        let hash = match (&self.content, self.content_hash.get()) {
            (Content::Generated, _) => return Ok(None),
            (_, Some(known)) => known.clone(),
            (Content::File(file) | Content::Log(file, _), None) => file.content_hash()?,
            (Content::Mix(mix), None) => mix.content_hash()?,
        };
        Ok(Some(self.content_hash.get_or_init(|| hash).clone()))
    }

    /// Makes the conversations.
    pub fn draw(&self, draw: &Draw) -> Result<Drawn> {
        let Drawn { conversations, dropped, rows, notes } = self.outline(draw)?;
        let conversations = conversations.iter().map(|outline| outline.write(draw.filler)).collect();
        Ok(Drawn { conversations, dropped, rows, notes })
    }

    /// Chooses the same conversations, and leaves their generated text to be written when it is needed.
    pub fn outline(&self, draw: &Draw) -> Result<Drawn<Outline>> {
        let mut collector = Collector::new(draw);
        (self.draw)(&mut collector)?;
        collector.finish(&self.name)
    }

    fn new(name: String, description: String, content: Content, draw: Drawer) -> Self {
        Self {
            name,
            description,
            needs_chat: false,
            prefers_chat: false,
            content,
            content_hash: OnceLock::new(),
            draw,
        }
    }

    fn needing_chat(self, needs_chat: bool) -> Self {
        Self { needs_chat, ..self }
    }

    fn preferring_chat(self, prefers_chat: bool) -> Self {
        Self { prefers_chat, ..self }
    }

    fn generated(name: &str, how: &str, draw: impl Fn(&mut Collector) + Send + Sync + 'static) -> Self {
        Self::new(name.into(), format!("generated text {how}"), Content::Generated, infallible(draw))
    }

    /// `words` come before the file's name in the description.
    fn of_file(kind: &str, words: &str, file: DataFile, draw: Drawer) -> Self {
        let name = file.name();
        Self::new(
            format!("{kind}:{}", name.trim_end_matches(".gz")),
            format!("{words} {name}"),
            Content::File(file),
            draw,
        )
    }

    fn sharegpt(file: DataFile, sample: ShareGptSample) -> Result<Self> {
        sharegpt::check(&file, sample != ShareGptSample::LikeVllm)?;
        let (own, multi_turn) = (file.clone(), sample == ShareGptSample::MultiTurn);
        let (kind, words) = match sample {
            ShareGptSample::FirstTurn => ("sharegpt", "ShareGPT text from"),
            ShareGptSample::MultiTurn => ("sharegpt-multi-turn", "whole ShareGPT conversations from"),
            ShareGptSample::LikeVllm => ("sharegpt-like-vllm", "vLLM's sample of"),
        };
        let draw = move |to: &mut Collector| match sample {
            ShareGptSample::LikeVllm => vllm_sample::draw(&own, to),
            _ => sharegpt::draw(&own, multi_turn, to),
        };
        Ok(Self::of_file(kind, words, file, Box::new(draw)).needing_chat(multi_turn))
    }

    fn custom(custom: Custom, file: DataFile) -> Self {
        let (own, needs_chat) = (file.clone(), custom.needs_chat);
        let has_messages = custom.has_messages;
        Self::of_file("custom", "prompts from", file, Box::new(move |to| custom.draw(&own, to)))
            .needing_chat(needs_chat)
            .preferring_chat(has_messages)
    }
}

fn infallible(draw: impl Fn(&mut Collector) + Send + Sync + 'static) -> Drawer {
    Box::new(move |collector| {
        draw(collector);
        Ok(())
    })
}
