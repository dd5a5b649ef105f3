// Counts the passes through each run, and the cache misses of each site. See metering.py.
#include "meter.h"

#include <stdlib.h>
#include <string.h>

enum { CACHE_SHIFT = 12 };  // 2^12 sectors of 2^5 bytes are 128 KiB.

u32 *ptx_passes;

static const Launch *metered;
static u64 pass_capacity;

// Direct-mapped. An entry that an earlier block left counts as empty.
static struct {
    u64 sector, block;
} cache[1 << CACHE_SHIFT];
static u64 block_number = 1;

void meter_start_launch(const Launch *launch) {
    metered = launch;
    block_number++;
    u64 needed = (u64)launch->threads * launch->run_count;
    if (needed > pass_capacity) {
        free(ptx_passes);
        ptx_passes = malloc(needed * sizeof *ptx_passes);
        pass_capacity = ptx_passes ? needed : 0;
        if (!ptx_passes) ptx_fault("no memory for the meter", NO_SITE, NO_SITE);
    }
    if (launch->warp_passes) memset(ptx_passes, 0, needed * sizeof *ptx_passes);
}

void meter_access(u64 address, int site) {
    u64 sector = address >> SECTOR_SHIFT;
    u32 place = sector * 0x9E3779B97F4A7C15ull >> (64 - CACHE_SHIFT);
    if (cache[place].sector == sector && cache[place].block == block_number) return;
    cache[place].sector = sector;
    cache[place].block = block_number;
    metered->sectors[site]++;
}

static void finish_warp(u32 first_thread, u32 lanes) {
    u32 runs = metered->run_count, *restrict passes = &ptx_passes[first_thread * runs];
    u32 most[runs], total[runs];
    memset(most, 0, sizeof most);
    memset(total, 0, sizeof total);
    for (u32 lane = 0; lane < lanes; lane++, passes += runs)
        for (u32 run = 0; run < runs; run++) {
            most[run] = passes[run] > most[run] ? passes[run] : most[run];
            total[run] += passes[run];
            passes[run] = 0;
        }
    for (u32 run = 0; run < runs; run++) {
        metered->warp_passes[run] += most[run];
        metered->lane_passes[run] += total[run];
    }
}

void meter_finish_block(void) {
    if (!metered->warp_passes) return;
    block_number++;
    for (u32 first = 0; first < ptx_threads; first += WARP_SIZE)
        finish_warp(first, ptx_threads - first < WARP_SIZE ? ptx_threads - first : WARP_SIZE);
}
