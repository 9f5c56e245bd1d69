// Plants a cost in each POST request to a real server, through LD_PRELOAD. duet_trials.py builds it.
//
// PLANTED_LEAK_KB is memory that is never freed, and PLANTED_SLEEP_US is a sleep. PLANTED_WORK_PERCENT is a share of
// the CPU time that the server has used since the last request, so its size holds while the machine's speed drifts.
#define _GNU_SOURCE
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

// The compiler must not see that the leaked memory is never read.
void *volatile last_leaked;

static double planted(const char *name) {
    const char *value = getenv(name);
    return value ? atof(value) : 0;
}

static long cpu_us(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

// The requests must come one at a time.
static void add_work(double percent) {
    static long counted_us;
    long work_us = (cpu_us(CLOCK_PROCESS_CPUTIME_ID) - counted_us) * percent / 100;
    long end = cpu_us(CLOCK_THREAD_CPUTIME_ID) + work_us;
    while (cpu_us(CLOCK_THREAD_CPUTIME_ID) < end) {
    }
    counted_us = cpu_us(CLOCK_PROCESS_CPUTIME_ID);
}

ssize_t recv(int socket, void *bytes, size_t length, int flags) {
    ssize_t received = recvfrom(socket, bytes, length, flags, NULL, NULL);
    if (received > 4 && memcmp(bytes, "POST", 4) == 0) {
        size_t leak = 1000 * planted("PLANTED_LEAK_KB");
        if (leak && (last_leaked = malloc(leak))) {
            memset(last_leaked, 1, leak);
        }
        usleep(planted("PLANTED_SLEEP_US"));
        add_work(planted("PLANTED_WORK_PERCENT"));
    }
    return received;
}
