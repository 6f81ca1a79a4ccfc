/* How the compiler learns what `host` means: by the test that a bundle itself makes. */
#include "octavo.h"
#include "simd/cpu.h"

/* NEEDS lists what each target needs, best first, and the last needs nothing. */
OCTAVO_API int first_runnable(void)
{
    const unsigned needs[] = {NEEDS}, features = cpu_features();
    int index = 0;
    while (needs[index] & ~features)
        index++;
    return index;
}
