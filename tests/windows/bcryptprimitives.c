/* Wine 8 lacks this DLL, from which the Rust in pydantic takes its random numbers. */
unsigned char SystemFunction036(void *buffer, unsigned long bytes);

__declspec(dllexport) int ProcessPrng(void *buffer, unsigned long long bytes)
{
    return SystemFunction036(buffer, (unsigned long)bytes);
}
