// The PTX instructions that C has no operator for. Translated kernels include this file.
#pragma once
#include "runtime.h"

#define REINTERPRET(From, To, value) (((union { From from; To to; }){.from = (value)}).to)
#define AS_F32(bits) REINTERPRET(u32, float, bits)
#define AS_F64(bits) REINTERPRET(u64, double, bits)
#define BITS_OF_F32(value) REINTERPRET(float, u32, value)
#define BITS_OF_F64(value) REINTERPRET(double, u64, value)
#define JOIN(high, low) ((u64)(high) << 32 | (low))

static inline u64 nonzero(u64 divisor, int site) {
    if (!divisor) ptx_fault("division by zero", site, NO_SITE);
    return divisor;
}

// The most negative number divided by -1 wraps on a GPU, and would kill this process.
static inline s64 signed_quotient(s64 a, s64 b) { return b == -1 ? -a : a / b; }
static inline s64 signed_remainder(s64 a, s64 b) { return b == -1 ? 0 : a % b; }

// What `.ftz` does to a float32 that an instruction reads or writes.
static inline float flush_to_zero(float a) {
    return __builtin_fabsf(a) < 0x1p-126f ? __builtin_copysignf(0, a) : a;
}

// A NaN loses to any number, and -0 is less than +0.
static inline double float_min(double a, double b) {
    if (a == b) return __builtin_signbit(a) ? a : b;
    return a < b || b != b ? a : b;
}

// Like the hardware, keeps only the upper words. The last bits may differ from the hardware's.
static inline double approximate_reciprocal(double a) {
    const u64 upper = 0xffffffff00000000;
    return AS_F64(BITS_OF_F64(1 / AS_F64(BITS_OF_F64(a) & upper)) & upper);
}

// Converts a whole number to the nearest integer that has `width` bits.
static inline u64 saturate(double value, int width, int is_signed, u64 from_nan) {
    u64 largest = ~0ull >> (64 - width + is_signed);
    if (value != value) return from_nan;
    if (value >= (double)largest) return largest;
    if (value >= 0) return (u64)value;
    if (!is_signed) return 0;
    return value <= (double)(s64)~largest ? ~largest : (u64)(s64)value;
}

static inline int highest_bit(u64 a) { return a ? 63 - __builtin_clzll(a) : -1; }

static inline u64 low_bits(u32 count) { return count < 64 ? (1ull << count) - 1 : ~0ull; }

static inline u64 reverse_bits(u64 a) {
    u64 reversed = 0;
    for (int i = 0; i < 64; i++) reversed = reversed << 1 | (a >> i & 1);
    return reversed;
}

static inline u64 extract_unsigned(u64 a, u32 start, u32 length) {
    return start < 64 ? a >> start & low_bits(length) : 0;
}

static inline s64 extract_signed(s64 a, u32 start, u32 length) {
    if (!length) return 0;
    u32 unused = length < 64 ? 64 - length : 0;
    return (s64)((u64)(a >> (start < 64 ? start : 63)) << unused) >> unused;
}

static inline u64 insert_bits(u64 field, u64 into, u32 start, u32 length) {
    if (start >= 64) return into;
    u64 mask = low_bits(length) << start;
    return (into & ~mask) | (field << start & mask);
}

// Each nibble of `selector` picks a byte; its top bit asks for that byte's sign instead.
static inline u32 permute_bytes(u64 bytes, u32 selector) {
    u32 result = 0;
    for (int i = 0; i < 4; i++, selector >>= 4) {
        s8 byte = bytes >> 8 * (selector & 7);
        result |= (u32)(u8)(selector & 8 ? byte >> 7 : byte) << 8 * i;
    }
    return result;
}

// Applies, to each bit, the function of three inputs whose eight outputs are in `table`.
static inline u32 truth_table(u32 a, u32 b, u32 c, u32 table) {
    u32 result = 0;
    for (int row = 0; row < 8; row++)
        if (table >> row & 1)
            result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
    return result;
}

enum ShuffleMode { UP, DOWN, BFLY, IDX };

// The lane that this one reads, or -1 if that is outside its segment of the warp.
static inline int shuffle_source(enum ShuffleMode mode, u32 operand, u32 bounds) {
    int lane = LANE, step = operand & 31, segment = bounds >> 8 & 31;
    int limit = (lane & segment) | (bounds & 31 & ~segment);
    if (mode == UP) return lane - step >= limit ? lane - step : -1;
    int source = mode == DOWN   ? lane + step
                 : mode == BFLY ? lane ^ step
                                : (lane & segment) | (step & ~segment);
    return source <= limit ? source : -1;
}
