//! Chrome's trace format, which PyTorch's profiler and our engine write.
//!
//! The file is streamed, and each event is kept as sixteen bytes until its thread can be sorted into stacks.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::io::{self, BufReader, Read};

use anyhow::{Result, anyhow, ensure};
use formats::{pattern, tell};
use runs::Profile;
use serde::Deserialize;
use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::error::Category;

use super::ranks::{MAX_RANKS, Stacks, slowest};
use super::tree::{CallTree, Name, Node};
use super::{GPU_TRACE, HOST_TRACE};
use crate::accounts::Accounts;
use crate::text::printable;

const MAX_EVENTS: usize = 1 << 24;
const MAX_THREADS: usize = 100_000;
/// No event is this long, and a longer string would have to be held whole.
const MAX_EVENT_BYTES: u64 = 64 << 20;
/// The names that are remembered as they were written, so that most events need no cleaning.
const MAX_RAW_NAMES: usize = 50_000;
const MAX_RAW_NAME_BYTES: usize = 1000;
/// The kinds of event that hold no time, even where they have a `dur`.
const MARKS: [&str; 10] = ["M", "C", "i", "I", "s", "t", "f", "b", "n", "e"];
const UNTIMED: &str = "those with no known kind, start or end";
const ROWS: &str = "timed events";
const GPU_CATEGORIES: [&str; 5] = ["kernel", "gpu_memcpy", "gpu_memset", "memcpy", "memset"];
/// These lie over other events, and hold no time of their own.
const SKIPPED_CATEGORIES: [&str; 4] = ["trace", "gpu_user_annotation", "overhead", "cuda_sync"];
/// What PyTorch calls the events of the host.
const HOST_CATEGORIES: [&str; 8] = [
    "cpu_op",
    "python_function",
    "user_annotation",
    "cuda_runtime",
    "cuda_driver",
    "xpu_runtime",
    "operator",
    "runtime",
];

#[derive(Deserialize)]
struct Event {
    ph: Option<String>,
    cat: Option<String>,
    name: Option<String>,
    ts: Option<Microseconds>,
    dur: Option<Microseconds>,
    pid: Option<Id>,
    tid: Option<Id>,
}

/// A time, which some writers put in quotes.
struct Microseconds(f64);

/// A process or a thread, which a trace names by a number or a string.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Id(u64);

struct Span {
    start_us: f64,
    length_us: f32,
    name: Name,
}

#[derive(Default)]
struct Thread {
    spans: Vec<Span>,
    /// The places of the spans that have begun and not yet ended.
    open: Vec<usize>,
    /// Whether any of its events has one of [`HOST_CATEGORIES`].
    is_known_as_host: bool,
    /// The category of its first event.
    category: String,
}

/// The events of either the host or the GPU.
#[derive(Default)]
struct Device {
    tree: CallTree,
    raw_names: HashMap<String, Name>,
    threads: HashMap<(Option<Id>, Option<Id>), Thread>,
}

struct Trace<'a> {
    host: Device,
    gpu: Device,
    events: usize,
    /// Counts the events that should have a time. One that begins and one that ends count as one together.
    accounts: Accounts,
    /// How many more bytes may be read before the next event must have ended.
    allowance: &'a std::cell::Cell<u64>,
}

/// The error of a trace that may be readable once it is repaired.
#[derive(Debug)]
pub struct BrokenJson(String);

impl fmt::Display for BrokenJson {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Reads no more than its allowance.
struct Rationed<'a, R>(R, &'a std::cell::Cell<u64>);

/// A profile of the GPU and one of the host, where the trace has such events. Their times are in milliseconds.
pub fn read(text: impl Read, file: &str) -> Result<Vec<Profile>> {
    let allowance = MAX_EVENT_BYTES.into();
    let mut trace = Trace {
        host: Device::default(),
        gpu: Device::default(),
        events: 0,
        accounts: Accounts::default(),
        allowance: &allowance,
    };
    let mut json = serde_json::Deserializer::from_reader(BufReader::new(Rationed(text, &allowance)));
    (&mut trace).deserialize(&mut json).and_then(|()| json.end()).map_err(|error| {
        match error.classify() {
            Category::Eof => anyhow!(BrokenJson(
                "the trace is cut short; wait for the profiler to finish writing it".into()
            )),
            Category::Syntax => {
                anyhow!(BrokenJson(format!("it is not valid JSON ({error}); correct or remove that event")))
            }
            Category::Io | Category::Data => anyhow!("{error}"),
        }
    })?;
    ensure!(
        trace.events > 0,
        "it has no timed events; give a Chrome trace, such as vLLM's *.pt.trace.json.gz"
    );
    trace.leave_out_strays();
    for thread in trace.host.threads.values().chain(trace.gpu.threads.values()) {
        trace.accounts.leave_out(thread.open.len(), UNTIMED);
        trace.accounts.count_used(thread.spans.len() - thread.open.len());
    }
    for warning in trace.accounts.warnings(file) {
        tell!("warning: {warning}");
    }
    let mut profiles = Vec::new();
    if !trace.gpu.threads.is_empty() {
        profiles.push(Profile { source: GPU_TRACE.into(), stacks: trace.gpu.fold_streams()? });
    }
    if !trace.host.threads.is_empty() {
        profiles.push(Profile { source: HOST_TRACE.into(), stacks: trace.host.fold_calls()?.stacks() });
    }
    Ok(profiles)
}

