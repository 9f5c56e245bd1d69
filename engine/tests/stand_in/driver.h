// What the stand-in's libraries share.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <functional>
#include <mutex>
#include <string>
#include <vector>

using Work = std::function<void()>;

// Work runs only when the host waits for it, so a result that is read too early is not there.
struct Stream {
    int device;
    std::vector<Work> waiting, captured;
    bool capturing = false, capture_broken = false;
    // The collectives among `captured`.
    int captured_collectives = 0;

    void push(Work work) { (capturing ? captured : waiting).push_back(std::move(work)); }
};

// How many collectives each device has launched, and how many have ended, which they do on all devices at once.
extern long launched_collectives[], ended_collectives;

// One thread at a time is inside the stand-in.
extern std::recursive_mutex stand_in_mutex;
#define LOCKED const std::lock_guard lock(stand_in_mutex)

// These three are of this thread's current device.
bool has_context();
bool is_stream(const void*);
bool is_on_device(const void* start, size_t bytes);

// Whether any rank has launched a collective that has not ended. A real driver's allocation, free or kernel load can
// then wait for that rank, which may be waiting for the caller.
bool has_pending_collective();

void count(const char* what);
int current_device();

// The tests choose the device, and plant faults, with variables STAND_IN_*.
inline std::string setting(const std::string& name, const char* otherwise) {
    const char* value = getenv(("STAND_IN_" + name).c_str());
    return value ? value : otherwise;
}

// An image is this, and then a shared object.
struct ImageHeader {
    char magic[4] = {'S', 'T', 'N', 'D'};
    int capability;
    bool is_ptx;
    size_t bytes;
};
