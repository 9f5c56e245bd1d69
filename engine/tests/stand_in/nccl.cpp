// The calls of NCCL that we use, for sums of f32 between the devices of one process.
#include <condition_variable>
#include <cstring>
#include <map>
#include <memory>

#include "driver.h"

namespace {

enum Status { OK = 0, INVALID_ARGUMENT = 4 };
enum { SUM = 0, FLOAT32 = 7 };

// What each rank brings to one collective.
using Parts = std::map<int, std::vector<float>>;

struct Clique {
    size_t size;
    std::shared_ptr<Parts> forming = std::make_shared<Parts>();
    std::condition_variable_any complete{};
};

struct Communicator {
    int rank;
    std::shared_ptr<Clique> clique;
};

// When its stream comes to it, a collective waits for the other ranks', as its kernel would.
template <class Finish> int push(Communicator* own, Stream* stream, const float* from, size_t values, Finish finish) {
    LOCKED;
    if (own->rank != current_device() || !is_stream(stream) || !is_on_device(from, 4 * values)) return INVALID_ARGUMENT;
    if (stream->capturing) stream->captured_collectives++;
    else launched_collectives[own->rank]++;
    stream->push([=] {
        Clique& clique = *own->clique;
        const std::shared_ptr<Parts> parts = clique.forming;
        (*parts)[own->rank].assign(from, from + values);
        if (parts->size() == clique.size) {
            clique.forming = std::make_shared<Parts>();
            ended_collectives++;
            clique.complete.notify_all();
        }
        clique.complete.wait(stand_in_mutex, [&] { return parts->size() == clique.size; });
        for (const auto& [rank, part] : *parts) {
            if (part.size() != values) abort();
            finish(rank, part);
        }
        count("collectives");
    });
    return OK;
}

}  // namespace

extern "C" {

int ncclCommInitAll(Communicator** out, int devices, const int* list) {
    if (list || devices > std::stoi(setting("DEVICES", "1"))) return INVALID_ARGUMENT;
    const std::shared_ptr<Clique> clique(new Clique{size_t(devices)});
    for (int rank = 0; rank < devices; rank++) out[rank] = new Communicator{rank, clique};
    return OK;
}

int ncclCommAbort(Communicator* own) { return delete own, OK; }

int ncclAllReduce(const float* from, float* to, size_t values, int type, int operation, Communicator* own, Stream* stream) {
    if (type != FLOAT32 || operation != SUM || !is_on_device(to, 4 * values)) return INVALID_ARGUMENT;
    return push(own, stream, from, values, [=](int rank, const std::vector<float>& part) {
        for (size_t i = 0; i < values; i++) to[i] = (rank ? to[i] : 0) + part[i];
    });
}

int ncclAllGather(const float* from, float* to, size_t values, int type, Communicator* own, Stream* stream) {
    if (type != FLOAT32 || !is_on_device(to, 4 * values * own->clique->size)) return INVALID_ARGUMENT;
    return push(own, stream, from, values, [=](int rank, const std::vector<float>& part) { memcpy(to + rank * values, part.data(), 4 * values); });
}
}