impl Trace<'_> {
    fn add(&mut self, Event { ph, cat, name, ts, dur, pid, tid }: Event) -> Result<()> {
        self.allowance.set(MAX_EVENT_BYTES);
        let ph = ph.as_deref().unwrap_or_default().trim();
        let cat = cat.as_deref().unwrap_or_default().trim();
        let is_in = |list: &[&str]| list.iter().any(|category| cat.eq_ignore_ascii_case(category));
        // Marks, counters and arrows hold no time.
        let is_timed = matches!(ph, "X" | "B" | "E") || (dur.is_some() && !MARKS.contains(&ph));
        if !is_timed || is_in(&SKIPPED_CATEGORIES) {
            return Ok(());
        }
        let (start_us, length_us) = match (ph, ts, dur) {
            ("X", Some(start), Some(length)) if length.0 >= 0.0 => (start.0, length.0),
            ("B" | "E", Some(start), _) => (start.0, 0.0),
            _ => {
                self.accounts.expect(1, ROWS);
                self.accounts.leave_out(1, UNTIMED);
                return Ok(());
            }
        };
        let device = if is_in(&GPU_CATEGORIES) { &mut self.gpu } else { &mut self.host };
        ensure!(device.threads.len() < MAX_THREADS, "it has over {MAX_THREADS} threads");
        let name = device.name(name.unwrap_or_default(), cat == "user_annotation")?;
        let new_thread = || Thread { category: cat.chars().take(40).collect(), ..Thread::default() };
        let thread = device.threads.entry((pid, tid)).or_insert_with(new_thread);
        thread.is_known_as_host |= is_in(&HOST_CATEGORIES);
        if ph == "E" {
            if let Some(span) = thread.open.pop().map(|place| &mut thread.spans[place]) {
                span.length_us = length(start_us - span.start_us);
            } else {
                self.accounts.expect(1, ROWS);
                self.accounts.leave_out(1, UNTIMED);
            }
            return Ok(());
        }
        self.accounts.expect(1, ROWS);
        self.events += 1;
        ensure!(self.events <= MAX_EVENTS, "it has over {MAX_EVENTS} events; record fewer requests");
        if ph == "B" {
            thread.open.push(thread.spans.len());
        }
        thread.spans.push(Span { start_us, length_us: length(length_us), name });
        Ok(())
    }

    /// Leaves out the threads whose events are of no known category, where those could be the GPU's. A trace that knows
    /// none of PyTorch's categories is all the host's.
    fn leave_out_strays(&mut self) {
        let is_of_pytorch = self.host.threads.values().any(|thread| thread.is_known_as_host);
        let gpus: HashSet<_> = self.gpu.threads.keys().map(|(gpu, _)| *gpu).collect();
        let is_stray = |(process, _): &(Option<Id>, Option<Id>), thread: &mut Thread| {
            !thread.is_known_as_host && (is_of_pytorch || gpus.contains(process))
        };
        for (_, thread) in self.host.threads.extract_if(is_stray) {
            let reason = format!(
                "those of the category {:?}, which is not known as the GPU's or the host's",
                printable(&thread.category)
            );
            self.accounts.leave_out(thread.spans.len(), &reason);
        }
    }
}

fn length(microseconds: f64) -> f32 {
    microseconds.clamp(0.0, 1e15) as f32
}

