// What the scheduler and the memory checks tell the meter.
#pragma once
#include "runtime.h"

void meter_start_launch(const Launch *launch);
void meter_access(u64 address, int site);
void meter_finish_block(void);
