//! What vLLM's benchmarks, and the clients modelled on them, print. Lines may have any prefix.

use anyhow::{Context, Result, ensure};
use formats::{numbers, pattern};
use runs::metrics::{AVG_LATENCY, OUTPUT_THROUGHPUT, REQUEST_THROUGHPUT, TOTAL_THROUGHPUT};
use runs::{Kind, Server, Status};

use super::Draft;
use super::arguments::{self, Arguments};
use super::server_log::{Copies, ServerLog};
use super::titles::{Column, title};
use crate::accounts::Accounts;
use crate::server_config::python_repr;

/// vllm-bench draws its rules this wide, and vLLM narrower.
const VLLM_BENCH_WIDTH: usize = 60;

/// Where a line stands.
#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    Outside,
    /// In the last draft's summary.
    InResult,
    /// In a block that repeats a summary's titles for part of a run, such as its steady state.
    InAside,
}

#[derive(Default)]
struct Reader {
    drafts: Vec<Draft>,
    place: Place,
    /// What the client printed ahead of the next result.
    arguments: Arguments,
    log: ServerLog,
    copies: Copies,
}

pub fn has_summary(text: &str) -> bool {
    text.contains("Benchmark Result")
}

/// The results in `text`, and the server as it was last described.
pub fn read(text: &str, accounts: &mut Accounts) -> Result<(Vec<Draft>, Server)> {
    let mut reader = Reader::default();
    for (number, line) in (1..).zip(text.lines()) {
        reader.line(line).with_context(|| format!("line {number}"))?;
    }
    // The figures under the heading of an offline benchmark begin a result of their own.
    reader.drafts.retain(|draft| draft.run.scenario.kind == Kind::Serving || !draft.run.metrics.is_empty());
    accounts.expect(reader.drafts.len(), "results");
    let empty = reader.drafts.extract_if(.., |draft| draft.run.metrics.is_empty()).count();
    accounts.leave_out(empty, "headings with no figures under them");
    accounts.count_used(reader.drafts.len());
    Ok((reader.drafts, reader.log.server))
}

impl Reader {
    fn line(&mut self, line: &str) -> Result<()> {
        if self.log.read(line) || self.client_arguments(line) {
            return Ok(());
        }
        let rule = pattern!(r"={3,}(?: *([A-Za-z][\w -]*?) *={3,})?").captures(line);
        let heading = rule.as_ref().and_then(|rule| rule.get(1)).map(|heading| heading.as_str());
        if let Some(found) =
            pattern!(r"(?i)=* *(serving|latency|throughput) benchmark result *=*").captures(line)
        {
            self.heading(&found[1], found[0].trim().len())?;
        } else if let Some(heading) = heading {
            self.place =
                if heading.to_lowercase().contains("steady") { Place::InAside } else { Place::Outside };
        }
        if self.place != Place::InAside && !self.offline_result(line)? {
            self.load(line);
            self.figures(line)?;
        }
        if rule.is_some() && heading.is_none() {
            self.place = Place::Outside;
        }
        Ok(())
    }

    fn client_arguments(&mut self, line: &str) -> bool {
        let Some((_, listed)) = line.split_once("Namespace(").or(line.split_once("TrafficArgs(")) else {
            return false;
        };
        self.arguments = python_repr::settings(listed);
        self.arguments.extend(line.contains("TrafficArgs(").then(|| ("tool".into(), "sglang".into())));
        self.place = Place::Outside;
        true
    }

    fn heading(&mut self, kind: &str, width: usize) -> Result<()> {
        let kind = match kind.to_lowercase().as_str() {
            "latency" => Kind::Latency,
            "throughput" => Kind::Throughput,
            _ => Kind::Serving,
        };
        if width == VLLM_BENCH_WIDTH {
            // With no cap, it announces the number of prompts as one.
            self.arguments.remove("max_concurrency");
            self.arguments.entry("tool".into()).or_insert("vllm-bench".into());
        }
        self.begin(kind).map(drop)
    }

    /// Starts a result, which takes over the arguments that came before it.
    fn begin(&mut self, kind: Kind) -> Result<&mut Draft> {
        self.copies.count(&self.log.server, 1)?;
        let arguments = std::mem::take(&mut self.arguments);
        let by_flags = if arguments.contains_key("disable_ignore_eos") { "sglang" } else { "vllm" };
        let mut draft = Draft::new(arguments.get("tool").map_or(by_flags, String::as_str), kind);
        arguments::apply(&arguments, &mut draft.run);
        draft.run.server = self.log.server.clone();
        self.place = Place::InResult;
        self.drafts.push(draft);
        Ok(self.drafts.last_mut().expect("one was just added"))
    }

    fn last(&mut self, kind: Kind) -> Option<&mut Draft> {
        self.drafts.last_mut().filter(|draft| draft.run.scenario.kind == kind)
    }

