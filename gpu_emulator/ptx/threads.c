// The scheduler. Blocks run one after another, and each thread of a block is a fiber that runs
// until it exits or has to wait for others.
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include "memory.h"
#include "meter.h"

// Not a power of two, or the tops of all the stacks would compete for the same cache lines.
enum { STACK_SIZE = 256 * 1024 + 320 };

// The compiler's own jumps save only three words, and are quicker than the C library's.
// A jump may not stand in the function that set its target, and no caller of such a function may
// count on a register that it seems to leave alone.
typedef void *JumpTarget[5];
#define SWITCHES_FIBERS __attribute__((noipa))
SWITCHES_FIBERS __attribute__((noreturn)) static void jump(JumpTarget target) {
    __builtin_longjmp(target, 1);
}

enum State { READY, AT_BARRIER, AT_WARP_OPERATION, EXITED };

typedef struct {
    enum State state;
    int site;  // Where it is waiting.
    enum WarpOperation operation;
    u32 mask, source_lane, result;
    u64 value;
    JumpTarget *next;  // `start` or `pause`
    void *stack;
    JumpTarget start, pause;
} Thread;

u32 ptx_thread, ptx_threads, ptx_block, ptx_blocks;

static Thread threads[MAX_THREADS];
static JumpTarget scheduler, launcher;
static void (*running_kernel)(const char *parameters);
static _Alignas(16) char running_parameters[8 * 4096];  // A parameter of one byte takes eight.
static Fault *fault_report;
static u32 barrier_votes;

#define FOR_EACH_LANE(lane, lanes) \
    for (u32 rest_ = (lanes), lane; rest_ && (lane = __builtin_ctz(rest_), 1); rest_ &= rest_ - 1)

void ptx_fault(const char *problem, int site, int other_site) {
    *fault_report = (Fault){problem, ptx_block, ptx_thread, site, other_site};
    jump(launcher);
}

// Fibers. A ucontext switch costs a system call, so it is used only once, to get onto a new stack.

SWITCHES_FIBERS static void fiber_main(void) {
    __builtin_setjmp(threads[ptx_thread].start);  // Every later block and launch re-enters here.
    running_kernel(running_parameters);
    threads[ptx_thread].state = EXITED;
    jump(scheduler);
}

static void enter_new_fiber(Thread *thread) {
    static ucontext_t context;
    thread->stack = malloc(STACK_SIZE);
    if (!thread->stack) ptx_fault("no memory for a thread's stack", NO_SITE, NO_SITE);
    getcontext(&context);
    context.uc_stack.ss_sp = thread->stack;
    context.uc_stack.ss_size = STACK_SIZE;
    makecontext(&context, fiber_main, 0);
    setcontext(&context);
}

SWITCHES_FIBERS static void resume(u32 index) {
    ptx_thread = index;
    if (__builtin_setjmp(scheduler)) return;
    Thread *thread = &threads[ptx_thread];
    if (!thread->stack) enter_new_fiber(thread);
    jump(*thread->next);
}

SWITCHES_FIBERS static void suspend(enum State state, int site) {
    Thread *thread = &threads[ptx_thread];
    thread->state = state;
    thread->site = site;
    thread->next = &thread->pause;
    if (!__builtin_setjmp(thread->pause)) jump(scheduler);
}

// Warp operations

u32 ptx_warp(enum WarpOperation operation, u32 mask, u64 value, u32 source_lane, int site) {
    if (!(mask >> LANE & 1)) ptx_fault("lane missing from its own mask", site, NO_SITE);
    Thread *thread = &threads[ptx_thread];
    thread->operation = operation;
    thread->mask = mask;
    thread->value = value;
    thread->source_lane = source_lane;
    suspend(AT_WARP_OPERATION, site);
    return thread->result;
}

static u32 lanes_holding(const Thread *lanes, u32 members, u64 value) {
    u32 found = 0;
    FOR_EACH_LANE(lane, members) found |= (u32)(lanes[lane].value == value) << lane;
    return found;
}

