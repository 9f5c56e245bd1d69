// The calls of NVRTC that we use. It compiles the same source with the host's C++ compiler, and device.h.
#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "driver.h"

namespace {

enum Status { OK = 0, INVALID_INPUT = 3, INVALID_OPTION = 5, COMPILATION = 6 };
constexpr int KNOWN[] = {80, 86, 89, 90};

struct Program {
    std::string source, log, image;
    bool is_ptx = false;
};

// A line for each `KERNEL(most threads) name(`.
std::string exports(const std::string& source) {
    std::string lines;
    for (size_t at = 0; (at = source.find("\nKERNEL(", at)) != std::string::npos;) {
        const size_t open = at + strlen("\nKERNEL("), close = source.find(") ", open);
        at = source.find('(', close);
        lines += "\nEXPORT(" + source.substr(close + 2, at - close - 2) + ", " + source.substr(open, close - open) + ")";
    }
    return lines;
}

// Replaces STAND_IN_ORIGINAL with STAND_IN_FAULTY.
std::string planted(std::string source) {
    const std::string original = setting("ORIGINAL", "");
    const size_t at = original.empty() ? std::string::npos : source.find(original);
    return at == std::string::npos ? source : source.replace(at, original.size(), setting("FAULTY", ""));
}

std::string read(const std::string& file) {
    return (std::ostringstream() << std::ifstream(file).rdbuf()).str();
}

int give(const std::string& bytes, char* out) { return bytes.copy(out, bytes.size()), OK; }

}  // namespace

extern "C" {

int nvrtcVersion(int* major, int* minor) { return *major = 0, *minor = 0, OK; }
int nvrtcGetNumSupportedArchs(int* count) { return *count = std::size(KNOWN), OK; }
int nvrtcGetSupportedArchs(int* all) { return std::copy(std::begin(KNOWN), std::end(KNOWN), all), OK; }

int nvrtcCreateProgram(Program** out, const char* source, const char*, int headers, const char* const*, const char* const*) {
    return headers ? INVALID_INPUT : (*out = new Program{planted(source), "", ""}, OK);
}

int nvrtcDestroyProgram(Program** program) { return delete *program, *program = nullptr, OK; }

int nvrtcCompileProgram(Program* program, int count, const char* const* options) {
    ImageHeader header{};
    for (int i = 0; i < count; i++) {
        program->is_ptx |= sscanf(options[i], "--gpu-architecture=compute_%d", &header.capability) == 1;
        sscanf(options[i], "--gpu-architecture=sm_%d", &header.capability);
    }
    if (!std::count(std::begin(KNOWN), std::end(KNOWN), header.capability)) return INVALID_OPTION;
    std::string folder = std::filesystem::temp_directory_path() / "stand-in-XXXXXX";
    if (!mkdtemp(folder.data())) return COMPILATION;
    std::ofstream(folder + "/kernels.cpp") << program->source << exports(program->source);
    const int failed = system(("cd '" + folder + "' && " + setting("COMPILER", "false") + " >log 2>&1").c_str());
    const std::string object = read(folder + "/kernels.so");
    program->log = read(folder + "/log");
    std::filesystem::remove_all(folder);
    header.is_ptx = program->is_ptx, header.bytes = object.size();
    program->image = std::string((const char*)&header, sizeof header) + object;
    return failed ? COMPILATION : OK;
}

int nvrtcGetProgramLogSize(Program* program, size_t* size) { return *size = program->log.size() + 1, OK; }
int nvrtcGetProgramLog(Program* program, char* out) { return give(program->log + '\0', out); }

// A virtual architecture gives no cubin.
int nvrtcGetCUBINSize(Program* program, size_t* size) { return *size = program->is_ptx ? 0 : program->image.size(), OK; }
int nvrtcGetCUBIN(Program* program, char* out) { return give(program->is_ptx ? "" : program->image, out); }
int nvrtcGetPTXSize(Program* program, size_t* size) { return *size = program->image.size(), OK; }
int nvrtcGetPTX(Program* program, char* out) { return give(program->image, out); }
}
