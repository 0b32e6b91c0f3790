// CUPTI's callbacks come here first. Those that need no Python end here, since each call of it waits for the GIL.
#define _GNU_SOURCE
#include <fenv.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { DRIVER = 1, RESOURCE = 3, NVTX = 5 };  // callback domains
enum { MODULE_LOADED = 6, MODULE_LAUNCHED = 8 };
enum { FOR_PYTHON = 1, TIMED = 2, RETAINS = 4, RELEASES = 8 };  // what is done with a driver function's calls
enum { FUNCTIONS = 2000, DOMAINS = 64, DEVICES = 64, CALLS = 1 << 16 };

typedef void (*Callback)(void *, int, uint32_t, const void *);
typedef struct { const char *function; void *const *parameters; } NvtxData;
typedef struct {
  int site; const char *function; const int *parameters, *status;
  const void *symbol, *context; uint32_t context_id; void *shared; uint32_t correlation;
} DriverData;
typedef struct { uint32_t function, thread; uint64_t start, end, correlation; } Call;
typedef struct { uint32_t id; size_t size; const char *cubin; } Module;
typedef struct { void *context, *handle; const Module *module; } ResourceData;
typedef struct Cubin { struct Cubin *earlier; size_t size; char *copy; Module of; } Cubin;

// callback_filter.py sets these.
volatile uint8_t cuptiprof_driver_functions[FUNCTIONS];
volatile uint8_t cuptiprof_takes_domain[FUNCTIONS];  // the NVTX functions whose first argument is a domain
void *volatile cuptiprof_ignored_domains[DOMAINS];   // up to the first null
volatile int cuptiprof_clock = CLOCK_REALTIME;       // which activity records use too
volatile int cuptiprof_process;                      // that has subscribed

_Atomic int cuptiprof_references[DEVICES];  // to each GPU's primary context. Python reads these
Cubin *_Atomic cuptiprof_latest_cubin;      // and takes the copies out of this list

uint64_t cuptiprof_now(void) {
  struct timespec now;
  clock_gettime(cuptiprof_clock, &now);
  return now.tv_sec * 1000000000ull + now.tv_nsec;
}

// A ring. Call number n is whole once `numbers` has n + 1 in its place.
static Call calls[CALLS];
static _Atomic uint64_t numbers[CALLS], written;
static uint64_t taken;

static void time_call(uint32_t function, const DriverData *data) {
  static _Thread_local Call call;
  call.end = cuptiprof_now();
  if (!data->site) {
    call.function = function, call.start = call.end, call.correlation = data->correlation;
    if (!call.thread) call.thread = syscall(SYS_gettid);
  } else if (call.function == function) {
    uint64_t number = written++;
    calls[number % CALLS] = call, numbers[number % CALLS] = number + 1;
    call.function = 0;
  }
}

// The first retain makes the context, with a lock held that a thread of the program may await while it holds the GIL.
static void count_reference(const DriverData *data, int retains) {
  if (!data->site || *data->status) return;
  unsigned device = data->parameters[retains ? 2 : 0];  // a retain's follows a pointer
  if (device < DEVICES && (retains || cuptiprof_references[device])) cuptiprof_references[device] += retains ? 1 : -1;
}

// The runtime loads modules with such a lock held too. Two threads may both copy one, which does no harm.
static void copy_cubin(const Module *module) {
  for (const Cubin *each = cuptiprof_latest_cubin; each; each = each->earlier)
    if (each->of.id == module->id && each->of.cubin == module->cubin && each->of.size == module->size) return;
  char *copy = module->cubin ? malloc(module->size) : 0;
  Cubin *added = copy ? malloc(sizeof *added) : 0;
  if (!added) return free(copy);
  *added = (Cubin){cuptiprof_latest_cubin, module->size, memcpy(copy, module->cubin, module->size), *module};
  while (!atomic_compare_exchange_weak(&cuptiprof_latest_cubin, &added->earlier, added)) continue;
}

static int is_ignored(const NvtxData *data) {
  for (int place = 0; place < DOMAINS && cuptiprof_ignored_domains[place]; place++)
    if (cuptiprof_ignored_domains[place] == data->parameters[0]) return 1;
  return 0;
}

void cuptiprof_filter(Callback python, int domain, uint32_t function, const void *data) {
  int wanted = domain == DRIVER && function < FUNCTIONS ? cuptiprof_driver_functions[function] : FOR_PYTHON;
  int is_entry = wanted & TIMED && !*(const int *)data;
  if (domain == NVTX && function < FUNCTIONS && cuptiprof_takes_domain[function] && is_ignored(data)) return;
  if (domain == RESOURCE && (function == MODULE_LOADED || function == MODULE_LAUNCHED))
    return copy_cubin(((const ResourceData *)data)->module);
  if (wanted & TIMED && !is_entry) time_call(function, data);
  if (wanted & (RETAINS | RELEASES)) count_reference(data, wanted & RETAINS);
  if (wanted & RETAINS && getpid() != cuptiprof_process) wanted |= FOR_PYTHON;  // which names a forked child
  if (wanted & FOR_PYTHON) {
    fenv_t programs;  // which may trap on what Python and CUPTI do with NaN, and must keep its flags
    fegetenv(&programs), fesetenv(FE_DFL_ENV);
    python(0, domain, function, data);
    fesetenv(&programs);
  }
  if (is_entry) time_call(function, data);
}

// Copies out the calls that have ended since the last time, or the latest CALLS of them. For one thread at a time.
int cuptiprof_take_calls(Call *out) {
  int count = 0;
  if (written - taken > CALLS) taken = written - CALLS;
  while (count < CALLS && numbers[taken % CALLS] == taken + 1) out[count++] = calls[taken++ % CALLS];
  return count;
}
