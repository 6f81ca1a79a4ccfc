/* The vector types, for a target header that has defined NATIVE_BYTES.
 *
 * Types that start with n are one register, and take C's operators. Those that start with v have 16 lanes on every
 * target, in as many registers as that needs: so all targets pack weights alike and sum floats in one order.
 */
#ifndef OCTAVO_TYPES_H
#define OCTAVO_TYPES_H

#include "kernels/step.h"
#include "layout.h"

enum { LANES = PANEL_COLUMNS, NATIVE_LANES = NATIVE_BYTES / 4, PARTS = LANES / NATIVE_LANES };
/* Where a panel is one register, a tile takes two or four, so that each broadcast of an input serves as many products. */
enum { TILE_PANELS = PARTS == 1 ? 2 : 1, MOST_TILE_PANELS = TILE_PANELS * TILE_PANELS };
enum { SHORT_LANES = NATIVE_BYTES / 2 };

typedef float nf __attribute__((vector_size(NATIVE_BYTES)));
typedef int32_t ni __attribute__((vector_size(NATIVE_BYTES)));
typedef uint32_t nu __attribute__((vector_size(NATIVE_BYTES))); /* for sums that may wrap */
typedef uint8_t nb __attribute__((vector_size(NATIVE_BYTES)));
typedef uint16_t nh __attribute__((vector_size(NATIVE_BYTES / 2))); /* float16, as bits */
typedef int16_t ns __attribute__((vector_size(NATIVE_BYTES)));

typedef struct { nf part[PARTS]; } vf;
typedef struct { nu part[PARTS]; } vi;
typedef uint8_t vb __attribute__((vector_size(LANES)));

/* Runs a statement once for each register, with the constant `i`. Unlike a loop, this never leaves them in memory. */
#define AT_PART(index, ...) { enum { i = index }; __VA_ARGS__; }
#if NATIVE_BYTES == 64
#define FOR_PARTS(...) AT_PART(0, __VA_ARGS__)
#elif NATIVE_BYTES == 32
#define FOR_PARTS(...) AT_PART(0, __VA_ARGS__) AT_PART(1, __VA_ARGS__)
#else
#define FOR_PARTS(...) AT_PART(0, __VA_ARGS__) AT_PART(1, __VA_ARGS__) AT_PART(2, __VA_ARGS__) AT_PART(3, __VA_ARGS__)
#endif
#define RETURN_PARTS(type, ...) type result; FOR_PARTS(result.part[i] = (__VA_ARGS__)) return result

/* Unaligned access to any vector or number. */
#define PACKED(type) struct __attribute__((packed, may_alias)) { type value; }
#define LOAD(type, address) (((const PACKED(type) *)(const void *)(address))->value)
#define STORE(type, address, v) (((PACKED(type) *)(void *)(address))->value = (v))

#ifdef __clang__
#pragma clang diagnostic ignored "-Wpass-failed" /* it also warns of a loop that it has removed */
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 256")
#endif

/* Hides how an address was made, so that the compiler uses offsets from it, not a register for each. */
#define OPAQUE(pointer) __asm__("" : "+r"(pointer))

#endif
