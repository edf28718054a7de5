// A stand-in for NVML with two GPUs. The second one's memory is this process's heap, where the dry
// driver allocates. STAND_IN_NVML chooses the machine: host, container, wddm, mig or blind.
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef unsigned long long u64;
typedef struct { unsigned pid; u64 used; unsigned gpu_instance, compute_instance; } Process;
typedef struct { u64 total, free, used; } Memory;
enum { OTHER = 1, OURS, INSTANCE, NOT_SUPPORTED = 3, NO_PERMISSION, NOT_FOUND = 6 };

static int is(const char *machine) { return !strcmp(getenv("STAND_IN_NVML"), machine); }
static u64 used(long gpu) {
  struct mallinfo2 heap = mallinfo2();
  return gpu == OTHER || is("blind") ? 0 : (heap.uordblks + heap.hblkhd) >> 21 << 21;
}

int nvmlInit_v2(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *gpu) { *gpu = index + 1; return 0; }
int nvmlDeviceGetUUID(long gpu, char *text, unsigned size) {
  snprintf(text, size, "%s-%ld", gpu == INSTANCE ? "MIG" : "GPU", gpu);
  return 0;
}
int nvmlDeviceGetMaxMigDeviceCount(long gpu, unsigned *count) {
  *count = is("mig") && gpu == OURS ? 7 : 0;
  return 0;
}
int nvmlDeviceGetMigDeviceHandleByIndex(long gpu, unsigned index, long *instance) {
  *instance = INSTANCE;
  return index == 2 ? 0 : NOT_FOUND;
}
int nvmlDeviceGetMemoryInfo(long gpu, Memory *memory) {
  memory->used = (1 << 30) + used(gpu);
  return is("mig") && gpu == OURS ? NO_PERMISSION : 0;
}
int nvmlDeviceGetComputeRunningProcesses_v3(long gpu, unsigned *count, Process *list) {
  *count = 2;
  list[0] = (Process){getpid() + 1, 1 << 30};
  list[1] = (Process){getpid() + (is("container") ? 2 : 0), is("wddm") ? -1 : used(gpu)};
  return is("mig") && gpu == OURS ? NO_PERMISSION : 0;
}
int nvmlDeviceGetGraphicsRunningProcesses_v3(long gpu, unsigned *count, Process *list) {
  return nvmlDeviceGetComputeRunningProcesses_v3(gpu, count, list);
}
int nvmlDeviceGetClockInfo(long gpu, int clock, unsigned *mhz) {
  *mhz = gpu != OURS ? 210 : clock == 2 ? 5001 : 1590;
  return 0;
}
int nvmlDeviceGetTemperature(long gpu, int sensor, unsigned *celsius) { *celsius = 71; return 0; }
int nvmlDeviceGetPerformanceState(long gpu, int *state) { *state = 0; return 0; }
int nvmlDeviceGetCurrentClocksThrottleReasons(long gpu, u64 *bits) { *bits = 0x26; return 0; }
