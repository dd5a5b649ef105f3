// What the scheduler tells the memory checks: which accesses are ordered before which.
#pragma once
#include "runtime.h"

void memory_start_launch(const Launch *launch);
void memory_start_block(void);
void memory_sync_block(void);
void memory_sync_lanes(u32 warp, u32 lanes, int is_whole_warp);
