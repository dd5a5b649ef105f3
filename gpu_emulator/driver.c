// A CUDA driver and runtime with one sm_90 device, whose memory is the host's.
//
// It executes nothing itself: each launch goes to `mock.on_launch`. Streams and events are
// formalities, because every call has finished when it returns. A driver function that is not
// written here reports that it is not supported.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { SUCCESS, OUT_OF_MEMORY = 2, NO_DEVICE = 100, INVALID_CONTEXT = 201, NOT_SUPPORTED = 801 };
enum { VERSION = 13000, PAGE = 4096, POISON = 0x5B };

// `MockGpu` in driver.py.
struct {
    uint64_t is_plugged_in;
    uint64_t memory_bytes, device_bytes, peak_device_bytes, pinned_bytes, peak_pinned_bytes;
    uint64_t sectors_moved;  // Read or written by fills, and by copies within the device.
    uint64_t allocations, bytes_up, bytes_down;
    // An idle driver touches none of the device's memory, and reads back these int64 in turn.
    uint64_t is_idle;
    const char *answers;
    uint64_t answer_bytes;
    int (*on_launch)(const char *image, unsigned blocks, unsigned threads, unsigned shared_bytes,
                     void **parameters);
} mock;

static char context;
static __thread void *current;

static int give(int *out, int value) { return *out = value, SUCCESS; }
static int new_handle(void **out) { return *out = malloc(1), SUCCESS; }
static int presence(void) { return mock.is_plugged_in ? SUCCESS : NO_DEVICE; }
static int not_supported(void) { return NOT_SUPPORTED; }

#define DOES_NOTHING(name) \
    int name(void) { return SUCCESS; }

// The device

static int attribute(int number) {
    switch (number) {
        case 1: return 1024;       // threads in a block
        case 8: return 48 * 1024;  // shared bytes in a block
        case 10: return 32;        // threads in a warp
        case 16: return 132;       // multiprocessors
        case 39: return 2048;      // threads on a multiprocessor
        case 75: return 9;         // major compute capability
        case 76:                   // minor compute capability
        case 18:                   // is part of the host's chip
        case 88:                   // can read pageable memory,
        case 100:                  // through the host's page tables
        case 101: return 0;        // lets the host read managed memory directly
        default: return 1;
    }
}

int cuInit(int flags) { return presence(); }
int cuDriverGetVersion(int *version) { return give(version, VERSION); }
int cuDeviceGetCount(int *count) { return *count = mock.is_plugged_in, presence(); }
int cuDeviceGet(int *device, int ordinal) { return *device = 0, presence(); }
int cuDeviceGetName(char *name, int size) { return strcpy(name, "Emulated GPU"), SUCCESS; }
int cuDeviceGetUuid(char *uuid) { return memset(uuid, 1, 16), SUCCESS; }
int cuDeviceGetAttribute(int *value, int number) { return give(value, attribute(number)); }

int cudaDriverGetVersion(int *version) { return give(version, VERSION); }
int cudaRuntimeGetVersion(int *version) { return give(version, VERSION); }
int cudaGetDeviceCount(int *count) { return cuDeviceGetCount(count); }
int cudaGetDevice(int *device) { return cuDeviceGet(device, 0); }
int cudaSetDevice(int device) { return current = &context, presence(); }
int cudaDeviceGetAttribute(int *value, int number) { return give(value, attribute(number)); }

int cudaGetDeviceProperties(char *properties) {
    enum { SIZE = 1008, MEMORY = 288, WARP = 308, MAJOR = 360, MULTIPROCESSORS = 384 };
    memset(properties, 0, SIZE);
    cuDeviceGetName(properties, 256);
    *(size_t *)(properties + MEMORY) = mock.memory_bytes;
    *(int *)(properties + WARP) = attribute(10);
    *(int *)(properties + MAJOR) = attribute(75);
    *(int *)(properties + MULTIPROCESSORS) = attribute(16);
    return presence();
}