    /// The lines of `vllm bench throughput` and `vllm bench latency`.
    fn offline_result(&mut self, line: &str) -> Result<bool> {
        let number = |found: &regex::Captures, group| {
            found.get(group).and_then(|text| numbers::parse_alone(text.as_str()))
        };
        let throughput = pattern!(
            r"(?i)\bThroughput:\s*(\S+)\s+requests/s,\s*(\S+)\s+(?:total )?tokens/s(?:,\s*(\S+)\s+output tokens/s)?"
        );
        if let Some(found) = throughput.captures(line) {
            let draft = self.begin(Kind::Throughput)?;
            for (group, name) in (1..).zip([REQUEST_THROUGHPUT, TOTAL_THROUGHPUT, OUTPUT_THROUGHPUT]) {
                draft.set(name, number(&found, group));
            }
        } else if let Some(found) =
            pattern!(r"(?i)\bAvg latency:\s*(\d[\d.,]*(?:e-?\d+)?)\s*(ms)?").captures(line)
        {
            let per_second = if found.get(2).is_some() { 1e3 } else { 1.0 };
            self.begin(Kind::Latency)?.set(AVG_LATENCY, number(&found, 1).map(|value| value / per_second));
        } else if let Some(found) =
            pattern!(r"(?i)(\d+)% percentile latency:\s*(\S+)\s+seconds").captures(line)
        {
            let Some(draft) = self.last(Kind::Latency) else { return Ok(false) };
            draft.set(format!("p{}_batch_ms", &found[1]), number(&found, 2).map(|seconds| seconds * 1e3));
        } else if let Some(found) = pattern!(r"Total num (prompt|output) tokens:\s*(\S+)").captures(line) {
            let Some(draft) = self.last(Kind::Throughput) else { return Ok(false) };
            draft.set(format!("total_{}_tokens", found[1].replace("prompt", "input")), number(&found, 2));
        } else {
            return Ok(false);
        }
        self.place = Place::Outside;
        Ok(true)
    }

    /// The lines that say what load it was and who sent it, ahead of a summary or in it.
    fn load(&mut self, line: &str) {
        let stated = pattern!(
            r"(?i)(traffic request rate|request rate configured|burstiness factor|max(?:imum)? request concurrency|batch size|\bbackend)(?: \(RPS\))?:\s+(not set|[\w.-]+)"
        );
        let in_result = self.place == Place::InResult;
        let is_peak = line.contains("Peak batch size");
        for found in stated.captures_iter(line).filter(|_| !is_peak) {
            let key = match found[1].to_lowercase().as_str() {
                "burstiness factor" => "burstiness",
                "backend" => "backend",
                title if title.contains("rate") => "request_rate",
                "batch size" if !in_result => continue,
                _ => "max_concurrency",
            };
            let Some(run) = self.drafts.last_mut().filter(|_| in_result).map(|draft| &mut draft.run) else {
                self.arguments.insert(key.into(), found[2].into());
                continue;
            };
            let amount = found[2].replace("not set", "inf").parse().ok();
            match key {
                "backend" => {
                    (run.tool.name, run.scenario.api) = ("sglang".into(), Some(arguments::api(&found[2])))
                }
                "request_rate" => run.scenario.request_rate = amount.or(run.scenario.request_rate),
                "max_concurrency" => run.scenario.max_concurrency = amount.or(run.scenario.max_concurrency),
                _ => {}
            }
        }
        self.our_own(line);
    }

    /// Our summary looks like vLLM's on purpose, but its figures and marks are ours.
    fn our_own(&mut self, line: &str) {
        if pattern!(r"Run: +.* \([0-9a-f]{8,16}\), .* UTC").is_match(line) {
            self.arguments = Arguments::from([("tool".into(), "servemark".into())]);
        }
        let Some(run) = self.drafts.last_mut().map(|draft| &mut draft.run) else { return };
        if line.contains("SIMULATED: ") {
            run.server.settings.insert("device".into(), "sim".into());
        } else if let Some(found) = formats::pattern!(r"EMULATED GPU: (\S+)\. ").captures(line) {
            run.server.settings.insert(runs::Server::EMULATED_GPU.into(), found[1].into());
            run.scenario.emulated_gpu = Some(found[1].into());
        } else if line.contains("PARTIAL: ") {
            run.status = Status::Partial;
        }
    }

    fn figures(&mut self, line: &str) -> Result<()> {
        let titled = pattern!(concat!(
            title!(),
            r"[*`]*(?:\s*[:|]|\s)[\s|*`]*(?P<value>\d(?:[\d.,']*\d)?(?:e[-+]?\d+)?)",
            r"(?: ?(?P<unit_after>ms|s|seconds)\b)?(?P<more>[\s|]+\d[\d.,]*(?:[\s|]|$))?"
        ));
        for found in titled.captures_iter(line) {
            let Some(Column { metric, factor }) = Column::of(&found) else { continue };
            let title = &found["title"];
            ensure!(
                found.name("more").is_none(),
                "{title:?} has several values; give each run a summary of its own"
            );
            let value = numbers::parse_alone(&found["value"])
                .with_context(|| format!("{title:?} has no number that we can read"))?;
            // A paste may lack the heading, so a figure that comes again starts the next result.
            let current = self.drafts.last_mut().filter(|_| self.place == Place::InResult);
            match current.filter(|draft| draft.run.metric(&metric).is_none()) {
                Some(draft) => draft.set(&metric, Some(value * factor)),
                None => self.begin(Kind::Serving)?.set(&metric, Some(value * factor)),
            }
        }
        Ok(())
    }
}
