/* NumPy tells an inner loop nothing about itself, so each loop that we replace needs a function of its own. */

#include <numpy/ndarraytypes.h>

#define TRAMPOLINE_COUNT 80

typedef void (*InnerLoop)(char **args, const npy_intp *lengths, const npy_intp *steps, void *data);

static void (*trampoline_target)(int number, char **args, const npy_intp *lengths, const npy_intp *steps, void *data);

#define TEN(F, t) F(t, 0) F(t, 1) F(t, 2) F(t, 3) F(t, 4) F(t, 5) F(t, 6) F(t, 7) F(t, 8) F(t, 9)
#define ALL(F) TEN(F, 0) TEN(F, 1) TEN(F, 2) TEN(F, 3) TEN(F, 4) TEN(F, 5) TEN(F, 6) TEN(F, 7)
#define DEFINE(tens, ones) \
    static void trampoline_##tens##ones(char **args, const npy_intp *lengths, const npy_intp *steps, void *data) { \
        trampoline_target(10 * tens + ones, args, lengths, steps, data); \
    }
#define NAME(tens, ones) trampoline_##tens##ones,

ALL(DEFINE)
static const InnerLoop trampolines[TRAMPOLINE_COUNT] = {ALL(NAME)};

#undef TEN
#undef ALL
#undef DEFINE
#undef NAME
