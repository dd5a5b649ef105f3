// Bounds and race checks.
//
// A clock ticks at every launch, block and barrier, and each element of memory has a history of
// who touched it and when. Two accesses race if they conflict and no barrier that both threads
// took part in lies between them, so a race is found whether or not it changed the result.
#include "memory.h"

#include <stdlib.h>
#include <string.h>

#include "meter.h"

enum { MAX_REGIONS = 1024 };

typedef struct {
    u32 time;
    u32 who;  // block * MAX_THREADS + thread
    int site;
} Access;

// Two are kept so that a thread's own access does not hide another's.
typedef struct {
    Access latest, earlier;
} Accesses;

typedef struct {
    Access write;
    Accesses reads, atomics;
} History;

typedef struct {
    char *start;
    u64 size;
    enum Space space;
    u32 grain;  // log2 of the bytes that one history covers
    u64 first_history;
    u64 metered_address;  // Aligned like `start`, but the same from one process to the next.
} Region;

static Region regions[MAX_REGIONS];  // Region 0 is empty, so null is out of bounds.
static u32 last_region;
static Launch running;

// Histories are reused without being cleared: whatever is older than the launch is ignored.
static History *histories;
static u64 history_capacity;

static u32 now, launch_began, block_began, block_synced;
static u32 warp_synced[MAX_THREADS / WARP_SIZE];
static u32 lanes_synced[MAX_THREADS][WARP_SIZE];  // For barriers among part of a warp.

static int by_start(const void *a, const void *b) {
    const char *left = (*(Region *const *)a)->start, *right = (*(Region *const *)b)->start;
    return (left > right) - (left < right);
}

// Returns how many histories are needed. Regions that overlap, being views of one array, share
// theirs, so that a race through two different arguments is still seen.
static u64 assign_histories(void) {
    Region *sorted[MAX_REGIONS];
    for (u32 i = 0; i < last_region; i++) sorted[i] = &regions[i + 1];
    qsort(sorted, last_region, sizeof *sorted, by_start);

    u64 count = 0;
    for (u32 first = 0, next; first < last_region; first = next) {
        char *start = sorted[first]->start, *end = start + sorted[first]->size;
        u32 grain = sorted[first]->grain;
        for (next = first + 1; next < last_region && sorted[next]->start < end; next++) {
            Region *view = sorted[next];
            if (view->start + view->size > end) end = view->start + view->size;
            if (view->grain < grain) grain = view->grain;
        }
        u64 owner = MAX_REGIONS;
        for (u32 i = first; i < next; i++)
            if (sorted[i] - regions < owner) owner = sorted[i] - regions;
        for (u32 i = first; i < next; i++) {
            sorted[i]->metered_address =
                (owner << REGION_SHIFT) + (u64)start % 32 + (sorted[i]->start - start);
            sorted[i]->grain = grain;
            sorted[i]->first_history = count + ((sorted[i]->start - start) >> grain);
        }
        count += ((end - start) >> grain) + 1;
    }
    return count;
}

static void forget_everything(void) {
    free(histories);
    histories = NULL;
    history_capacity = now = 0;
    memset(warp_synced, 0, sizeof warp_synced);
    memset(lanes_synced, 0, sizeof lanes_synced);
}

void memory_start_launch(const Launch *launch) {
    running = *launch;
    u32 count = launch->allocation_count;
    if (count >= MAX_REGIONS) ptx_fault("too many arrays for the runner", NO_SITE, NO_SITE);
    last_region = count;
    for (u32 i = 0; i < count; i++) {
        Allocation a = launch->allocations[i];
        regions[i + 1] = (Region){(char *)a.host_address, a.size, a.space,
                                  .grain = __builtin_ctzll(a.item_size)};
    }
    u64 needed = assign_histories();
    if (!launch->checks_races) needed = 0;
    int clock_may_wrap = now > UINT32_MAX / 2;
    if (needed > history_capacity || clock_may_wrap) {
        forget_everything();
        histories = calloc(needed, sizeof *histories);
        if (!histories) ptx_fault("no memory for the race check", NO_SITE, NO_SITE);
        history_capacity = needed;
    }
    launch_began = ++now;
}

void memory_start_block(void) { block_began = block_synced = ++now; }

