//! Reads the driver's version, GPU utilisation and clock from NVML.

use nvml_wrapper::enum_wrappers::device::Clock;
use nvml_wrapper::{Device, Nvml};

use crate::Properties;

/// Readings of one GPU. Each is `None` where the device does not give it, as in a MIG partition.
pub struct Monitor {
    nvml: Nvml,
    /// NVML and CUDA number the devices differently, but agree on PCI addresses.
    pci_address: String,
}

impl Monitor {
    /// `None` without NVML, which some containers lack.
    pub fn new(device: &Properties) -> Option<Self> {
        Some(Self { nvml: Nvml::init().ok()?, pci_address: device.pci_address.clone() })
    }

    /// The driver's version, such as "550.54.15".
    pub fn driver(&self) -> Option<String> {
        self.nvml.sys_driver_version().ok()
    }

    /// The share of the last moment in which some kernel was running.
    pub fn utilization(&self) -> Option<f64> {
        Some(f64::from(self.device()?.utilization_rates().ok()?.gpu) / 100.0)
    }

    /// The multiprocessors' clock now. It falls when the GPU is hot, or short of power.
    pub fn clock_mhz(&self) -> Option<f64> {
        self.device()?.clock_info(Clock::SM).ok().map(f64::from)
    }

    fn device(&self) -> Option<Device<'_>> {
        self.nvml.device_by_pci_bus_id(self.pci_address.as_str()).ok()
    }
}
