// softmax, the norms and argmax. A team works on one row, whose length is sizes[0]. scalars[0] is the norms' epsilon.

#define ROW_OFFSET(x, j) \
    (x##_core_packed ? (int64)(j) * x##_itemsize : offset_along(&arguments, x##_slot, BATCH_AXES, AXES, j))
#define FETCH(j) ((real)a_load(source + ROW_OFFSET(a, j), 0))

// A lane keeps its ITEMS elements in registers. Longer rows are read again in each pass.
#if ITEMS
#define EACH_OWN(j) UNROLL for (int i = 0, j = LANE; i < ITEMS; i++, j += TEAM) if (j < count)
#define VALUE(j) kept[i]
#else
#define EACH_OWN(j) _Pragma("unroll 4") for (int64 j = LANE; j < count; j += TEAM)
#define VALUE(j) FETCH(j)
#endif

// Halves the team again and again. The statement merges entry `other` of some arrays into entry THREAD.
#define REDUCE(statement) \
    TEAM_BARRIER(); \
    for (int reach = TEAM / 2; reach > 0; reach /= 2) { \
        const int other = THREAD + reach; \
        if (LANE < reach) statement; \
        TEAM_BARRIER(); \
    }

DEVICE real team_total(LOCAL real *partial, real own, int is_maximum) {
    partial[THREAD] = own;
    REDUCE(partial[THREAD] = is_maximum ? GREATER(partial[THREAD], partial[other]) : partial[THREAD] + partial[other]);
    const real total = partial[THREAD - LANE];
    TEAM_BARRIER();
    return total;
}

// Compensated summation, for rows so long that a plain sum would drift.
typedef struct { real total, lost; } Sum;

DEVICE Sum added(Sum sum, real term) {
    const real corrected = ITEMS ? term : term - sum.lost, total = sum.total + corrected;
    Sum result = {total, total - total == 0 ? (total - sum.total) - corrected : 0};
    return result;
}

#define TEAM_SUM(name, term) \
    Sum name##_so_far = {0, 0}; \
    EACH_OWN(j) name##_so_far = added(name##_so_far, term); \
    const real name = team_total(partial, name##_so_far.total, 0)

// As in NumPy, NaN is the largest, and the first of equals wins.
DEVICE int outranks(real x, int64 position, real y, int64 rival) {
    return x != x ? y == y || position < rival : x > y || (x == y && position < rival);
}

KERNEL(rows)(PARAMETERS) {
    SHARED real partial[GROUP_SIZE];
    const int64 count = arguments.sizes[0], row = LESSER(GROUP * TEAMS + TEAM_INDEX, arguments.count - 1);
    const int64 source = BATCH_OFFSET(a, row), target = BATCH_OFFSET(out, row);
    const int exists = GROUP * TEAMS + TEAM_INDEX < arguments.count;
#if ITEMS
    real kept[ITEMS];
    EACH_OWN(j) kept[i] = exists ? FETCH(j) : 0;
#endif

#ifdef ARGMAX
    SHARED int64 positions[GROUP_SIZE];
    real largest = FETCH(0);
    int64 position = 0;
#define CONSIDER(j, value) if (outranks(value, j, largest, position)) largest = value, position = j
#if defined(candidates_slot)  // The second pass over a long row, among the winners of its sizes[1] pieces.
    for (int64 piece = LANE; piece < arguments.sizes[1]; piece += TEAM) {
        const int64 j = candidates_load(BATCH_OFFSET(candidates, row), piece);
        CONSIDER(j, FETCH(j));
    }
#elif IN_PIECES  // The first pass, in which the pieces are the batch's last axis.
    const int64 pieces = arguments.sizes[1];
    _Pragma("unroll 4") for (int64 j = row % pieces * TEAM + LANE; j < count; j += pieces * TEAM)
        CONSIDER(j, FETCH(j));
#else
    EACH_OWN(j) CONSIDER(j, VALUE(j));
#endif
    partial[THREAD] = largest, positions[THREAD] = position;
    REDUCE(if (outranks(partial[other], positions[other], partial[THREAD], positions[THREAD]))
        (partial[THREAD] = partial[other], positions[THREAD] = positions[other]));
    if (exists && LANE == 0) out_store(target, 0, positions[THREAD]);

#elif defined(SOFTMAX)
    real largest = -INFINITE;
    EACH_OWN(j) largest = fmax(largest, VALUE(j));
    largest = team_total(partial, largest, 1);
    TEAM_SUM(total, exp(VALUE(j) - largest));
    const real share = 1 / total;
    EACH_OWN(j) if (exists) WRITE(out, target + ROW_OFFSET(out, j), exp(VALUE(j) - largest) * share);

#else
    // The row is scaled by a power of two, so that its squares stay in range, and epsilon's too.
    real largest = sqrt(arguments.scalars[0]);
    EACH_OWN(j) largest = fmax(largest, fabs(VALUE(j)));
    largest = team_total(partial, largest, 1);
    const real unit = largest > SQUARABLE / (1 << 24) ? 1 / (SQUARABLE * (1 << 30))
                    : largest < (1 << 30) / SQUARABLE ? SQUARABLE * 256 : 1;
#ifdef LAYER_NORM
    TEAM_SUM(total, VALUE(j) * unit);
    const real centre = total / count;
    TEAM_SUM(rest, VALUE(j) * unit - centre);  // what rounding left out of the mean
    const real shift = rest / count;
#define DEVIATION(j) (VALUE(j) * unit - centre - shift)
#else
#define DEVIATION(j) (VALUE(j) * unit)
#endif
    TEAM_SUM(squares, DEVIATION(j) * DEVIATION(j));
    const real spread = hypot(sqrt(squares / count), sqrt(arguments.scalars[0]) * unit), scale = 1 / spread;
    EACH_OWN(j) if (exists) {
        real result = DEVIATION(j) * scale;
#ifdef weight_slot
        result *= (real)weight_load(ROW_OFFSET(weight, j), 0);
#endif
#ifdef bias_slot
        result += (real)bias_load(ROW_OFFSET(bias, j), 0);
#endif
        WRITE(out, target + ROW_OFFSET(out, j), result);
    }
#endif
}
