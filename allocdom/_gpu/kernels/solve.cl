// Linear systems and inverses. A job covers K columns of the solution. sizes[0] is how many it has, and sizes[2] is
// check_finite. The matrix is first TRANSPOSED and CONJUGATED, and then a Cholesky method uses its lower triangle.

#define TRIANGULAR 0
#define FACTORED 1  // by Cholesky, already
#define POSITIVE 2
#define GENERAL 3

#define MATRIX_AT(m, r, c) tiles[(m) * STRIDE + (TRANSPOSED ? (c) * PITCH + (r) : (r) * PITCH + (c))]
#define SIDES_AT(m, r, c) tiles[(m) * STRIDE + N * PITCH + (r) * SIDES_PITCH + (c)]

// The caller may vouch for a structure: that the matrix is zero outside a BAND, or that the elements which are
// MIRRORED give the others.
#if defined(BAND)
#define PLACE(value) MATRIX_AT(m, r, c) = r <= c + BAND && c <= r + BAND ? value : ZERO
#elif defined(MIRRORED)
#define PLACE(value) if (MIRRORED) { \
    const number kept = HERMITIAN && r == c ? make_number(RE(value), 0) : value; \
    MATRIX_AT(m, c, r) = HERMITIAN && r != c ? conjugate(kept) : kept; \
    MATRIX_AT(m, r, c) = kept; \
}
#else
#define PLACE(value) MATRIX_AT(m, r, c) = CONJUGATED ? conjugate(value) : value
#endif

DEVICE int solve_system(MATRIX matrix, SPACE number *sides) {
    int code = 0, swaps = 0;
#if METHOD == GENERAL
    code = factor_lu(matrix, sides, &swaps);
    substitute(matrix, sides, 1, 0, 1);
    substitute(matrix, sides, 0, 0, 0);
#else
#if METHOD == POSITIVE
    code = factor_cholesky(matrix);
#elif !UNIT_DIAGONAL
    EACH(i, 0, N) if (!code && !(pivot_size(A(i, i)) > 0)) code = i + 1;
#endif
    substitute(matrix, sides, LOWER, 0, UNIT_DIAGONAL);
#if METHOD != TRIANGULAR
    substitute(matrix, sides, 0, 1, 0);
#endif
#endif
    return code;
}

KERNEL(solve)(PARAMETERS) {
    WORKING_MEMORY(tiles);
    SHARED int failed[TEAMS];
    const int64 strips = TILED ? (arguments.sizes[0] + K - 1) / K : 1;
    BEGIN_JOB(JOB / strips);
    const Window strip = TILED ? window_at(0, JOB % strips * K, N, arguments.sizes[0]) : WHOLE;
    LOAD(a, N, N, WHOLE, PLACE(value));
#ifdef b_slot
    LOAD(b, N, K, strip, SIDES_AT(m, r, c) = value);
#else
    SPLIT(c, 0, K) EACH(r, 0, N) SIDES_AT(TEAM_INDEX, r, c) = make_number(r == strip.left + c, 0);
#endif
    REPORT_SCAN();
    BARRIER();
    TAKE_MATRIX(tiles + TEAM_INDEX * STRIDE);
    const int code = solve_system(matrix, &SIDES_AT(TEAM_INDEX, 0, 0));
    if (LANE == 0) failed[TEAM_INDEX] = code;
    if (leads && strip.left == 0) REPORT(code);
    BARRIER();
    STORE(out, N, K, strip, nan_if(failed[m], SIDES_AT(m, r, c)));
}
