//! `engine serve`: flags in, a running server out.

use std::io::{self, Write};

use anyhow::Result;
use serde_json::json;
use tokio::runtime::Runtime;

use super::device::{self, Loaded, Sizes, object};
use super::flags::Serve;
use crate::driver::Driver;
use crate::executor::Executor;
use crate::metrics::Metrics;
use crate::scheduler::Limits;
use crate::server::{App, Listener, Served};

pub fn run(flags: &Serve) -> Result<()> {
    if flags.exit_with_parent {
        std::thread::spawn(|| {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            std::process::exit(0);
        });
    }
    let Started { url, name, driver, mut executor, http: _http } = start(flags)?;
    writeln!(io::stdout(), "{}", json!({"url": url, "model": name}))?;
    driver.run(executor.as_mut())
}

/// A server that takes requests, and answers them once its driver runs.
pub struct Started {
    pub url: String,
    pub name: String,
    pub driver: Driver,
    pub executor: Box<dyn Executor>,
    /// Dropping it stops the server, and then the driver.
    pub http: Runtime,
}

pub fn start(flags: &Serve) -> Result<Started> {
    // Before the download, so that a taken port is reported at once.
    let listener = Listener::bind(&flags.host, flags.port)?;
    let Loaded { card, sizes, executor, request_delay, info } = device::load(flags)?;
    let Sizes { max_model_len, limits: limits @ Limits { num_blocks, block_size, .. } } = sizes;
    eprintln!(
        "KV cache: {num_blocks} blocks of {block_size} tokens; longest request: {max_model_len} tokens"
    );

    let name = flags.served_model_name.as_ref().or(flags.model.as_ref()).unwrap_or(&card.root).clone();
    let identity = json!({"server": "servemark", "version": env!("CARGO_PKG_VERSION"), "model": card.root});
    let info = [object(identity), info, object(sizes)].into_iter().flatten().collect();
    let served = Served { name: name.clone(), card, max_model_len, info };
    let metrics = Metrics::default();
    let (driver, engine) = Driver::new(limits, request_delay, metrics.clone());
    let (http, address) = listener.serve(App { served, engine, metrics, api_key: flags.api_key.clone() })?;
    Ok(Started { url: format!("http://{address}"), name, driver, executor, http })
}
