// The Cholesky factor. An upper one is the adjoint of the lower factor of the adjoint. sizes[2] is check_finite.

#define AT(m, r, c) tiles[(m) * STRIDE + (LOWER ? (r) * PITCH + (c) : (c) * PITCH + (r))]
#define ORIENTED(value) (LOWER ? (value) : conjugate(value))

KERNEL(cholesky)(PARAMETERS) {
    WORKING_MEMORY(tiles);
    SHARED int failed[TEAMS];
    BEGIN_JOB(JOB);
    LOAD(a, N, N, WHOLE, AT(m, r, c) = ORIENTED(value));
    REPORT_SCAN();
    BARRIER();
    SPACE number *const loaded = tiles + TEAM_INDEX * STRIDE;
    TAKE_MATRIX(loaded);
    const int code = factor_cholesky(matrix);
#if TEAM == 1
    EACH(i, 0, N) EACH(j, 0, i + 1) loaded[i * PITCH + j] = A(i, j);
#endif
    if (LANE == 0) failed[TEAM_INDEX] = code;
    if (leads) REPORT(code);
    BARRIER();
    STORE(out, N, N, WHOLE, nan_if(failed[m], (LOWER ? c <= r : r <= c) ? ORIENTED(AT(m, r, c)) : ZERO));
}
