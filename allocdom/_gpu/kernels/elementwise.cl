// out = EXPRESSION, of any `x` and `y`. Every element is an item of the batch.

#if IS_FLOAT && !IS_COMPLEX
// x * share, where -inf * 0 is the limit, 0.
DEVICE real gated(real x, real share) { return share == 0 ? -(real)0 : x * share; }
DEVICE real sigmoid(real x) { return 1 / (1 + exp(-x)); }
#endif

#define OFFSET(x) (x##_packed ? (int64)item * x##_itemsize : BATCH_OFFSET(x, item))

KERNEL(elementwise)(PARAMETERS) {
    // A thread loads all its items before it stores any, so that the loads overlap.
    const int64 first = GROUP * (GROUP_SIZE * ITEMS) + THREAD;
    number results[ITEMS];
    UNROLL for (int i = 0; i < ITEMS; i++) {
        const INDEX item = LESSER(first + i * GROUP_SIZE, arguments.count - 1);
        const int exists = first + i * GROUP_SIZE < arguments.count;
#ifdef a_slot
        const number x = exists ? READ(a, OFFSET(a)) : ONE;
#endif
#ifdef b_slot
        const number y = exists ? READ(b, OFFSET(b)) : ONE;
#endif
        results[i] = EXPRESSION;
    }
    UNROLL for (int i = 0; i < ITEMS; i++) {
        const INDEX item = first + i * GROUP_SIZE;
        if (first + i * GROUP_SIZE < arguments.count) WRITE(out, OFFSET(out), results[i]);
    }
}
