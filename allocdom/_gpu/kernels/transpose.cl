// A copy whose source and target run along different axes. `out` has the source's last two axes swapped, and `sizes`
// are the source's. A tile passes through local memory, so that both sides are touched in runs.

KERNEL(transpose)(PARAMETERS) {
    SHARED number tile[N][N + 1];
    const int64 rows = arguments.sizes[0], columns = arguments.sizes[1];
    const int64 down = (rows + N - 1) / N, across = (columns + N - 1) / N;
    const int64 top = GROUP / across % down * N, left = GROUP % across * N;
    const Window of_a = window_at(top, left, rows, columns), of_out = window_at(left, top, columns, rows);
    BEGIN_JOB(GROUP / (down * across));
    LOAD(a, N, N, of_a, tile[r][c] = value);
    BARRIER();
    STORE(out, N, N, of_out, tile[c][r]);
}
