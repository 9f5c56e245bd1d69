// What the stand-in's libraries share.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <functional>
#include <string>
#include <vector>

using Work = std::function<void()>;

// Work runs only when the host waits for it, so a result that is read too early is not there.
struct Stream {
    std::vector<Work> waiting, captured;
    bool capturing = false, capture_broken = false;

    void push(Work work) { (capturing ? captured : waiting).push_back(std::move(work)); }
};

bool has_context();
bool is_stream(const void*);
bool is_on_device(const void* start, size_t bytes);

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
