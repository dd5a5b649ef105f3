// What a translated kernel, the runtime and launching.py know about each other.
//
// A "site" is the number of an instruction in the kernel, and a "run" is a straight run of
// instructions, which ends at a branch or a label.
#pragma once
#include <stdint.h>

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef unsigned __int128 u128;
typedef int8_t s8;
typedef int16_t s16;
typedef int32_t s32;
typedef int64_t s64;

enum { NO_SITE = -1, WARP_SIZE = 32, MAX_THREADS = 1024 };

// A kernel's address is (region number << REGION_SHIFT) + offset. Regions lie so far apart that
// running off one does not land in the next. The kernel's own variables come first, and lie closer
// together, because PTX may keep the address of shared memory in 32 bits.
enum { REGION_SHIFT = 40, VARIABLE_SHIFT = 26 };

enum Space { GLOBAL, READ_ONLY, SHARED, LOCAL };
enum AccessKind { READ, WRITE, ATOMIC };
enum WarpOperation { SYNC, BALLOT, MATCH_ANY, MATCH_ALL, SHUFFLE };

// An array argument or a variable. A LOCAL one has `size` bytes for each thread.
typedef struct {
    u64 host_address, size, item_size, space;
} Allocation;

typedef struct {
    const char *problem;  // Null if the launch succeeded.
    u32 block, thread;
    int site, other_site;
} Fault;

// What launching.py asks for. The last four are null unless the launch is metered.
typedef struct {
    void (*kernel)(const char *parameters);
    const char *parameters;
    const Allocation *allocations;
    u32 parameter_bytes, allocation_count, run_count;
    u32 blocks, threads, schedule;
    u32 checks_races;
    u32 has_host_pointers;  // Addresses above 32 bits are the host's own, and are not checked.
    u32 cache_sectors;      // Of the cache that the whole GPU shares.
    u32 resident_blocks;    // That the GPU holds at once.
    u64 *warp_passes;       // For each run: over all warps, the most that any lane ran it.
    u64 *lane_passes;       // For each run: how often all lanes together ran it.
    u64 *sectors;           // For each site: its cache misses.
    u64 *dram_sectors;      // For each site: the sectors that it moves to or from DRAM.
} Launch;

// How often each thread of the block has entered each run: [thread * run_count + run].
extern u32 *ptx_passes;

// The running thread, and the shape of the launch.
extern u32 ptx_thread, ptx_threads, ptx_block, ptx_blocks;
#define LANE (ptx_thread % WARP_SIZE)

// Checks an access and returns the host address to make it at.
void *ptx_access(u64 address, u32 size, enum AccessKind kind, int site);

// Waits for the block, and returns how many of its threads voted yes.
u32 ptx_barrier(u32 vote, int site);

// Waits for the lanes in `mask`, and returns this lane's result.
u32 ptx_warp(enum WarpOperation operation, u32 mask, u64 value, u32 source_lane, int site);

// Abandons the launch.
__attribute__((noreturn, cold)) void ptx_fault(const char *problem, int site, int other_site);