// Completes the operation that `waiter` is in, if all its live members have arrived.
static int complete_warp_operation(u32 warp, u32 live, const Thread *waiter) {
    Thread *lanes = &threads[warp * WARP_SIZE];
    u32 members = waiter->mask & live;
    FOR_EACH_LANE(lane, members) {
        const Thread *member = &lanes[lane];
        if (member->state != AT_WARP_OPERATION || member->operation != waiter->operation ||
            member->mask != waiter->mask)
            return 0;
    }

    dram_next_step();
    u32 common = 0;
    if (waiter->operation == SYNC) memory_sync_lanes(warp, members, members == live);
    if (waiter->operation == BALLOT) common = lanes_holding(lanes, members, 1);
    if (waiter->operation == MATCH_ALL && lanes_holding(lanes, members, waiter->value) == members)
        common = members;

    FOR_EACH_LANE(lane, members) {
        Thread *member = &lanes[lane];
        member->state = READY;
        member->result = common;
        if (member->operation == MATCH_ANY)
            member->result = lanes_holding(lanes, members, member->value);
        if (member->operation == SHUFFLE) {
            ptx_thread = warp * WARP_SIZE + lane;
            if (!(members >> member->source_lane & 1))
                ptx_fault("shuffle from an absent lane", member->site, NO_SITE);
            member->result = lanes[member->source_lane].value;
        }
    }
    return 1;
}

// Runs a warp until none of its lanes can go on without the rest of the block.
static void run_warp(u32 warp, u32 schedule) {
    u32 first = warp * WARP_SIZE;
    for (int progress = 1; progress;) {
        u32 live = 0;
        for (u32 turn = 0; turn < WARP_SIZE; turn++) {
            u32 lane = turn ^ (schedule * 13 % WARP_SIZE);
            if (first + lane >= ptx_threads) continue;
            if (threads[first + lane].state == READY) resume(first + lane);
            if (threads[first + lane].state != EXITED) live |= 1u << lane;
        }
        progress = 0;
        FOR_EACH_LANE(lane, live) {
            if (threads[first + lane].state == AT_WARP_OPERATION)
                progress |= complete_warp_operation(warp, live, &threads[first + lane]);
        }
    }
}

// Blocks

u32 ptx_barrier(u32 vote, int site) {
    threads[ptx_thread].value = vote;
    suspend(AT_BARRIER, site);
    return barrier_votes;
}

// Called when no thread can run. Returns 0 if that is because they have all exited.
static int release_barrier(void) {
    int site = NO_SITE;
    barrier_votes = 0;
    for (ptx_thread = 0; ptx_thread < ptx_threads; ptx_thread++) {
        Thread *thread = &threads[ptx_thread];
        if (thread->state == EXITED) continue;
        if (thread->state == AT_WARP_OPERATION)
            ptx_fault("deadlock in a warp operation", thread->site, NO_SITE);
        if (site != NO_SITE && site != thread->site)
            ptx_fault("divergent barrier", thread->site, site);
        site = thread->site;
        barrier_votes += thread->value;
        thread->state = READY;
    }
    memory_sync_block();
    return site != NO_SITE;
}

static void run_block(u32 schedule) {
    memory_start_block();
    for (u32 i = 0; i < ptx_threads; i++) {
        threads[i].state = READY;
        threads[i].next = &threads[i].start;
    }
    u32 warps = (ptx_threads + WARP_SIZE - 1) / WARP_SIZE;
    do {
        for (u32 turn = 0; turn < warps; turn++)
            run_warp((turn + schedule % warps) % warps, schedule);
    } while (release_barrier());
}

// Different schedules reverse the blocks, rotate the warps and permute the lanes.
void ptx_launch(const Launch *launch, Fault *fault) {
    memcpy(running_parameters, launch->parameters, launch->parameter_bytes);
    running_kernel = launch->kernel;
    fault_report = fault;
    ptx_blocks = launch->blocks;
    ptx_threads = launch->threads;
    if (__builtin_setjmp(launcher)) return;
    memory_start_launch(launch);
    meter_start_launch(launch);
    dram_start_launch(launch);
    for (u32 turn = 0; turn < ptx_blocks; turn++) {
        ptx_block = launch->schedule % 2 ? ptx_blocks - 1 - turn : turn;
        run_block(launch->schedule);
        meter_finish_block();
        dram_finish_block();
    }
    dram_finish_launch();
}