void memory_sync_block(void) { block_synced = ++now; }

void memory_sync_lanes(u32 warp, u32 lanes, int is_whole_warp) {
    now++;
    if (is_whole_warp) {
        warp_synced[warp] = now;
        return;
    }
    for (u32 a = 0; a < WARP_SIZE; a++)
        for (u32 b = 0; b < WARP_SIZE; b++)
            if (lanes >> a & lanes >> b & 1) lanes_synced[warp * WARP_SIZE + a][b] = now;
}

// Could `other` happen at the same time as thread `me`'s present access? Accesses before `since`
// belong to an earlier life of the memory.
static inline int is_concurrent(Access other, u32 me, u32 since) {
    if (other.time < since || other.who == me) return 0;
    if (other.time < block_began) return 1;  // Nothing orders one block after another.
    if (other.time < block_synced) return 0;
    if (other.who / WARP_SIZE != me / WARP_SIZE) return 1;
    return other.time >= warp_synced[ptx_thread / WARP_SIZE] &&
           other.time >= lanes_synced[ptx_thread][other.who % WARP_SIZE];
}

static inline void forbid(Access other, Access mine, u32 since) {
    if (is_concurrent(other, mine.who, since)) ptx_fault("race", mine.site, other.site);
}

static inline void forbid_both(const Accesses *others, Access mine, u32 since) {
    forbid(others->latest, mine, since);
    forbid(others->earlier, mine, since);
}

// Keeps, besides the new access, whichever old one is harder to synchronise with.
static inline void remember(Accesses *accesses, Access mine, u32 since) {
    Access latest = accesses->latest, earlier = accesses->earlier;
    if (latest.time >= since && latest.who != mine.who) {
        int earlier_is_other_block = earlier.time >= since && earlier.time < block_began;
        int latest_is_my_warp = latest.who / WARP_SIZE == mine.who / WARP_SIZE;
        if (!earlier_is_other_block &&
            !(latest_is_my_warp && is_concurrent(earlier, mine.who, since)))
            accesses->earlier = latest;
    }
    accesses->latest = mine;
}

static inline void check_history(History *history, enum AccessKind kind, int is_shared, int site) {
    Access mine = {now, ptx_block * MAX_THREADS + ptx_thread, site};
    u32 since = is_shared ? block_began : launch_began;
    if (is_shared && kind != WRITE && history->write.time < since)
        ptx_fault("read of uninitialised shared memory", site, NO_SITE);

    forbid(history->write, mine, since);
    if (kind != READ) forbid_both(&history->reads, mine, since);
    if (kind != ATOMIC) forbid_both(&history->atomics, mine, since);

    if (kind == WRITE)
        history->write = mine;
    else
        remember(kind == READ ? &history->reads : &history->atomics, mine, since);
}

void *ptx_access(u64 address, u32 size, enum AccessKind kind, int site) {
    int is_variable = address >> 32 == 0;
    if (running.has_host_pointers && !is_variable) {
        if (running.sectors) meter_access(address, site);
        if (running.dram_sectors) dram_access((void *)address, kind, site);
        return (void *)address;
    }
    u32 shift = is_variable ? VARIABLE_SHIFT : REGION_SHIFT;
    u64 number = address >> shift, offset = address - (number << shift);
    const Region *region = &regions[number <= last_region ? number : 0];
    if (offset + size > region->size)
        ptx_fault(kind == READ ? "out-of-bounds read" : "out-of-bounds write", site, NO_SITE);
    if (offset & (size - 1)) ptx_fault("misaligned access", site, NO_SITE);
    if (region->space == READ_ONLY && kind != READ)
        ptx_fault("write to a read-only array", site, NO_SITE);
    if (region->space == LOCAL) return region->start + ptx_thread * region->size + offset;
    if (running.sectors && region->space != SHARED)
        meter_access(region->metered_address + offset, site);
    if (running.dram_sectors && region->space != SHARED)
        dram_access(region->start + offset, kind, site);
    if (!running.checks_races) return region->start + offset;

    History *history = &histories[region->first_history];
    for (u64 i = offset >> region->grain; i <= (offset + size - 1) >> region->grain; i++)
        check_history(&history[i], kind, region->space == SHARED, site);
    return region->start + offset;
}
