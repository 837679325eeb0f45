// How a kernel reaches its operands. launching.py defines, for an operand `x`:
//   x_load(offset, part), x_store(offset, part, value)  the real or imaginary part at a byte offset, converted
//   x_parts, x_itemsize, x_slot                         its reals per element, their bytes, and its row of `strides`
//   x_packed, x_core_packed                             whether all of it, or each item of the batch, has no gaps

#define AXES (BATCH_AXES + CORE_AXES)

typedef struct {
    int64 count;     // of the batch
    int64 sizes[3];  // each kernel says what they are
    int64 lengths[AXES], strides[OPERANDS][AXES];
    unsigned multipliers[AXES], shifts[AXES];  // x / length is x * multiplier >> shift, for x under 2^31
    real scalars[4];
} Arguments;

#define UNROLL _Pragma("unroll")
#define READ(x, offset) make_number(x##_load(offset, 0), x##_parts == 2 ? x##_load(offset, x##_parts - 1) : 0)
#define WRITE(x, offset, value) { \
    const number written = value; \
    x##_store(offset, 0, RE(written)); \
    if (x##_parts == 2) x##_store(offset, 1, IM(written)); \
}

// The byte offset of an item, when the axes from `first` to before `stop` are counted through in C order.
DEVICE int64 offset_along(const Arguments *arguments, int slot, int first, int stop, INDEX item) {
    int64 offset = 0;
    UNROLL for (int axis = stop - 1; axis > first; axis--) {
        const INDEX outer = sizeof(INDEX) == 8 ? item / arguments->lengths[axis]
                                               : (uint64)item * arguments->multipliers[axis] >> arguments->shifts[axis];
        offset += (int64)(item - outer * (INDEX)arguments->lengths[axis]) * arguments->strides[slot][axis];
        item = outer;
    }
    return offset + (int64)item * arguments->strides[slot][first];
}

#define BATCH_OFFSET(x, item) offset_along(&arguments, x##_slot, 0, BATCH_AXES, item)

// A team of threads shares one matrix or one row, and a group holds TEAMS of them.
#define LANE ((int)(THREAD % TEAM))
#define TEAM_INDEX ((int)(THREAD / TEAM))

#if TEAM == 1
#define TEAM_BARRIER()
#elif defined(WARP_BARRIER) && 32 % TEAM == 0 && GROUP_SIZE % 32 == 0
#define TEAM_BARRIER() WARP_BARRIER()
#else
#define TEAM_BARRIER() BARRIER()
#endif