// Errors

const char *cudaGetErrorName(int error) {
    return error == OUT_OF_MEMORY ? "cudaErrorMemoryAllocation"
           : error == NO_DEVICE   ? "cudaErrorNoDevice"
                                  : "cudaErrorUnknown";
}

const char *cudaGetErrorString(int error) {
    return error == OUT_OF_MEMORY     ? "out of memory"
           : error == NO_DEVICE       ? "no CUDA-capable device is detected"
           : error == INVALID_CONTEXT ? "invalid device context"
           : error == NOT_SUPPORTED   ? "the mock driver does not support this"
                                      : "the emulation failed";
}

int cuGetErrorName(int error, const char **out) { return *out = cudaGetErrorName(error), SUCCESS; }
int cuGetErrorString(int error, const char **out) {
    return *out = cudaGetErrorString(error), SUCCESS;
}
DOES_NOTHING(cudaGetLastError)

// Contexts, streams and events

int cuDevicePrimaryCtxRetain(void **out) { return *out = &context, SUCCESS; }
int cuStreamGetCtx(void *stream, void **out) { return *out = &context, SUCCESS; }
int cuCtxGetCurrent(void **out) { return *out = current, SUCCESS; }
int cuCtxSetCurrent(void *next) { return current = next, SUCCESS; }
int cuCtxPushCurrent(void *next) { return current = next, SUCCESS; }
int cuCtxGetDevice(int *device) { return give(device, 0); }
DOES_NOTHING(cuDevicePrimaryCtxRelease)

int cudaStreamCreate(void **out) { return new_handle(out); }
int cudaStreamCreateWithFlags(void **out) { return new_handle(out); }
int cudaStreamCreateWithPriority(void **out) { return new_handle(out); }
int cudaStreamIsCapturing(void *stream, int *status) { return give(status, 0); }
int cudaEventCreateWithFlags(void **out) { return *out = &context, SUCCESS; }
DOES_NOTHING(cudaDeviceSynchronize)
DOES_NOTHING(cudaStreamDestroy)
DOES_NOTHING(cudaStreamSynchronize)
DOES_NOTHING(cudaStreamWaitEvent)
DOES_NOTHING(cudaEventDestroy)
DOES_NOTHING(cudaEventQuery)
DOES_NOTHING(cudaEventRecord)
DOES_NOTHING(cudaEventSynchronize)

// Memory. An allocation's size is kept in the page before it.

static int allocate(char **out, size_t size, uint64_t *used, uint64_t *peak) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    char *start = mmap(0, PAGE + size, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (start == MAP_FAILED) return OUT_OF_MEMORY;
    *(size_t *)start = size;
    *out = mock.is_idle ? start + PAGE : memset(start + PAGE, POISON, size);
    *used += size;
    if (*used > *peak) *peak = *used;
    return SUCCESS;
}

static int release(char *memory, uint64_t *used) {
    current = &context;  // Freeing null is the usual way to get a context.
    if (!memory) return SUCCESS;
    size_t size = *(size_t *)(memory - PAGE);
    *used -= size;
    return munmap(memory - PAGE, PAGE + size);
}

int cudaMemGetInfo(size_t *unused, size_t *total) {
    *total = mock.memory_bytes;
    *unused = *total > mock.device_bytes ? *total - mock.device_bytes : 0;
    return presence();
}

int cuMemGetInfo(size_t *unused, size_t *total) { return cudaMemGetInfo(unused, total); }

int cudaMalloc(char **out, size_t size) {
    current = &context;
    if (mock.device_bytes + size > mock.memory_bytes) return OUT_OF_MEMORY;
    mock.allocations++;
    return allocate(out, size, &mock.device_bytes, &mock.peak_device_bytes);
}

