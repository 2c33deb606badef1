// Preloaded into a program, this makes its wall clock read the nanoseconds in the file SCENARIO_CLOCK.
// The monotonic clock is left alone, so timeouts and the Lease run on real time.
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static const int64_t *nanoseconds;

__attribute__((constructor)) static void map_clock(void) {
    int file = open(getenv("SCENARIO_CLOCK"), O_RDONLY);
    nanoseconds = mmap(NULL, sizeof *nanoseconds, PROT_READ, MAP_SHARED, file, 0);
    if (nanoseconds == MAP_FAILED) {
        abort();
    }
    close(file);
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    if (clock != CLOCK_REALTIME || !nanoseconds) {
        return syscall(SYS_clock_gettime, clock, time);
    }
    int64_t now = __atomic_load_n(nanoseconds, __ATOMIC_SEQ_CST);
    *time = (struct timespec){.tv_sec = now / 1000000000, .tv_nsec = now % 1000000000};
    return 0;
}
