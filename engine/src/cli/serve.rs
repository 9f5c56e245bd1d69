//! `engine serve`: loads the model, starts the HTTP server, and runs the engine loop.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use formats::tell;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use serde_json::json;

use super::device::{self, Loaded, object};
use super::flags::{DEFAULT_MODEL, Serve};
use super::hardware::Device;
use super::scheduling::Sizes;
use crate::driver::Driver;
use crate::executor::Executor;
use crate::metrics::Metrics;
use crate::output::Timing;
use crate::scheduler::{Limits, Scheduler};
use crate::server::{App, Listener, Served, Serving, Settings};

pub fn run(flags: &Serve) -> Result<()> {
    if flags.exit_with_parent {
        std::thread::spawn(|| {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            std::process::exit(0);
        });
    }
    let Started { url, name, driver, mut executor, http } = start(flags)?;
    let _runtime = http.drain_on_sigterm(Duration::from_secs_f64(flags.shutdown_timeout))?;
    writeln!(io::stdout(), "{}", json!({"url": url, "model": name}))?;
    driver.run(executor.as_mut())
}

/// A server that takes requests, and answers them once its driver runs.
pub struct Started {
    pub url: String,
    pub name: String,
    pub driver: Driver,
    pub executor: Box<dyn Executor>,
    pub http: Serving,
}

pub fn start(flags: &Serve) -> Result<Started> {
    // Bind before the download, so that a port in use is reported at once.
    let listener = Listener::bind(&flags.host, flags.port)?;
    let Loaded { model, sizes, executor, request_delay, output, info, monitor } = load_on_device(flags)?;
    let Sizes { max_model_len, limits: limits @ Limits { num_blocks, block_size, swap_blocks, .. } } = sizes;
    tell!(
        "KV cache: {num_blocks} blocks of {block_size} tokens, and {swap_blocks} of swap space; longest \
         request: {max_model_len} tokens"
    );

    // With --tokenizer, the root is the tokenizer's.
    let default_name = if flags.hardware.device == Device::Sim { "sim" } else { DEFAULT_MODEL };
    let model_name = flags.model().unwrap_or(default_name).to_owned();
    let name = flags.served_model_name.clone().unwrap_or_else(|| model_name.clone());
    let identity = json!({"server": "servemark", "version": env!("CARGO_PKG_VERSION"), "model": if flags.tokenizer.is_some() { &model_name } else { &model.root }});
    let output_mode = json!({"async_output_proc": matches!(output, Timing::DuringNextStep { .. })});
    let trace_folder = flags.trace_folder().map(std::path::absolute).transpose()?;
    let profiler =
        trace_folder.as_ref().map(|folder| object(json!({"torch_profiler_dir": folder.to_string_lossy()})));
    let info = [
        object(identity),
        info,
        object(json!({"tensor_parallel_size": flags.hardware.tensor_parallel_size})),
        object(sizes),
        object(flags.batching.info()),
        object(output_mode),
        profiler.unwrap_or_default(),
    ];
    let (info, policy) = (info.into_iter().flatten().collect(), flags.batching.policy());
    let served = Served {
        name: name.clone(),
        model,
        max_model_len,
        limits,
        prefix_caching: policy.prefix_caching,
        seeds: flags.seed.map_or_else(ChaCha8Rng::from_os_rng, ChaCha8Rng::seed_from_u64).into(),
        info,
    };
    let metrics = Metrics::new(&name, limits, policy, monitor);
    let (driver, engine) =
        Driver::new(Scheduler::new(limits, policy), request_delay, output, metrics.clone())?;
    let settings = Settings {
        api_key: flags.api_key.clone(),
        trace_folder,
        max_num_queued_reqs: flags.batching.max_num_queued_reqs,
        step_timeout: Duration::from_secs_f64(flags.step_timeout),
    };
    let http = listener.serve(App::new(served, engine, metrics, settings))?;
    Ok(Started { url: format!("http://{}", http.address), name, driver, executor, http })
}

fn load_on_device(flags: &Serve) -> Result<Loaded> {
    match flags.hardware.gpus()? {
        Some(gpus) => super::cuda::load(flags, &gpus),
        None if flags.hardware.device == Device::Sim => device::load_sim(flags),
        None => device::load_cpu(flags),
    }
}
