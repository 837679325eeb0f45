// Factorization and substitution by a team, on one matrix of order N with K right-hand sides.

#define A(i, j) matrix[(i) * PITCH + (j)]
#define X(i, c) sides[(i) * SIDES_PITCH + (c)]

// Declares `matrix`, given where the team's matrix was loaded.
#if TEAM == 1
#define MATRIX number *
#define TAKE_MATRIX(loaded) \
    number matrix[N * PITCH]; \
    EACH(e, 0, N * PITCH) matrix[e] = (loaded)[e]
#else
#define MATRIX SPACE number *
#define TAKE_MATRIX(loaded) MATRIX const matrix = loaded
#endif

// Replaces the lower triangle by its factor. Returns 0, or the order of the first minor that is not positive.
DEVICE int factor_cholesky(MATRIX matrix) {
    int code = 0;
    EACH(j, 0, N) {
        const real pivot = RE(A(j, j)), root = sqrt(pivot), inverse = 1 / root;
        if (!code && !(pivot > 0 && pivot < INFINITE)) code = j + 1;
        SPLIT(i, j + 1, N) {
            number sum = A(i, j);
            EACH(k, 0, j) sum = minus(sum, times(A(i, k), conjugate(A(j, k))));
            A(i, j) = sum = scaled(sum, inverse);
            A(i, i) = make_number(RE(A(i, i)) - squared_magnitude(sum), 0);
        }
        TEAM_BARRIER();
        if (LANE == 0) A(j, j) = make_number(root, 0);
    }
    TEAM_BARRIER();
    return code;
}

DEVICE void swap_rows(MATRIX matrix, int k, int other) {
#if TEAM == 1  // Registers cannot be indexed, so every row is asked whether it is the one.
    EACH(i, k + 1, N) EACH(j, 0, N) {
        const number upper = A(k, j), lower = A(i, j);
        A(k, j) = i == other ? lower : upper;
        A(i, j) = i == other ? upper : lower;
    }
#else
    SPLIT(j, 0, N) {
        const number upper = A(k, j);
        A(k, j) = A(other, j);
        A(other, j) = upper;
    }
#endif
}

DEVICE void eliminate_row(MATRIX RESTRICT row, MATRIX RESTRICT pivot_row, int k) {
    if (!equals(pivot_row[k], ZERO)) row[k] = quotient(row[k], pivot_row[k]);
    EACH(j, k + 1, N) row[j] = minus(row[j], times(row[k], pivot_row[j]));
}

// LU with partial pivoting, which swaps the rows of `sides` too. Returns 0, or one more than the first pivot that is
// zero or NaN. `swaps` counts the swaps.
DEVICE int factor_lu(MATRIX matrix, SPACE number *sides, int *swaps) {
    int code = 0;
    EACH(k, 0, N) {
        int best = k;
        real largest = pivot_size(A(k, k));
        EACH(i, k + 1, N) {
            const real size = pivot_size(A(i, k));
            best = size > largest ? i : best;
            largest = size > largest ? size : largest;
        }
        if (!code && !(largest > 0)) code = k + 1;
        *swaps += best != k;
        TEAM_BARRIER();
        swap_rows(matrix, k, best);
        SPLIT(c, 0, K) {
            const number upper = X(k, c);
            X(k, c) = X(best, c);
            X(best, c) = upper;
        }
        TEAM_BARRIER();
        SPLIT(i, k + 1, N) eliminate_row(&A(i, 0), &A(k, 0), k);
        TEAM_BARRIER();
    }
    return code;
}

// Solves with the lower triangle (`forward`) or the upper one, of the matrix or of its adjoint.
DEVICE void substitute(MATRIX RESTRICT matrix, SPACE number *RESTRICT sides, int forward, int adjoint, int unit) {
#define NTH(step) (forward ? (step) : N - 1 - (step))
#define ENTRY(i, j) (adjoint ? conjugate(A(j, i)) : A(i, j))
#define SOLVED(sum, i) (unit ? (sum) : quotient(sum, ENTRY(i, i)))
#if 4 * K >= TEAM  // There are enough columns for the lanes, which then need not wait for one another.
    SPLIT_ROLLED(c, 0, K) EACH(s, 0, N) {
        number sum = X(NTH(s), c);
        EACH(t, 0, s) sum = minus(sum, times(ENTRY(NTH(s), NTH(t)), X(NTH(t), c)));
        X(NTH(s), c) = SOLVED(sum, NTH(s));
    }
#else
    EACH(s, 0, N - 1) {
        SPLIT(t, s + 1, N) for (int c = 0; c < K; c++)
            X(NTH(t), c) = minus(X(NTH(t), c), times(ENTRY(NTH(t), NTH(s)), SOLVED(X(NTH(s), c), NTH(s))));
        TEAM_BARRIER();
    }
    SPLIT(i, 0, N) for (int c = 0; c < K; c++) X(i, c) = SOLVED(X(i, c), i);
#endif
    TEAM_BARRIER();
}
