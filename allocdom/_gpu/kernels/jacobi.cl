// eigh and svd by one-sided Jacobi rotations, which make the N columns of an M x N matrix orthogonal (M >= N).
// sizes[2] is check_finite.
//
// svd: the identity lies under the matrix and is rotated with it. The columns become the left vectors times the
// singular values, and the identity becomes the right vectors. A wide matrix is loaded as its adjoint.
//
// eigh: the matrix is shifted until it is positive definite, so that its singular vectors are its eigenvectors. An
// unshifted copy lies under it, from which each eigenvalue is taken as a Rayleigh quotient.

#define MOST_SWEEPS 40
#define AT(m, c, r) tiles[(m) * STRIDE + (c) * PITCH + (r)]
#define G(c, r) columns[(c) * PITCH + (r)]
#define ROTATED (IS_EIGH || !VECTORS ? M : M + N)

// The matrix is scaled so that its largest entry is near 1 / EPSILON^2. No square overflows then, and a column whose
// norm is under 1 is too small to matter.
#define SCALED_EXPONENT (-2 * exponent_of(EPSILON))

DEVICE number inner_product(LOCAL const number *p, LOCAL const number *q, int count) {
    number sum = ZERO;
    for (int r = 0; r < count; r++) sum = plus(sum, times(conjugate(p[r]), q[r]));
    return sum;
}

DEVICE real norm_of(LOCAL const number *p, int count) { return sqrt(RE(inner_product(p, p, count))); }

DEVICE void divide_by(LOCAL number *p, int count, real divisor) {
    for (int r = 0; r < count; r++) p[r] = over(p[r], divisor);
}

// Returns whether the columns were further from orthogonal than rounding explains.
DEVICE int rotate_pair(LOCAL number *RESTRICT p, LOCAL number *RESTRICT q) {
    real first = 0, second = 0;
    number product = ZERO;
    EACH(r, 0, M) {
        first += squared_magnitude(p[r]);
        second += squared_magnitude(q[r]);
        product = plus(product, times(conjugate(p[r]), q[r]));
    }
    const real size = magnitude(product), rounding = EPSILON * sqrt(first) * sqrt(second);
    if (!(first >= 1 && second >= 1 && 4 * size > rounding)) return 0;
    const real gap = (second - first) / 2, divisor = gap + copysign(hypot(gap, size), gap);
    const number tangent = over(product, divisor);
    const real cosine = 1 / sqrt(1 + squared_magnitude(tangent));
    const number sine = scaled(tangent, cosine);
    EACH(r, 0, ROTATED) {
        const number x = p[r], y = q[r];
        p[r] = minus(scaled(x, cosine), times(conjugate(sine), y));
        q[r] = plus(scaled(y, cosine), times(sine, x));
    }
    return size > (2 + sqrt((real)M)) * rounding;
}

// Each column meets each other once, as in a round-robin tournament. With an odd N, one sits out each round.
DEVICE int sweep_columns(LOCAL number *columns, int active) {
    const int rounds = N - 1 + N % 2;
    int changed = 0;
    _Pragma("unroll 1") for (int turn = 0; turn < rounds; turn++) {
        _Pragma("unroll 1") for (int pair = N % 2 + LANE; active && pair < (N + 1) / 2; pair += TEAM) {
            const int p = (turn + pair) % rounds, q = pair ? (turn + rounds - pair) % rounds : N - 1;
            changed |= rotate_pair(&G(p, 0), &G(q, 0));
        }
        TEAM_BARRIER();
    }
    return changed;
}

// Scales the matrix, and fills in what lies under it. Returns the exponent of the scale. A matrix that is not finite
// becomes zero.
DEVICE int prepare_columns(LOCAL number *columns, int *code) {
    real largest = 0;
    for (int c = 0; c < N; c++) for (int r = IS_EIGH ? c : 0; r < M; r++) {
        const number entry = IS_EIGH && r == c ? make_number(RE(G(c, r)), 0) : G(c, r);
        largest = fmax(largest, larger_part(entry));
        *code |= !is_finite(entry);
    }
    const int exponent = SCALED_EXPONENT - exponent_of(largest);
    TEAM_BARRIER();
#if IS_EIGH
    SPLIT(c, 0, N) for (int r = 0; r < N; r++) {
        const number entry = r == c ? make_number(RE(G(c, c)), 0) : r > c ? G(c, r) : conjugate(G(r, c));
        G(c, M + r) = *code ? ZERO : shifted(entry, exponent);
    }
    TEAM_BARRIER();
    real squares = 0, largest_sum = 0;
    for (int c = 0; c < N; c++) {
        real sum = 0;
        for (int r = 0; r < N; r++) sum += pivot_size(G(c, M + r)), squares += squared_magnitude(G(c, M + r));
        largest_sum = fmax(largest_sum, sum);
    }
    const real shift = 2 + fmin(sqrt(squares), largest_sum) * 5 / 4;  // Both are bounds on the eigenvalues.
    SPLIT(c, 0, N) for (int r = 0; r < N; r++) G(c, r) = plus(G(c, M + r), make_number(r == c ? shift : 0, 0));
#else
    SPLIT(c, 0, COLUMNS) {
        for (int r = 0; r < M; r++) G(c, r) = *code || c >= N ? ZERO : shifted(G(c, r), exponent);
        for (int r = M; r < ROTATED; r++) G(c, r) = make_number(r - M == c, 0);
    }
#endif
    return exponent;
}

