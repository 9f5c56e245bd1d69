//! GPU utilisation and clock, read from NVML at each scrape.

use std::fmt;

use gpu::Monitor;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::gauge::ConstGauge;

pub struct GpuCollector(pub Monitor);

impl Collector for GpuCollector {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let readings = [
            (
                "servemark_gpu_utilization_ratio",
                "Share of the time in which a kernel ran",
                self.0.utilization(),
            ),
            (
                "servemark_gpu_clock_hertz",
                "The multiprocessors' clock",
                self.0.clock_mhz().map(|mhz| mhz * 1e6),
            ),
        ];
        for (name, help, value) in readings {
            let Some(gauge) = value.map(ConstGauge::new) else { continue };
            gauge.encode(encoder.encode_descriptor(name, help, None, gauge.metric_type())?)?;
        }
        Ok(())
    }
}

impl fmt::Debug for GpuCollector {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("GpuCollector")
    }
}
