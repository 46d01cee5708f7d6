/* A stand-in for libcuda.so.1, whose "device memory" is the host's. It shares memory with lavapipe.
 *
 * It is as strict as NVIDIA's driver may be. A copy is made only when its stream is waited for, and it is
 * refused if it crosses the edge of a known allocation, or if the thread has no context. */

#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_CONTEXT = 201 };
enum { MOST_COPIES = 1 << 16, MOST_ALLOCATIONS = 64 };

typedef struct { char *to; const char *from; size_t bytes; void *stream; } Copy;
typedef struct { char *start; size_t bytes; } Allocation;
typedef struct { uint64_t kind; int file; } MemoryDescription;
typedef struct { uint64_t at, bytes; } BufferDescription;
/* The file of lavapipe's memory starts with this. */
typedef struct { size_t file_bytes, data_offset; } Header;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Copy pending[MOST_COPIES];
static size_t pending_count;
static Allocation allocations[MOST_ALLOCATIONS];
static _Thread_local int contexts;

/* While the tests set this, no memory is free, and none can be imported. */
int stand_in_is_full;

/* Records an allocation, or forgets it if it has no bytes. */
void stand_in_note(char *start, size_t bytes) {
    pthread_mutex_lock(&lock);
    Allocation *own = allocations;
    while (own->start != (bytes ? NULL : start))
        if (++own == allocations + MOST_ALLOCATIONS) abort();
    *own = (Allocation){bytes ? start : NULL, bytes};
    pthread_mutex_unlock(&lock);
}

static int crosses_an_edge(const char *start, size_t bytes) {
    for (Allocation *own = allocations; own < allocations + MOST_ALLOCATIONS; own++) {
        const char *end = own->start + own->bytes;
        if ((start < own->start && own->start < start + bytes) || (start < end && end < start + bytes)) return 1;
    }
    return 0;
}

int cuMemcpyAsync(char *to, const char *from, size_t bytes, void *stream) {
    if (!contexts) return INVALID_CONTEXT;
    pthread_mutex_lock(&lock);
    int is_valid = pending_count < MOST_COPIES && !crosses_an_edge(to, bytes) && !crosses_an_edge(from, bytes);
    if (is_valid) pending[pending_count++] = (Copy){to, from, bytes, stream};
    pthread_mutex_unlock(&lock);
    return is_valid ? SUCCESS : INVALID_VALUE;
}

int cuStreamSynchronize(void *stream) {
    pthread_mutex_lock(&lock);
    size_t kept = 0;
    for (Copy *copy = pending; copy < pending + pending_count; copy++) {
        if (copy->stream == stream) memcpy(copy->to, copy->from, copy->bytes);
        else pending[kept++] = *copy;
    }
    pending_count = kept;
    pthread_mutex_unlock(&lock);
    return SUCCESS;
}

int cuImportExternalMemory(Header **memory, const MemoryDescription *description) {
    Header header;
    if (stand_in_is_full) return OUT_OF_MEMORY;
    if (pread(description->file, &header, sizeof header, 0) != sizeof header) return INVALID_VALUE;
    *memory = mmap(NULL, header.file_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, description->file, 0);
    return *memory == MAP_FAILED ? INVALID_VALUE : close(description->file);
}

int cuExternalMemoryGetMappedBuffer(char **start, Header *memory, const BufferDescription *buffer) {
    *start = (char *)memory + memory->data_offset + buffer->at;
    stand_in_note(*start, buffer->bytes);
    return SUCCESS;
}

int cuMemGetInfo_v2(size_t *free, size_t *total) {
    *total = (size_t)4 << 30;
    *free = stand_in_is_full ? 0 : *total;
    return SUCCESS;
}

int cuMemFree_v2(char *start) { stand_in_note(start, 0); return SUCCESS; }
int cuDestroyExternalMemory(Header *memory) { return munmap(memory, memory->file_bytes); }

/* These parts of Vulkan are declared here, so that its headers need not be installed. */
int vkCreateInstance(const void *description, const void *allocator, void **instance);
int vkEnumeratePhysicalDevices(void *instance, uint32_t *count, void **devices);
void vkGetPhysicalDeviceProperties2(void *device, void *properties);
typedef struct { uint32_t kind; void *next; } Chain;

/* Gives the UUID of Vulkan's first device, and leaves it as it is if there is none. */
int cuDeviceGetUuid_v2(char *uuid, int device) {
    struct { Chain chain; char *name; uint32_t version; char *engine; uint32_t engine_version, api; }
        application = {.api = 1 << 22 | 1 << 12};
    struct { Chain chain; uint32_t flags; void *application; char rest[32]; }
        description = {{1}, .application = &application};
    struct { Chain chain; char uuid[16], rest[32]; } ids = {{1000071004}};
    struct { Chain chain; char rest[1024]; } properties = {{1000059001, &ids}};
    void *instance, *first;
    uint32_t count = 1;
    if (vkCreateInstance(&description, NULL, &instance) < 0) return SUCCESS;
    if (vkEnumeratePhysicalDevices(instance, &count, &first) < 0 || count == 0) return SUCCESS;
    vkGetPhysicalDeviceProperties2(first, &properties);
    memcpy(uuid, ids.uuid, sizeof ids.uuid);
    return SUCCESS;
}

int cuInit(unsigned flags) { return SUCCESS; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return SUCCESS; }
int cuDevicePrimaryCtxRetain(void **context, int device) { *context = &lock; return SUCCESS; }
int cuCtxPushCurrent_v2(void *context) { contexts++; return SUCCESS; }
int cuCtxPopCurrent_v2(void **context) { contexts--; return SUCCESS; }
int cuCtxSynchronize(void) { return contexts ? SUCCESS : INVALID_CONTEXT; }
int cuThreadExchangeStreamCaptureMode(int *mode) { return SUCCESS; }

int cuGetErrorName(int status, const char **name) {
    *name = status == OUT_OF_MEMORY     ? "CUDA_ERROR_OUT_OF_MEMORY"
            : status == INVALID_CONTEXT ? "CUDA_ERROR_INVALID_CONTEXT"
                                        : "CUDA_ERROR_INVALID_VALUE";
    return SUCCESS;
}
