// What the scheduler and the memory checks tell the meter.
#pragma once
#include "runtime.h"

enum { SECTOR_SHIFT = 5 };

void meter_start_launch(const Launch *launch);
void meter_access(u64 address, int site);
void meter_finish_block(void);

void dram_start_launch(const Launch *launch);
void dram_access(const void *address, enum AccessKind kind, int site);
void dram_next_step(void);
void dram_finish_block(void);
void dram_finish_launch(void);
