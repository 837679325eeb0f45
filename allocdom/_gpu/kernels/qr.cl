// QR of an M x N matrix by Householder reflections, with LAPACK's signs. sizes[2] is check_finite.
// The matrix is stored by columns, and the WIDTH columns of Q come after them.

#define STEPS LESSER(M, N)
#define AT(m, c, r) tiles[(m) * STRIDE + (c) * PITCH + (r)]
#define G(c, r) columns[(c) * PITCH + (r)]

// Reflector j is I - tau v v^H. The entry j of v is 1, and the later ones lie under the diagonal in column j.
// Unrolling these loops further makes NVRTC spill registers.
DEVICE void reflect(LOCAL number *RESTRICT x, LOCAL const number *RESTRICT v, int j, number tau) {
    number share = x[j];
    _Pragma("unroll 2") for (int r = j + 1; r < M; r++) share = plus(share, times(conjugate(v[r]), x[r]));
    share = times(tau, share);
    x[j] = minus(x[j], share);
    _Pragma("unroll 2") for (int r = j + 1; r < M; r++) x[r] = minus(x[r], times(v[r], share));
}

// Turns a column into reflector j, and returns its tau. It is scaled first, so that its squares stay in range.
DEVICE number make_reflector(LOCAL number *column, int j) {
    real largest = fabs(IM(column[j])), squares = 0;
    for (int r = j + 1; r < M; r++) largest = fmax(largest, larger_part(column[r]));
    const int exponent = exponent_of(fmax(largest, larger_part(column[j])));
    for (int r = j; r < M; r++) squares += squared_magnitude(shifted(column[r], -exponent));
    const number first = shifted(column[j], -exponent);
    const real diagonal = -copysign(sqrt(squares), RE(first));
    const number gap = minus(first, make_number(diagonal, 0));
    const number inverse = over(conjugate(gap), squared_magnitude(gap));
    const int is_needed = largest > 0 || squares != squares;
    TEAM_BARRIER();
    if (is_needed) SPLIT_ROLLED(r, j, M)
        column[r] = r == j ? make_number(ldexp(diagonal, exponent), 0) : times(shifted(column[r], -exponent), inverse);
    TEAM_BARRIER();
    return is_needed ? over(gap, -diagonal) : ZERO;
}

KERNEL(qr)(PARAMETERS) {
    WORKING_MEMORY(tiles);
    SHARED number taus[TEAMS][STEPS];
    BEGIN_JOB(GROUP);
    LOCAL number *const columns = tiles + TEAM_INDEX * STRIDE;
    LOAD(a, M, N, WHOLE, AT(m, c, r) = value);
    REPORT_SCAN();
    BARRIER();
    for (int j = 0; j < STEPS; j++) {
        const number tau = make_reflector(&G(j, 0), j);
        if (LANE == 0) taus[TEAM_INDEX][j] = tau;
        SPLIT_ROLLED(c, j + 1, N) reflect(&G(c, 0), &G(j, 0), j, conjugate(tau));
        TEAM_BARRIER();
    }
    SPLIT_ROLLED(c, 0, WIDTH) {
        for (int r = 0; r < M; r++) G(N + c, r) = make_number(r == c, 0);
        _Pragma("unroll 1") for (int j = LESSER(c, STEPS - 1); j >= 0; j--)
            reflect(&G(N + c, 0), &G(j, 0), j, taus[TEAM_INDEX][j]);
    }
    BARRIER();
    STORE(upper, HEIGHT, N, WHOLE, r <= c ? AT(m, c, r) : ZERO);
#if WIDTH
    STORE(unitary, M, WIDTH, WHOLE, AT(m, N + c, r));
#elif defined(reflectors_slot)
    STORE(reflectors, N, M, WHOLE, AT(m, r, c));
    STORE(scales, STEPS, 1, WHOLE, taus[m][r]);
#endif
}