// Makes a column a unit vector, or zero if it is too small to matter. Returns its eigenvalue or singular value.
DEVICE real finish_column(LOCAL number *columns, int c) {
    const real norm = norm_of(&G(c, 0), M);
    divide_by(&G(c, 0), M, norm >= 1 ? norm : INFINITE);
#if IS_EIGH
    real value = 0;
    for (int r = 0; r < N; r++) value += RE(times(conjugate(G(c, r)), inner_product(&G(r, M), &G(c, 0), N)));
    return value;
#else
    const real drift = VECTORS ? norm_of(&G(c, M), N) : 1;  // Rounding has stretched both parts alike.
    divide_by(&G(c, M), ROTATED - M, drift);
    return norm / drift;
#endif
}

// Replaces zero columns by unit vectors that are orthogonal to the rest.
DEVICE void complete_basis(LOCAL number *columns) {
    for (int c = 0; c < COLUMNS; c++) {
        if (norm_of(&G(c, 0), M) > 0) continue;
        int emptiest = 0;
        real least = INFINITE;
        for (int r = 0; r < M; r++) {
            real sum = 0;
            for (int k = 0; k < COLUMNS; k++) sum += squared_magnitude(G(k, r));
            if (sum < least) least = sum, emptiest = r;
        }
        G(c, emptiest) = ONE;
        for (int step = 0; step < 2 * COLUMNS; step++) {  // Twice over, since once leaves rounding errors.
            const int k = step % COLUMNS;
            const number share = k == c ? ZERO : inner_product(&G(k, 0), &G(c, 0), M);
            for (int r = 0; r < M; r++) G(c, r) = minus(G(c, r), times(share, G(k, r)));
        }
        divide_by(&G(c, 0), M, norm_of(&G(c, 0), M));
    }
}

// Turns a column so that the first entry of largest magnitude, from `start` to before `stop`, is real and positive.
DEVICE void fix_sign(LOCAL number *column, int start, int stop) {
    int best = start;
    for (int r = start + 1; r < stop; r++) if (magnitude(column[r]) > magnitude(column[best])) best = r;
    const real size = magnitude(column[best]);
    const number turn = over(conjugate(column[best]), size);
    for (int r = 0; r < ROTATED; r++) column[r] = r == best ? make_number(size, 0) : times(column[r], turn);
}

KERNEL(jacobi)(PARAMETERS) {
    WORKING_MEMORY(tiles);
    SHARED real found[TEAMS][N];
    SHARED int sorted[TEAMS][COLUMNS], failed[TEAMS], last_change[TEAMS + 1];  // The last is for the whole group.
    BEGIN_JOB(GROUP);
    LOCAL number *const columns = tiles + TEAM_INDEX * STRIDE;
#if ADJOINT
    LOAD(a, N, M, WHOLE, AT(m, r, c) = conjugate(value));
#else
    LOAD(a, M, N, WHOLE, AT(m, c, r) = value);
#endif
    REPORT_SCAN();
    if (LANE == 0) last_change[TEAM_INDEX] = last_change[TEAMS] = 0;
    BARRIER();
    int code = 0;
    const int exponent = prepare_columns(columns, &code);

    // A matrix that has converged is left alone, so that its result does not depend on its neighbours.
    int active = 1, group_is_active = 1;
    for (int sweep = 1; sweep <= MOST_SWEEPS && group_is_active; sweep++) {
        BARRIER();
        if (sweep_columns(columns, active)) last_change[TEAM_INDEX] = last_change[TEAMS] = sweep;
        BARRIER();
        active = last_change[TEAM_INDEX] == sweep;
        group_is_active = last_change[TEAMS] == sweep;
    }
    code = code || active ? NOT_CONVERGED : 0;

    SPLIT(c, 0, N) found[TEAM_INDEX][c] = ldexp(finish_column(columns, c), -exponent);
    TEAM_BARRIER();
#if VECTORS && !IS_EIGH
    if (LANE == 0) complete_basis(columns);
    TEAM_BARRIER();
#endif
    SPLIT(c, 0, COLUMNS) {
        int position = c < N ? 0 : c;
        for (int k = 0; k < N && c < N; k++) {
            const real own = found[TEAM_INDEX][c], other = found[TEAM_INDEX][k];
            position += other == own ? k < c : IS_EIGH ? other < own : other > own;
        }
        sorted[TEAM_INDEX][position] = c;
        const int by_lower_part = !IS_EIGH && ADJOINT && c < N;
        if (VECTORS) fix_sign(&G(c, 0), by_lower_part ? M : 0, by_lower_part ? M + N : M);
    }
    if (LANE == 0) failed[TEAM_INDEX] = code;
    if (leads) REPORT(code);
    BARRIER();

#define VECTOR(m, position, r) nan_if(failed[m], AT(m, sorted[m][position], r))
    STORE(values, N, 1, WHOLE, make_number(failed[m] ? NOT_A_NUMBER : found[m][sorted[m][r]], 0));
#if VECTORS && IS_EIGH
    STORE(vectors, N, N, WHOLE, VECTOR(m, c, r));
#elif VECTORS && ADJOINT
    STORE(u, N, N, WHOLE, VECTOR(m, c, M + r));
    STORE(vh, COLUMNS, M, WHOLE, conjugate(VECTOR(m, r, c)));
#elif VECTORS
    STORE(u, M, COLUMNS, WHOLE, VECTOR(m, c, r));
    STORE(vh, N, N, WHOLE, conjugate(VECTOR(m, r, M + c)));
#endif
}
