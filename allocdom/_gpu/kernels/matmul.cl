// out = alpha * a @ b + beta * out. `sizes` are the rows, the columns and the depth, and `scalars` alpha and beta.
// A job covers M x N elements of each result, taking K of the depth at a time. A thread sums a few rows and columns.

#define OWN_ROWS ((M + ROW_LANES - 1) / ROW_LANES)
#define OWN_COLUMNS ((N + COLUMN_LANES - 1) / COLUMN_LANES)
#define ROW(i) (LANE / COLUMN_LANES + (i) * ROW_LANES)
#define COLUMN(j) (LANE % COLUMN_LANES + (j) * COLUMN_LANES)
#define EACH_OWN(i, j) UNROLL for (int i = 0; i < OWN_ROWS; i++) UNROLL for (int j = 0; j < OWN_COLUMNS; j++)

#define LEFT(m, r, c) tiles[(m) * STRIDE + (r) * PITCH + (c)]
#define RIGHT(m, r, c) tiles[(m) * STRIDE + M * PITCH + (r) * N + (c)]
#define PRODUCT(m, r, c) tiles[(m) * STRIDE + (r) * N + (c)]

DEVICE number weighted(number factor, number value) { return equals(factor, ONE) ? value : times(factor, value); }

KERNEL(matmul)(PARAMETERS) {
    WORKING_MEMORY(tiles);
    const int64 rows = arguments.sizes[0], columns = arguments.sizes[1], depth = TILED ? arguments.sizes[2] : K;
    const int64 down = TILED ? (rows + M - 1) / M : 1, across = TILED ? (columns + N - 1) / N : 1;
    const int64 top = GROUP / across % down * M, left = GROUP % across * N;
    BEGIN_JOB(GROUP / (down * across));

    number sums[OWN_ROWS][OWN_COLUMNS];
    EACH_OWN(i, j) sums[i][j] = ZERO;
    for (int64 start = 0; start < depth; start += K) {
        const Window of_a = TILED ? window_at(top, start, rows, depth) : WHOLE;
        const Window of_b = TILED ? window_at(start, left, depth, columns) : WHOLE;
        LOAD(a, M, K, of_a, LEFT(m, r, c) = value);
        LOAD(b, K, N, of_b, RIGHT(m, r, c) = value);
        BARRIER();
        EACH(k, 0, K) EACH_OWN(i, j) {
            const int r = LESSER(ROW(i), M - 1), c = LESSER(COLUMN(j), N - 1);
            sums[i][j] = plus(sums[i][j], times(LEFT(TEAM_INDEX, r, k), RIGHT(TEAM_INDEX, k, c)));
        }
        BARRIER();
    }

    const number alpha = make_number(arguments.scalars[0], arguments.scalars[1]);
    const number beta = make_number(arguments.scalars[2], arguments.scalars[3]);
    const Window of_out = TILED ? window_at(top, left, rows, columns) : WHOLE;
    EACH_OWN(i, j) if (ROW(i) < M && COLUMN(j) < N)
        PRODUCT(TEAM_INDEX, ROW(i), COLUMN(j)) = weighted(alpha, sums[i][j]);
    BARRIER();
    STORE(out, M, N, of_out, ADDS ? plus(PRODUCT(m, r, c), weighted(beta, READ(out, offset))) : PRODUCT(m, r, c));
}
