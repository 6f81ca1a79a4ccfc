/* Floats by int8 panels, which are converted as they are read. It gives the bits of multiply_floats. */
#ifndef OCTAVO_CONVERTING_H
#define OCTAVO_CONVERTING_H

#include "kernels/tiles.h"

multiplier KERNEL(multiply_floats_by_int8); /* a step is four floats of each row */

#endif