impl Device {
    /// Leaves out of a name what only a trace adds to it: a Python file's folder and line, and the batch's sizes in an
    /// annotation.
    fn name(&mut self, raw: String, is_annotation: bool) -> Result<Name> {
        if let Some(&name) = self.raw_names.get(&raw) {
            return Ok(name);
        }
        let text = pattern!(r"^(?:.*/(?:site-packages|dist-packages|python3\.\d+)/)?(.*)\(\d+\): (.*)$")
            .replace(&raw, "$2 ($1)");
        let text =
            if is_annotation { pattern!(r"\d+").replace_all(&text, "N") } else { text.as_ref().into() };
        let name = self.tree.name(&text)?;
        if self.raw_names.len() < MAX_RAW_NAMES && raw.len() <= MAX_RAW_NAME_BYTES {
            self.raw_names.insert(raw, name);
        }
        Ok(name)
    }

    /// Kernels never call each other. With dependent launch, a kernel starts while the one before it in its stream still
    /// runs, and waits for it. So each is charged only from the end of those before it. Of several GPUs, the slowest counts.
    fn fold_streams(mut self) -> Result<Stacks> {
        // A trace gives each GPU a process id of its own.
        let mut gpus = BTreeMap::<_, Vec<Thread>>::new();
        for ((gpu, _), stream) in self.threads {
            gpus.entry(gpu).or_default().push(stream);
        }
        ensure!(gpus.len() <= MAX_RANKS, "it has over {MAX_RANKS} GPUs");
        let mut ranks = Vec::new();
        for streams in gpus.into_values() {
            for Thread { mut spans, .. } in streams {
                spans.sort_unstable_by(|a, b| {
                    a.start_us.total_cmp(&b.start_us).then(a.length_us.total_cmp(&b.length_us))
                });
                let mut latest_end = f64::MIN;
                for Span { start_us, length_us, name } in spans {
                    let overlap_us = (latest_end - start_us).max(0.0);
                    let charged_us = (f64::from(length_us) - overlap_us).max(0.0);
                    let node = self.tree.child(None, name)?;
                    self.tree.add(node, charged_us / 1e3);
                    latest_end = latest_end.max(start_us + f64::from(length_us));
                }
            }
            ranks.push(self.tree.take_stacks());
        }
        Ok(slowest(&ranks))
    }

    /// Nests each thread's spans by their times, and gives each stack the time that its children leave.
    fn fold_calls(mut self) -> Result<CallTree> {
        for Thread { mut spans, .. } in self.threads.into_values() {
            spans.sort_unstable_by(|a, b| {
                a.start_us.total_cmp(&b.start_us).then(b.length_us.total_cmp(&a.length_us))
            });
            let mut open: Vec<(f64, Node)> = Vec::new();
            for Span { start_us, length_us, name } in spans {
                let end = start_us + f64::from(length_us);
                // Times are rounded, so a span belongs to the one that holds its middle.
                while open.pop_if(|(parent_end, _)| *parent_end <= start_us.midpoint(end)).is_some() {}
                let (parent, ms) = (open.last().and_then(|(_, node)| *node), f64::from(length_us) / 1e3);
                let node = self.tree.child(parent, name)?;
                self.tree.add(node, ms);
                self.tree.add(parent, -ms);
                open.push((end, node));
            }
        }
        Ok(self.tree)
    }
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        let left = self.1.get().checked_sub(count as u64);
        self.1.set(left.ok_or_else(|| io::Error::other("it has 64 MiB with no event; give a Chrome trace"))?);
        Ok(count)
    }
}

impl<'de> DeserializeSeed<'de> for &mut Trace<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_any(self)
    }
}

/// A trace is a list of events, or an object that has them under `traceEvents`.
impl<'de> Visitor<'de> for &mut Trace<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of trace events")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut events: A) -> Result<(), A::Error> {
        while let Some(event) = events.next_element()? {
            self.add(event).map_err(de::Error::custom)?;
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        while let Some(key) = fields.next_key::<String>()? {
            if key == "traceEvents" {
                fields.next_value_seed(&mut *self)?;
            } else {
                fields.next_value::<IgnoredAny>()?;
            }
        }
        Ok(())
    }
}

impl<'de> Deserialize<'de> for Microseconds {
    fn deserialize<D: de::Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        let value = serde_json::Value::deserialize(json)?;
        let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
        match number {
            Some(number) if number.is_finite() => Ok(Self(number)),
            _ => Err(de::Error::custom(
                "an event's `ts` or `dur` is not a number; correct or remove that event",
            )),
        }
    }
}

impl<'de> Deserialize<'de> for Id {
    fn deserialize<D: de::Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
        let value = serde_json::Value::deserialize(json)?;
        Ok(Self(BuildHasherDefault::<DefaultHasher>::default().hash_one(value)))
    }
}
