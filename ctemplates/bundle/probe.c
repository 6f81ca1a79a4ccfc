/* How the compiler learns which targets this CPU runs: by the test that a bundle itself makes. */
#include "octavo.h"
#include "simd/cpu.h"

/* NEEDS lists the CPU features that each target needs. */
OCTAVO_API int can_run(int target)
{
    const unsigned needs[] = {NEEDS};
    return !(needs[target] & ~cpu_features());
}
