// Rust's standard library takes random numbers from bcryptprimitives.dll, which Wine 8 lacks. This stands in for it.

#include <windows.h>
#include <ntsecapi.h>

__declspec(dllexport) BOOL WINAPI ProcessPrng(BYTE *bytes, SIZE_T length) {
    return RtlGenRandom(bytes, length);
}
