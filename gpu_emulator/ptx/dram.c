// Counts the sectors that cross between the GPU's one shared cache and its DRAM. See metering.py.
//
// Blocks are executed one after another, so each only notes the sectors that it asks for. The notes
// of as many blocks as the GPU holds are then played to the cache in turns.
#include <stdlib.h>
#include <string.h>

#include "meter.h"

enum { WAYS = 8, DIRTY = 1, REQUESTS_IN_A_TURN = 4, RECENT_SHIFT = 15 };

typedef struct {
    u32 tag;  // The sector's number, times two.
    u32 site : 30, kind : 2;
} Request;

typedef struct {
    Request *requests;
    u64 count, capacity, played;
} Trace;

static const Launch *traced;

// The resident blocks come first, and then the one that is being executed.
static Trace *traces;
static u32 n_traces, n_resident, turn;

// Each set has its most recently used tag first.
static u32 (*sets)[WAYS];
static u64 n_sets;

// The lanes of a warp take turns here, but move together on a GPU. So between two warp operations a
// sector is asked for once, however far apart the lanes' accesses to it lie.
static struct {
    u32 request, step;
} recent[1 << RECENT_SHIFT];
static u32 step = 1;

static void *resized(void *memory, u64 size) {
    if (!(memory = realloc(memory, size))) ptx_fault("no memory for the meter", NO_SITE, NO_SITE);
    return memory;
}

void dram_start_launch(const Launch *launch) {
    traced = launch;
    if (!launch->dram_sectors) return;
    if (n_sets != launch->cache_sectors / WAYS) {
        n_sets = launch->cache_sectors / WAYS;
        sets = memset(resized(sets, n_sets * sizeof *sets), 0, n_sets * sizeof *sets);
    }
    if (n_traces < launch->resident_blocks) {
        traces = resized(traces, launch->resident_blocks * sizeof *traces);
        while (n_traces < launch->resident_blocks) traces[n_traces++] = (Trace){0};
    }
    n_resident = turn = traces[0].count = traces[0].played = 0;
}

void dram_next_step(void) { step++; }

void dram_access(const void *address, enum AccessKind kind, int site) {
    u32 tag = (u64)address >> SECTOR_SHIFT << 1, request = tag | (kind != READ);
    u32 place = request * 0x9E3779B1u >> (32 - RECENT_SHIFT);
    if (recent[place].request == request && recent[place].step == step) return;
    recent[place].request = request;
    recent[place].step = step;
    Trace *trace = &traces[n_resident];
    if (trace->count == trace->capacity) {
        trace->capacity = 2 * trace->capacity + 256;
        trace->requests = resized(trace->requests, trace->capacity * sizeof(Request));
    }
    trace->requests[trace->count++] = (Request){tag, site, kind};
}

// A read that misses fetches its sector. A sector that becomes dirty will be written back once.
static void play(Request request) {
    u32 *set = sets[(request.tag * 0x9E3779B97F4A7C15ull >> 32) * n_sets >> 32], way = 0;
    while (way < WAYS - 1 && (set[way] & ~DIRTY) != request.tag) way++;
    int is_hit = (set[way] & ~DIRTY) == request.tag;
    u32 was_dirty = is_hit & set[way], writes = request.kind != READ;
    traced->dram_sectors[request.site] += (!is_hit && request.kind != WRITE) + (writes & ~was_dirty);
    memmove(set + 1, set, way * sizeof *set);
    set[0] = request.tag | was_dirty | writes;
}

static void play_until(u32 most_resident) {
    while (n_resident > most_resident) {
        Trace *trace = &traces[turn %= n_resident];
        for (int i = 0; i < REQUESTS_IN_A_TURN && trace->played < trace->count; i++)
            play(trace->requests[trace->played++]);
        if (trace->played < trace->count) {
            turn++;
            continue;
        }
        Trace finished = *trace;
        *trace = traces[--n_resident];
        traces[n_resident] = finished;
    }
    traces[n_resident].count = traces[n_resident].played = 0;
}

void dram_finish_block(void) {
    if (!traced->dram_sectors) return;
    step++;
    n_resident++;
    play_until(traced->resident_blocks - 1);
}

void dram_finish_launch(void) {
    if (traced->dram_sectors) play_until(0);
}
