/* Runs a kernel's threads one after another. Those of a block that has barriers take turns on stacks of their own. */
#include <string.h>
#include <ucontext.h>

enum { MOST_THREADS = 1024, STACK = 16 << 10 };
enum { GRID = 0, BLOCK = 3, BLOCK_INDEX = 6, THREAD_INDEX = 9 }; /* in a module's `place` */

static struct { ucontext_t context; int ended; char stack[STACK]; } threads[MOST_THREADS];
static ucontext_t scheduler;
static void (*kernel)(void **);
static void **arguments;
static unsigned current;

void double_barrier(void) { swapcontext(&threads[current].context, &scheduler); }

static void run_thread(void) {
    kernel(arguments);
    threads[current].ended = 1;
}

static void set_index(unsigned *index, const unsigned *size, unsigned long flat) {
    index[0] = flat % size[0];
    index[1] = flat / size[0] % size[1];
    index[2] = flat / size[0] / size[1];
}

/* Returns whether the thread has stopped at a barrier. */
static int resume(unsigned *place, unsigned thread, int starts) {
    if (starts) {
        getcontext(&threads[thread].context);
        threads[thread].context.uc_stack = (stack_t){.ss_sp = threads[thread].stack, .ss_size = STACK};
        threads[thread].context.uc_link = &scheduler;
        threads[thread].ended = 0;
        makecontext(&threads[thread].context, run_thread, 0);
    }
    set_index(place + THREAD_INDEX, place + BLOCK, current = thread);
    if (!threads[thread].ended) swapcontext(&scheduler, &threads[thread].context);
    return !threads[thread].ended;
}

void run_grid(void (*call)(void **), void **parameters, const unsigned *shape, unsigned *place) {
    unsigned count = shape[3] * shape[4] * shape[5];
    kernel = call;
    arguments = parameters;
    memcpy(place, shape, 6 * sizeof *shape);
    for (unsigned long block = 0; block < 1ul * shape[0] * shape[1] * shape[2]; block++) {
        set_index(place + BLOCK_INDEX, place + GRID, block);
        int waits = resume(place, 0, 1);
        for (unsigned thread = 1; thread < count; thread++) {
            set_index(place + THREAD_INDEX, place + BLOCK, thread);
            waits ? (void)resume(place, thread, 1) : call(parameters);
        }
        while (waits) {
            waits = 0;
            for (unsigned thread = 0; thread < count; thread++) waits |= resume(place, thread, 0);
        }
    }
}
