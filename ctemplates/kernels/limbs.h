/* Products of int16 as products of their two bytes, or limbs:
 *
 *     (256 xh + xl)(256 wh + wl) = 65536 xh wh + 256 (xh wl + xl wh) + xl wl.
 *
 * Arm's dot products of bytes are 8 to 16 times as quick as its products of int16, so four of them cost less than one.
 * The sums are those of multiply_int16, modulo 2^32, if no weight is above 32639: its low limb is taken as signed.
 */
#ifndef OCTAVO_LIMBS_H
#define OCTAVO_LIMBS_H

#include "kernels/tiles.h"

multiplier KERNEL(multiply_int16_by_limbs);

#endif
