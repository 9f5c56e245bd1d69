//! Decides whether two scenarios are the same work. Comparisons, histories, checks and merges all ask here.

use std::collections::BTreeMap;

use super::{Kind, Scenario};

/// How two scenarios differ, with each field named in words.
#[derive(Debug, Default)]
pub struct Mismatch {
    /// The fields that both know and that differ, such as "request rate (1 and 8)".
    pub conflicts: Vec<String>,
    /// The fields that only one of the two knows.
    pub half_known: Vec<&'static str>,
    /// The fields that neither knows.
    pub unknown: Vec<&'static str>,
}

/// Scenarios that are the same work, so that their runs are repeats.
pub struct ScenarioGroup<'a> {
    /// The last of the members that know the most fields.
    pub scenario: &'a Scenario,
    /// The members' indices, in ascending order.
    pub members: Vec<usize>,
}

/// A field's name in words, and its value if that is known.
type Field = (&'static str, Option<String>);

const DATASET: &str = "dataset";
const DATASET_HASH: &str = "dataset contents";

impl Scenario {
    /// Compares two scenarios field by field.
    pub fn mismatch(&self, other: &Self) -> Mismatch {
        let has_hashes = self.dataset_hash.is_some() && other.dataset_hash.is_some();
        // Two hashes decide in place of the file names. An imported result may name no file at all.
        let ignores_file =
            has_hashes || [self, other].iter().any(|one| one.dataset_kind() == one.dataset.as_deref());
        let fields = |one: &Self| one.main_fields().into_iter().chain(one.detail_fields());
        let mut found = Mismatch::default();
        for ((name, ours), (_, theirs)) in fields(self).zip(fields(other)) {
            match (ours, theirs) {
                // A generated dataset has no hash.
                (None, None) => found.unknown.extend((name != DATASET_HASH).then_some(name)),
                (Some(ours), Some(theirs)) if ours == theirs => {}
                (Some(_), Some(_))
                    if name == DATASET && ignores_file && self.dataset_kind() == other.dataset_kind() =>
                {
                    found.half_known.extend((!has_hashes).then_some(name));
                }
                (Some(ours), Some(theirs)) => found.conflicts.push(format!("{name} ({ours} and {theirs})")),
                _ => found.half_known.push(name),
            }
        }
        found
    }

    /// Whether runs of the two may be repeats: no field conflicts, and both know the same main fields.
    pub fn is_same_work(&self, other: &Self) -> bool {
        let Mismatch { conflicts, half_known, .. } = self.mismatch(other);
        conflicts.is_empty() && self.main_fields().iter().all(|(name, _)| !half_known.contains(name))
    }

    /// Groups the items that have equal keys and are the same work, in order of first appearance.
    ///
    /// A scenario that lacks a detail, as one stored before datasets had hashes does, joins the first
    /// that has it. So an old history continues with the file as it was next used, and not with later edits.
    pub fn group<'a, K: Ord>(items: &[(&'a Self, K)]) -> Vec<ScenarioGroup<'a>> {
        // Only scenarios in one bucket can be the same work, and a bucket holds few distinct ones.
        let mut buckets = BTreeMap::<_, Vec<ScenarioGroup>>::new();
        for (index, &(scenario, ref key)) in items.iter().enumerate() {
            let mut fields = scenario.main_fields();
            fields.retain(|(name, _)| *name != DATASET);
            let bucket = buckets.entry((key, scenario.dataset_kind(), fields)).or_default();
            match bucket.iter_mut().find(|equal| equal.scenario == scenario) {
                Some(equal) => equal.members.push(index),
                None => bucket.push(ScenarioGroup { scenario, members: vec![index] }),
            }
        }
        let mut by_root = BTreeMap::<usize, Vec<usize>>::new();
        for bucket in buckets.values() {
            let parent = |&child: &usize| {
                let own = bucket[child].scenario;
                (0..bucket.len()).find(|&index| {
                    let other = bucket[index].scenario;
                    other.covers(own) && (index < child || !own.covers(other))
                })
            };
            for (index, equal) in bucket.iter().enumerate() {
                let root = std::iter::successors(Some(index), parent).last().unwrap_or(index);
                by_root.entry(bucket[root].members[0]).or_default().extend(&equal.members);
            }
        }
        let group = |(root, mut members): (usize, Vec<usize>)| {
            members.sort_unstable();
            let root = items[root].0;
            let newest = members.iter().map(|&index| items[index].0).rfind(|member| member.covers(root));
            ScenarioGroup { scenario: newest.unwrap_or(root), members }
        };
        let mut groups: Vec<_> = by_root.into_iter().map(group).collect();
        groups.sort_by_key(|group| group.members[0]);
        groups
    }

    /// A title for each item. Where different work under one key would share a title, the details that
    /// differ are added to it.
    pub fn titles<K: Ord>(items: &[(&Self, K)]) -> Vec<String> {
        let mut by_title = BTreeMap::<_, Vec<ScenarioGroup>>::new();
        for group in Self::group(items) {
            by_title.entry((group.scenario.to_string(), &items[group.members[0]].1)).or_default().push(group);
        }
        let mut titles = vec![String::new(); items.len()];
        for ((shared, _), groups) in &by_title {
            for group in groups {
                let mut title = shared.clone();
                for field in group.scenario.detail_fields() {
                    if groups.iter().any(|other| !other.scenario.detail_fields().contains(&field)) {
                        title += &format!(", {} {}", field.0, field.1.as_deref().unwrap_or("unknown"));
                    }
                }
                group.members.iter().for_each(|&index| titles[index].clone_from(&title));
            }
        }
        titles
    }

    /// Whether this is the same work as `other`, and knows every detail that `other` knows.
    fn covers(&self, other: &Self) -> bool {
        let mut details = self.detail_fields().into_iter().zip(other.detail_fields());
        details.all(|(ours, theirs)| ours.1.is_some() || theirs.1.is_none()) && self.is_same_work(other)
    }

    /// `sharegpt` for `sharegpt:FILE`.
    fn dataset_kind(&self) -> Option<&str> {
        self.dataset.as_deref()?.split(':').next()
    }

    /// The fields that a title always gives, of those that matter to this kind of benchmark.
    fn main_fields(&self) -> Vec<Field> {
        let mut fields = vec![
            ("benchmark", Some(self.kind.to_string())),
            ("model", self.model.as_deref().map(model_name)),
            (DATASET, text(&self.dataset)),
            ("input length", text(&self.input_len)),
            ("output length", text(&self.output_len)),
            ("concurrency", text(&self.max_concurrency)),
            ("SLO", Some(self.slo.clone().unwrap_or_default())),
            ("traffic", Some(self.traffic.as_deref().unwrap_or("plain").into())),
            ("emulated GPU", Some(self.emulated_gpu.as_deref().unwrap_or("none").into())),
        ];
        let is_serving = self.kind == Kind::Serving;
        fields.extend(
            [("request rate", text(&self.request_rate)), ("burstiness", text(&self.burstiness))]
                .map(|(name, value)| (name, if is_serving { value } else { Some(String::new()) })),
        );
        fields
    }

    /// The fields that a title gives only to tell two scenarios apart. Older runs and imports may lack them.
    fn detail_fields(&self) -> [Field; 5] {
        [
            ("API", text(&self.api)),
            ("streaming", self.streaming.map(|streams| if streams { "on" } else { "off" }.into())),
            ("prompts", text(&self.num_prompts).or((self.kind == Kind::Capacity).then(String::new))),
            (
                "request fields",
                self.request_fields.as_ref().map(|fields| serde_json::json!(fields).to_string()),
            ),
            (DATASET_HASH, text(&self.dataset_hash)),
        ]
    }
}

/// Servers list one file of weights with or without its folder, so a path counts by its last part.
fn model_name(model: &str) -> String {
    let is_path = model.starts_with(['/', '.', '~']) || model.to_lowercase().ends_with(".gguf");
    let last = model.trim_end_matches('/').rsplit(['/', '\\']).next();
    last.filter(|_| is_path).unwrap_or(model).into()
}

fn text(field: &Option<impl ToString>) -> Option<String> {
    field.as_ref().map(ToString::to_string)
}
