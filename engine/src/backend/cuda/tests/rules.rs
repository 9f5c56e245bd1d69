//! The stand-in refuses what a real device refuses, and the refusal reaches the caller.

use std::time::Duration;

use gpu::{Barrier, Buffer, Collective, Gpu, Pointer};

use super::super::kernels::arguments;
use super::stand_in;

const KERNELS: &str = "
KERNEL(64) fill(unsigned* out) { out[threadIdx.x] = shuffle_xor(threadIdx.x, 1); }
KERNEL(64) diverge(unsigned* out) { if (threadIdx.x) out[0] = shuffle_xor(0, 1); }
KERNEL(64) leave_early(unsigned*) { if (threadIdx.x < 32) __syncthreads(); }
KERNEL(64) misalign(unsigned* out) { copy_async(shared_memory(), out + 1, true); }
KERNEL(64) overrun(unsigned* out) { copy_async((char*)shared_memory() + 16, out, true); }
";

/// What `kernel` leaves in a buffer of 64 words, when it is given an address `offset` bytes into that.
fn launch(
    kernel: &'static str,
    grid: [usize; 3],
    threads: usize,
    offset: usize,
) -> anyhow::Result<[u32; 64]> {
    let (gpu, mut words) = (Gpu::open()?, [0; 64]);
    let (kernel, buffer) = (gpu.module(KERNELS)?.kernel(kernel, 16)?, Buffer::from_slice(&gpu, &words)?);
    let out: Pointer = buffer.pointer(0).plus(offset);
    // SAFETY: the stand-in stops each of these faults before it does harm.
    unsafe { gpu.launch(kernel, grid, threads, arguments![out]) };
    buffer.read(&mut words).map(|()| words)
}

#[test]
fn launches_past_the_limits_are_refused() {
    stand_in::run(&[], || {
        assert_eq!(launch("fill", [1, 1, 1], 64, 0).unwrap()[..4], [1, 0, 3, 2]);
        for (grid, threads) in [([1, 1, 1], 96), ([1, 1 << 16, 1], 32)] {
            let error = launch("fill", grid, threads, 0).unwrap_err().to_string();
            assert!(error.contains("cannot launch fill") && error.contains("INVALID_VALUE"), "{error}");
        }
        let gpu = Gpu::open().unwrap();
        let module = gpu.module(KERNELS).unwrap();
        assert!(module.kernel("fill", 99 << 10).is_ok() && module.kernel("fill", 100 << 10).is_err());
    });
}

/// Each needs a process of its own, since a kernel's fault ends all use of the device.
macro_rules! faults {
    ($($test:ident: $kernel:literal, $offset:expr => $reason:literal;)*) => {$(
        #[test]
        fn $test() {
            let test = || _ = launch($kernel, [1, 1, 1], 64, $offset).unwrap();
            if let Some((passed, printed)) = stand_in::attempt(&[], test) {
                assert!(!passed && printed.contains($reason) && printed.contains("LAUNCH_FAILED"), "{printed}");
            }
        }
    )*};
}

faults! {
    a_wild_pointer_fails: "fill", 1 << 40 => "cannot reach";
    a_divergent_shuffle_fails: "diverge", 0 => "only part of a warp";
    a_divergent_barrier_fails: "leave_early", 0 => "only part of a block";
    a_misaligned_copy_fails: "misalign", 0 => "misaligned or illegal";
    an_overrun_of_shared_memory_fails: "overrun", 0 => "outside shared memory";
}

#[test]
fn an_allocation_beside_a_pending_collective_is_refused() {
    stand_in::run(&[("STAND_IN_DEVICES", "2")], || {
        let no_barrier = || -> Barrier { Box::new(|_| Ok(())) };
        let gpus =
            Gpu::open().unwrap().connect(vec![no_barrier(), no_barrier()], Duration::from_secs(60)).unwrap();
        let buffers = [&gpus[0], &gpus[1]].map(|gpu| Buffer::from_slice(gpu, &[1f32]).unwrap());
        let launch = |rank: usize| {
            // SAFETY: the buffer holds one value.
            unsafe { gpus[rank].collective(Collective::AllReduce(buffers[rank].pointer(4), 1)) };
            gpus[rank].submit();
        };
        launch(0);
        assert!(Buffer::new(&gpus[1], 4).is_err());
        launch(1);
        std::thread::scope(|scope| {
            for gpu in &gpus {
                // A rank that has launched its own collective waits for it, and may then allocate.
                scope.spawn(move || Buffer::new(gpu, 4).map(drop).unwrap());
            }
        });
    });
}
