// Moves matrices between operands and a group's working memory. A job is TEAMS matrices that follow one another in
// the batch. The whole group copies them, so that neighbouring threads touch neighbouring addresses.

// Matrices that are too large for local memory lie in scratch. That is bounded, so the jobs may need several launches,
// and sizes[1] is the first job of this one.
#if IN_SCRATCH
#define SPACE GLOBAL
#define WORKING_MEMORY(name) GLOBAL number *const name = (GLOBAL number *)scratch + GROUP * STRIDE
#define JOB (arguments.sizes[1] + GROUP)
#else
#define SPACE LOCAL
#define WORKING_MEMORY(name) SHARED number name[TEAMS * STRIDE]
#define JOB GROUP
#endif

// `first` is the job's first matrix. Teams past the end of the batch work on zeros, and store nothing.
#define BEGIN_JOB(job) \
    const int64 first = (job) * TEAMS; \
    const unsigned present = (unsigned)LESSER(arguments.count - first, TEAMS); \
    const int leads = LANE == 0 && TEAM_INDEX < present; \
    int finite = 1

// Loops with constant indices let a team of one keep its matrix in registers.
#if UNROLLED
#define EACH(i, start, stop) UNROLL for (int i = (start); i < (stop); i++)
#else
#define EACH(i, start, stop) for (int i = (start); i < (stop); i++)
#endif

// A loop that the team's lanes share.
#if TEAM == 1
#define SPLIT EACH
#else
#define SPLIT SPLIT_ROLLED
#endif

// Counting `done` shows the compiler when there is only one turn.
#define SPLIT_ROLLED(i, start, stop) \
    _Pragma("unroll 1") for (int done = 0, i = (start) + LANE; done < (stop) && i < (stop); done += TEAM, i += TEAM)

// Where a job covers only a tile of each matrix: its corner, and how many rows and columns exist from there on.
typedef struct { int64 top, left, rows, columns; } Window;

DEVICE Window window_at(int64 top, int64 left, int64 rows, int64 columns) {
    Window window = {top, left, rows - top, columns - left};
    return window;
}

#define WHOLE window_at(0, 0, 1 << 30, 1 << 30)

// Element number `e` of the job is in matrix `m`, row `r` and column `c`.
#define EACH_ELEMENT(x, ROWS, COLUMNS, window, statement) \
    UNROLL_TRANSFERS for (unsigned turn = 0; turn * GROUP_SIZE < TEAMS * (ROWS) * (COLUMNS); turn++) { \
        const unsigned size = (ROWS) * (COLUMNS), e = turn * GROUP_SIZE + THREAD % GROUP_SIZE; \
        const unsigned m = e / size, r = e / (COLUMNS) - m * (ROWS), c = e % (COLUMNS); \
        const int exists = e < present * size && (!TILED || (r < (window).rows && c < (window).columns)); \
        const int64 offset = x##_packed ? (first * size + THREAD) * x##_itemsize + turn * (GROUP_SIZE * x##_itemsize) \
            : BATCH_OFFSET(x, first + m) \
              + ((window).top + r) * arguments.strides[x##_slot][BATCH_AXES] \
              + ((window).left + c) * arguments.strides[x##_slot][BATCH_AXES + 1]; \
        statement \
    }

// The statement sees each element as `value`.
#define LOAD(x, ROWS, COLUMNS, window, statement) EACH_ELEMENT(x, ROWS, COLUMNS, window, { \
    const number value = exists ? READ(x, offset) : ZERO; \
    SCAN(value); \
    if (TEAMS * size % GROUP_SIZE == 0 || m < TEAMS) statement; \
})

#define STORE(x, ROWS, COLUMNS, window, expression) \
    EACH_ELEMENT(x, ROWS, COLUMNS, window, if (exists) WRITE(x, offset, expression))

// report[0] says that an input is not finite, and report[1] that a matrix has failed.
#if IS_FLOAT
#define SCAN(value) finite &= is_finite(value)
#define REPORT_SCAN() if (!finite && arguments.sizes[2]) report[0] = 1
#else
#define SCAN(value)
#endif

// A positive code is a failure. An `_ex` form returns every code. The others write only failures, into the report.
#define REPORT(code) { \
    if (code || !RAISES) info_store(BATCH_OFFSET(info, first + TEAM_INDEX), 0, code); \
    if (code && RAISES) report[1] = 1; \
}
