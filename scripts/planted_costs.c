// Plants a cost in each POST request to a real server, through LD_PRELOAD. duet_trials.py builds it.
//
// PLANTED_LEAK_KB is memory that is never freed, PLANTED_SLEEP_US a sleep, and PLANTED_WORK_US CPU time.
#define _GNU_SOURCE
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

// The compiler must not see that the leaked memory is never read.
void *volatile last_leaked;

static long planted(const char *name) {
    const char *value = getenv(name);
    return value ? atol(value) : 0;
}

static long thread_cpu_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

ssize_t recv(int socket, void *bytes, size_t length, int flags) {
    ssize_t received = recvfrom(socket, bytes, length, flags, NULL, NULL);
    if (received > 4 && memcmp(bytes, "POST", 4) == 0) {
        size_t leak = 1000 * planted("PLANTED_LEAK_KB");
        if (leak && (last_leaked = malloc(leak))) {
            memset(last_leaked, 1, leak);
        }
        usleep(planted("PLANTED_SLEEP_US"));
        long end = thread_cpu_us() + planted("PLANTED_WORK_US");
        while (thread_cpu_us() < end) {
        }
    }
    return received;
}
