// Measures the two limits of CPU inference: how fast memory can be read, and how fast the cores multiply.
//
//     cc -O2 -march=native -pthread limits.c -o limits && ./limits THREADS
//
// Prints JSON. Each figure is the best of several rounds. Where the CPU has a bf16 dot product, the
// arithmetic peak is the higher of that and f32's; elsewhere bf16 weights are multiplied as f32.

#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#ifdef __AVX512BF16__
#include <immintrin.h>
#endif

#if defined __AVX512F__
enum { VECTOR_BYTES = 64 };
#elif defined __AVX__
enum { VECTOR_BYTES = 32 };
#else
enum { VECTOR_BYTES = 16 };
#endif

// Twelve independent sums hide the multipliers' latency, and still fit in AVX2's registers.
enum { LANES = VECTOR_BYTES / 4, SUMS = 12, STEPS = 10000000, ROUNDS = 25, MAX_THREADS = 1024 };
// One core reads faster from several places at once than from one.
enum { STREAMS = 4 };
// Far more than any cache.
static const size_t BYTES = (size_t)2 << 30;

typedef float vector __attribute__((vector_size(VECTOR_BYTES)));

static int threads;
static vector *memory;
// Volatile, so that the compiler can neither fold the work nor drop it.
static volatile float factor = 0.5f, sink;

static void keep(const vector *sums, int count) {
    for (int i = 0; i < count; i++) sink = sums[i][0] + sums[i][LANES - 1];
}

static void *read_memory(void *thread) {
    size_t length = BYTES / sizeof(vector) / threads / STREAMS;
    const vector *own = memory + (size_t)thread * STREAMS * length;
    vector sums[STREAMS] = {0};
    for (size_t at = 0; at < length; at++) {
#pragma GCC unroll 4
        for (int i = 0; i < STREAMS; i++) sums[i] += own[i * length + at];
    }
    keep(sums, STREAMS);
    return NULL;
}

#define MULTIPLIER(name, step)                                                \
    static void *name(void *thread) {                                         \
        vector by = (vector){0} + factor, sums[SUMS];                         \
        for (int i = 0; i < SUMS; i++) sums[i] = by + factor * i;             \
        for (int at = 0; at < STEPS; at++) {                                  \
            _Pragma("GCC unroll 12") for (int i = 0; i < SUMS; i++) sums[i] = step; \
        }                                                                     \
        keep(sums, SUMS);                                                     \
        return thread;                                                        \
    }

MULTIPLIER(multiply_f32, sums[i] * by + by)
#ifdef __AVX512BF16__
MULTIPLIER(multiply_bf16, (vector)_mm512_dpbf16_ps((__m512)sums[i], (__m512bh)by, (__m512bh)by))
#endif

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static double least_seconds(void *(*work)(void *)) {
    double least = 1e9;
    for (int round = 0; round < ROUNDS; round++) {
        pthread_t workers[MAX_THREADS];
        double start = now();
        for (size_t i = 0; i < (size_t)threads; i++) {
            if (pthread_create(&workers[i], NULL, work, (void *)i)) exit(2);
        }
        for (int i = 0; i < threads; i++) pthread_join(workers[i], NULL);
        double seconds = now() - start;
        if (seconds < least) least = seconds;
    }
    return least;
}

int main(int argc, char **argv) {
    threads = argc == 2 ? atoi(argv[1]) : 0;
    memory = aligned_alloc(2 << 20, BYTES);
    if (threads < 1 || threads > MAX_THREADS || !memory) {
        fprintf(stderr, "usage: limits THREADS, with 2 GiB of memory free\n");
        return 2;
    }
#ifdef MADV_HUGEPAGE
    madvise(memory, BYTES, MADV_HUGEPAGE);
#endif
    memset(memory, 0x3c, BYTES);
    double operations = 2.0 * LANES * SUMS * STEPS * threads, flops = operations / least_seconds(multiply_f32);
#ifdef __AVX512BF16__
    double pairs = 2 * operations / least_seconds(multiply_bf16);
    if (pairs > flops) flops = pairs;
#endif
    printf("{\"bytes_per_second\": %.4g, \"flops\": %.4g}\n", BYTES / least_seconds(read_memory), flops);
    return 0;
}
