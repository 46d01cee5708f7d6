// A Windows program: `compile_hlsl fxc|dxc FILE ENTRY` compiles a compute shader with the arguments that wgpu uses.
// It prints the CPU time in seconds, or fails with the compiler's message.

#define COBJMACROS
#include <windows.h>
#include <d3dcompiler.h>
#include <stdio.h>

// MinGW has no header for DXC. These declare as much of its COM interfaces as is needed, in the order of their methods.
typedef struct {
    const void *bytes;
    SIZE_T length;
    UINT code_page;
} DxcBuffer;

typedef struct DxcResult {
    struct {
        void *unknown[3];
        HRESULT (*GetStatus)(struct DxcResult *, HRESULT *);
        void *GetResult;
        HRESULT (*GetErrorBuffer)(struct DxcResult *, ID3DBlob **);
    } *methods;
} DxcResult;

typedef struct DxcCompiler {
    struct {
        void *unknown[3];
        HRESULT (*Compile)(struct DxcCompiler *, DxcBuffer *, const wchar_t **, UINT, void *, const GUID *, DxcResult **);
    } *methods;
} DxcCompiler;

typedef HRESULT (*DxcCreateInstance)(const GUID *, const GUID *, DxcCompiler **);

static const GUID COMPILER_CLASS = {0x73e22d93, 0xe6ce, 0x47f3, {0xb5, 0xbf, 0xf0, 0x66, 0x4f, 0x39, 0xc1, 0xb0}};
static const GUID COMPILER_INTERFACE = {0x228b4687, 0x5a6a, 0x4730, {0x90, 0x0c, 0x97, 0x02, 0xb2, 0x20, 0x3f, 0x54}};
static const GUID RESULT_INTERFACE = {0x58346cda, 0xdde7, 0x4497, {0x94, 0x61, 0x6f, 0x87, 0xaf, 0x5e, 0x06, 0x59}};

static void *function_in(const char *library, const char *name) {
    void *function = GetProcAddress(LoadLibraryA(library), name);
    if (!function) {
        fprintf(stderr, "%s did not load\n", library);
        exit(1);
    }
    return function;
}

static HRESULT run_fxc(DxcBuffer source, const char *entry, ID3DBlob **message) {
    pD3DCompile compile = function_in("d3dcompiler_47.dll", "D3DCompile");
    ID3DBlob *code;
    return compile(source.bytes, source.length, "l3", NULL, NULL, entry, "cs_5_1", D3DCOMPILE_ENABLE_STRICTNESS, 0, &code, message);
}

static HRESULT run_dxc(DxcBuffer source, const char *entry, ID3DBlob **message) {
    DxcCreateInstance create = function_in("dxcompiler.dll", "DxcCreateInstance");
    wchar_t wide_entry[64] = {0};
    mbstowcs(wide_entry, entry, ARRAYSIZE(wide_entry) - 1);
    const wchar_t *arguments[] = {L"l3", L"-E", wide_entry, L"-T", L"cs_6_0", L"-HV", L"2018", L"-no-warnings", L"-Ges"};
    DxcCompiler *compiler;
    DxcResult *result;
    HRESULT status = create(&COMPILER_CLASS, &COMPILER_INTERFACE, &compiler);
    if (SUCCEEDED(status)) {
        status = compiler->methods->Compile(compiler, &source, arguments, ARRAYSIZE(arguments), NULL, &RESULT_INTERFACE, &result);
    }
    if (SUCCEEDED(status)) {
        result->methods->GetStatus(result, &status);
        result->methods->GetErrorBuffer(result, message);
    }
    return status;
}

static double cpu_seconds(void) {
    // Windows counts in units of 100 ns.
    ULARGE_INTEGER created, ended, in_kernel, in_user;
    GetProcessTimes(GetCurrentProcess(), (FILETIME *)&created, (FILETIME *)&ended, (FILETIME *)&in_kernel, (FILETIME *)&in_user);
    return (in_kernel.QuadPart + in_user.QuadPart) / 1e7;
}

int main(int count, char **arguments) {
    static char text[4 << 20];
    FILE *file = count == 4 ? fopen(arguments[2], "rb") : NULL;
    if (!file) {
        fprintf(stderr, "usage: compile_hlsl fxc|dxc FILE ENTRY\n");
        return 2;
    }
    DxcBuffer source = {text, fread(text, 1, sizeof text, file), CP_UTF8};
    ID3DBlob *message = NULL;
    double started = cpu_seconds();
    HRESULT status = (strcmp(arguments[1], "fxc") == 0 ? run_fxc : run_dxc)(source, arguments[3], &message);
    if (FAILED(status)) {
        fprintf(stderr, "failed with %#lx\n", status);
        if (message) {
            fwrite(ID3D10Blob_GetBufferPointer(message), 1, ID3D10Blob_GetBufferSize(message), stderr);
        }
        return 1;
    }
    printf("%.1f\n", cpu_seconds() - started);
    return 0;
}
