//! `--shard`, and the shard that Slurm or Kubernetes has assigned to this process.

use runs::Shard;

/// Kubernetes tells a pod its index, but not how many there are.
const KUBERNETES_COUNT: &str = "SERVEMARK_SHARDS";

/// Reads `I/N`, or `auto`.
pub fn parse(text: &str) -> Result<Shard, String> {
    if text == "auto" { from_environment(|name| std::env::var(name).ok()) } else { text.parse() }
}

fn from_environment(variable: impl Fn(&str) -> Option<String>) -> Result<Shard, String> {
    let number = |name: &str| {
        let parse = |text: String| {
            text.trim().parse::<usize>().map_err(|_| format!("{name} is {text:?}, not a whole number"))
        };
        variable(name).map(parse).transpose()
    };
    if let Some(index) = number("JOB_COMPLETION_INDEX")? {
        let missing = || format!("set {KUBERNETES_COUNT} to the Job's `completions` in its manifest");
        return Shard::new(index, number(KUBERNETES_COUNT)?.ok_or_else(missing)?);
    }
    let element = number("SLURM_ARRAY_TASK_ID")?.zip(number("SLURM_ARRAY_TASK_COUNT")?);
    // An array's batch script is one process, however many tasks its job has asked for.
    let tasks_of_job = number("SLURM_NTASKS")?.filter(|_| element.is_none());
    let task = number("SLURM_PROCID")?.zip(number("SLURM_STEP_NUM_TASKS")?.or(tasks_of_job));
    match (task, element) {
        // An `srun` of several tasks inside a job array divides the work among those tasks.
        (Some((index, count @ 2..)), _) | (Some((index, count)), None) => Shard::new(index, count),
        (_, Some((id, count))) => {
            let first = number("SLURM_ARRAY_TASK_MIN")?.unwrap_or(0);
            if number("SLURM_ARRAY_TASK_MAX")?
                .is_some_and(|last| last.checked_sub(first) != count.checked_sub(1))
            {
                return Err("the job array has gaps; give sbatch a plain range, such as --array=0-3".into());
            }
            Shard::new(id.saturating_sub(first), count)
        }
        (None, None) => {
            Err("this is no Slurm task and no pod of an Indexed Job; write I/N, such as 0/4".into())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn under(variables: &str) -> String {
        let value =
            |name: &str| variables.split(' ').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
        from_environment(|name| value(name).map(String::from))
            .map_or_else(|error| error, |shard| shard.to_string())
    }

    #[test]
    fn the_shard_comes_from_a_step_an_array_or_an_indexed_job() {
        const ARRAY: &str =
            "SLURM_ARRAY_TASK_ID=2 SLURM_ARRAY_TASK_COUNT=4 SLURM_ARRAY_TASK_MIN=1 SLURM_ARRAY_TASK_MAX=4";
        assert_eq!(under("SLURM_PROCID=1 SLURM_NTASKS=8 SLURM_STEP_NUM_TASKS=2"), "1/2");
        assert_eq!(under("SLURM_PROCID=0 SLURM_NTASKS=1"), "0/1");
        assert_eq!(under(&format!("SLURM_PROCID=0 SLURM_NTASKS=8 {ARRAY}")), "1/4");
        assert_eq!(under(&format!("SLURM_PROCID=2 SLURM_STEP_NUM_TASKS=3 {ARRAY}")), "2/3");
        assert_eq!(under("JOB_COMPLETION_INDEX=3 SERVEMARK_SHARDS=4"), "3/4");
    }

    #[test]
    fn a_shard_that_is_unknown_is_never_guessed() {
        assert!(under("").contains("write I/N"));
        assert!(under("JOB_COMPLETION_INDEX=0").contains("set SERVEMARK_SHARDS"));
        assert!(under("JOB_COMPLETION_INDEX=4 SERVEMARK_SHARDS=4").contains("count from 0"));
        assert!(under("SLURM_PROCID=x").contains("SLURM_PROCID is \"x\""));
        assert!(
            under("SLURM_ARRAY_TASK_ID=2 SLURM_ARRAY_TASK_COUNT=3 SLURM_ARRAY_TASK_MAX=4").contains("gaps")
        );
    }
}
