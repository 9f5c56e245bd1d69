//! A GPU's properties, and its peak bandwidth and FLOP/s.

use anyhow::Result;
use cudarc::driver::result::device;
use cudarc::driver::sys::{CUdevice, CUdevice_attribute};

/// The fixed facts of a device.
#[derive(Clone, Debug)]
pub struct Properties {
    /// Such as "NVIDIA H100 80GB HBM3".
    pub name: String,
    /// Its compute capability, as 90 for 9.0.
    pub capability: i32,
    /// Streaming multiprocessors.
    pub multiprocessors: usize,
    /// All of its memory.
    pub memory_bytes: usize,
    /// The highest clock of the multiprocessors.
    pub clock_mhz: u32,
    /// The highest clock of the memory.
    pub memory_clock_mhz: u32,
    /// The newest CUDA that the driver can run, as `[12, 4]`.
    pub cuda: [i32; 2],
    bus_bits: u32,
    pub(crate) pci_address: String,
}

impl Properties {
    /// # Safety
    /// `device` must have come from the driver.
    pub(crate) unsafe fn query(device: CUdevice, cuda: [i32; 2]) -> Result<Self> {
        use CUdevice_attribute as A;
        // SAFETY: the caller guarantees that the device came from the driver.
        let (get, memory_bytes) =
            unsafe { (|what| device::get_attribute(device, what), device::total_mem(device)?) };
        let (domain, bus) =
            (get(A::CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID)?, get(A::CU_DEVICE_ATTRIBUTE_PCI_BUS_ID)?);
        Ok(Self {
            name: device::get_name(device)?,
            capability: 10 * get(A::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
                + get(A::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            multiprocessors: get(A::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize,
            clock_mhz: get(A::CU_DEVICE_ATTRIBUTE_CLOCK_RATE)? as u32 / 1000,
            memory_clock_mhz: get(A::CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)? as u32 / 1000,
            bus_bits: get(A::CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)? as u32,
            pci_address: format!(
                "{domain:08X}:{bus:02X}:{:02X}.0",
                get(A::CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID)?
            ),
            memory_bytes,
            cuda,
        })
    }

    /// Bytes a second. The bus carries data on both edges of the clock.
    pub fn peak_bandwidth(&self) -> f64 {
        2e6 * f64::from(self.memory_clock_mhz) * f64::from(self.bus_bits) / 8.0
    }

    /// Dense bf16 FLOP/s at the highest clock, where the capability alone settles it: cards of 8.6
    /// and 8.9 differ by a factor of two among themselves.
    pub fn peak_flops(&self) -> Option<f64> {
        let per_clock = match self.capability {
            80 => 2048.0,
            90 => 4096.0,
            _ => return None,
        };
        Some(per_clock * self.multiprocessors as f64 * 1e6 * f64::from(self.clock_mhz))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_peaks_of_an_a100_are_those_of_its_data_sheet() {
        let a100 = Properties {
            name: "A100 40GB".into(),
            capability: 80,
            multiprocessors: 108,
            memory_bytes: 40 << 30,
            clock_mhz: 1410,
            memory_clock_mhz: 1215,
            cuda: [12, 0],
            bus_bits: 5120,
            pci_address: String::new(),
        };
        assert_eq!((a100.peak_bandwidth() / 1e9).round(), 1555.0);
        assert_eq!(a100.peak_flops().map(|flops| (flops / 1e12).round()), Some(312.0));
    }
}
