// A library for LD_PRELOAD that shows Intel's Vulkan driver, ANV, a Tiger Lake GPU. It answers only what the driver asks
// on its way to compiling a pipeline, and can run nothing.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <i915_drm.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xf86drm.h>

enum { INTEL = 0x8086, TIGER_LAKE = 0x9a49 };

// The device has this path, which does not exist. Opening it gives a sparse file that stands for the GPU's memory.
static char node[] = "/fake-i915";
static int memory = -1;

static char *nodes[DRM_NODE_MAX] = {[DRM_NODE_PRIMARY] = node, [DRM_NODE_RENDER] = node};
static drmPciBusInfo bus;
static drmPciDeviceInfo identity = {.vendor_id = INTEL, .device_id = TIGER_LAKE};
static drmDevice device = {nodes, 1 << DRM_NODE_RENDER, DRM_BUS_PCI, {.pci = &bus}, {.pci = &identity}};

int drmGetDevices2(uint32_t flags, drmDevicePtr *devices, int room) {
    if (devices) {
        devices[0] = &device;
    }
    return 1;
}

int drmGetDevice2(int file, uint32_t flags, drmDevicePtr *found) {
    *found = &device;
    return 0;
}

void drmFreeDevice(drmDevicePtr *found) {}

void drmFreeDevices(drmDevicePtr *devices, int count) {}

static int is_device(int file) {
    struct stat given, own;
    return fstat(file, &given) == 0 && fstat(memory, &own) == 0 && given.st_dev == own.st_dev && given.st_ino == own.st_ino;
}

int open64(const char *path, int flags, ...) {
    if (strcmp(path, node) != 0) {
        va_list rest;
        va_start(rest, flags);
        int mode = va_arg(rest, int);
        va_end(rest);
        int (*real)(const char *, int, ...) = dlsym(RTLD_NEXT, "open64");
        return real(path, flags, mode);
    }
    if (memory < 0) {
        memory = memfd_create("fake-i915", 0);
    }
    return ftruncate(memory, 1L << 42) == 0 ? dup(memory) : -1;
}

int stat64(const char *path, struct stat64 *status) {
    if (strcmp(path, node) != 0) {
        int (*real)(const char *, struct stat64 *) = dlsym(RTLD_NEXT, "stat64");
        return real(path, status);
    }
    *status = (struct stat64){0};
    return 0;
}

static int parameter(int name) {
    switch (name) {
    case I915_PARAM_CHIPSET_ID:
        return TIGER_LAKE;
    case I915_PARAM_MMAP_GTT_VERSION:
        return 4;
    case I915_PARAM_CS_TIMESTAMP_FREQUENCY:
        return 12000000;
    default:
        // The others ask whether the kernel has some feature.
        return 1;
    }
}

int ioctl(int file, unsigned long request, ...) {
    va_list rest;
    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    if (!is_device(file)) {
        int (*real)(int, unsigned long, ...) = dlsym(RTLD_NEXT, "ioctl");
        return real(file, request, argument);
    }

    static _Atomic uint32_t handles;
    switch ((uint32_t)request) {
    case DRM_IOCTL_I915_QUERY:
        // The driver then takes the GPU's layout from its own tables.
        errno = EINVAL;
        return -1;
    case DRM_IOCTL_I915_GETPARAM:
        *((drm_i915_getparam_t *)argument)->value = parameter(((drm_i915_getparam_t *)argument)->param);
        break;
    case DRM_IOCTL_GET_CAP:
        ((struct drm_get_cap *)argument)->value = 1;
        break;
    case DRM_IOCTL_I915_GEM_CONTEXT_GETPARAM:
        // The driver asks only for the size of the address space.
        ((struct drm_i915_gem_context_param *)argument)->value = 1L << 48;
        break;
    case DRM_IOCTL_I915_GEM_GET_APERTURE:
        *(struct drm_i915_gem_get_aperture *)argument = (struct drm_i915_gem_get_aperture){1L << 32, 1L << 32};
        break;
    case DRM_IOCTL_SYNCOBJ_CREATE:
        ((struct drm_syncobj_create *)argument)->handle = ++handles;
        break;
    case DRM_IOCTL_I915_GEM_CONTEXT_CREATE:
        ((struct drm_i915_gem_context_create *)argument)->ctx_id = ++handles;
        break;
    case DRM_IOCTL_I915_GEM_CREATE:
        ((struct drm_i915_gem_create *)argument)->handle = ++handles;
        break;
    case DRM_IOCTL_I915_GEM_USERPTR:
        ((struct drm_i915_gem_userptr *)argument)->handle = ++handles;
        break;
    case DRM_IOCTL_I915_GEM_MMAP_OFFSET: {
        // Each buffer gets a GiB of the sparse file.
        struct drm_i915_gem_mmap_offset *mapping = argument;
        mapping->offset = (uint64_t)mapping->handle << 30;
        break;
    }
    }
    return 0;
}