// Managed memory may exceed the device's, which then has none free.
int cudaMallocManaged(char **out, size_t size) {
    current = &context;
    return allocate(out, size, &mock.device_bytes, &mock.peak_device_bytes);
}

int cudaHostAlloc(char **out, size_t size) {
    return allocate(out, size, &mock.pinned_bytes, &mock.peak_pinned_bytes);
}

int cudaFree(char *memory) { return release(memory, &mock.device_bytes); }
int cudaFreeHost(char *memory) { return release(memory, &mock.pinned_bytes); }
int cudaPointerGetAttributes(void *attributes) { return memset(attributes, 0, 24), SUCCESS; }

int cudaMemcpy(void *to, const void *from, size_t size, int direction) {
    enum { HOST_TO_DEVICE = 1, DEVICE_TO_HOST = 2 };
    if (direction == HOST_TO_DEVICE)
        mock.bytes_up += size;
    else if (direction == DEVICE_TO_HOST)
        mock.bytes_down += size;
    else
        mock.sectors_moved += 2 * ((size + 31) / 32);
    if (!mock.is_idle) return memmove(to, from, size), SUCCESS;
    if (direction == DEVICE_TO_HOST && size <= mock.answer_bytes) {
        memcpy(to, mock.answers, size);
        size = (size + 7) / 8 * 8;
        mock.answers += size, mock.answer_bytes -= size;
    }
    return SUCCESS;
}

int cudaMemset(void *to, int byte, size_t size) {
    mock.sectors_moved += (size + 31) / 32;
    if (!mock.is_idle) memset(to, byte, size);
    return SUCCESS;
}

int cudaMemcpyAsync(void *to, const void *from, size_t size, int direction) {
    return cudaMemcpy(to, from, size, direction);
}

int cudaMemsetAsync(void *to, int byte, size_t size) { return cudaMemset(to, byte, size); }

// Kernels. A module is a copy of its image up to the first zero byte: all of CuPy's PTX, and only
// the start of a cubin. A function is the same, followed by its name.

int cuModuleLoadData(void **out, const char *image) {
    return *out = strdup(image), current ? SUCCESS : INVALID_CONTEXT;
}
int cuModuleGetFunction(char **out, const char *module, const char *name) {
    *out = malloc(strlen(module) + strlen(name) + 2);
    return strcpy(stpcpy(*out, module) + 1, name), SUCCESS;
}
int cuFuncGetAttribute(int *value, int number) { return give(value, number ? 0 : attribute(1)); }
DOES_NOTHING(cuModuleUnload)

int cuLibraryLoadData(void **out) { return new_handle(out); }
int cuLibraryGetKernel(void **out) { return new_handle(out); }
int cuLibraryGetModule(void **out) { return new_handle(out); }
int cuKernelGetFunction(void **out) { return new_handle(out); }
int cuKernelGetAttribute(int *value) { return give(value, 0); }
DOES_NOTHING(cuLibraryUnload)

int cuLaunchKernel(const char *function, unsigned blocks, unsigned grid_y, unsigned grid_z,
                   unsigned threads, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                   void *stream, void **parameters) {
    if (!current) return INVALID_CONTEXT;
    if (grid_y * grid_z * block_y * block_z != 1) return NOT_SUPPORTED;
    if (mock.is_idle || !mock.on_launch) return SUCCESS;
    return mock.on_launch(function, blocks, threads, shared_bytes, parameters);
}

// NVRTC asks for the driver's private functions, to cache what it compiles.
int cuGetExportTable(const void **table) { return *table = 0, NOT_SUPPORTED; }

// NVIDIA's bindings look up every function of the driver here.
int cuGetProcAddress_v2(const char *name, void **out, int version, long flags, int *status) {
    Dl_info self;
    dladdr(give, &self);
    *out = dlsym(dlopen(self.dli_fname, RTLD_NOW), name);
    if (!*out) *out = not_supported;
    return status ? give(status, 0) : SUCCESS;
}
