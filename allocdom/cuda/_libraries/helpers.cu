// What cuBLAS and cuSOLVER leave undone. Matrices are packed, and an element is PARTS numbers of type REAL.
// Every kernel strides over its items, so any grid of THREADS-wide blocks serves.

typedef long long index_t;

#define THREADS 256
#define LANES 32
#define FOR_EACH(i, count) \
    for (index_t i = blockIdx.x * (index_t)THREADS + threadIdx.x; i < (count); i += gridDim.x * (index_t)THREADS)
#define FOR_EACH_BLOCK(i, count) for (index_t i = blockIdx.x; i < (count); i += gridDim.x)
#define IS_FINITE(x) ((x) - (x) == 0)
#define IMAGINARY(element) (PARTS == 2 ? (element)[PARTS - 1] : 0)

extern "C" __global__ void point_to_each(char **pointers, char *first, index_t step, index_t count) {
    FOR_EACH(i, count) pointers[i] = first + i * step;
}

extern "C" __global__ void flag_nonfinite(int *report, const REAL *values, index_t count) {
    FOR_EACH(i, count) if (!IS_FINITE(values[i])) report[0] = 1;
}

// Gives a matrix the code of its first diagonal element that is NaN or zero, unless it has an earlier one. The
// libraries can carry NaN through and report success. Codes also go into the report, if there is one.
extern "C" __global__ void check_diagonals(int *codes, int *report, const REAL *matrices, index_t n, index_t count,
                                           index_t has_codes) {
    __shared__ int first;
    FOR_EACH_BLOCK(i, count) {
        if (threadIdx.x == 0) first = has_codes && codes[i] ? codes[i] : (int)n + 1;
        __syncthreads();
        for (index_t j = threadIdx.x; j < n; j += THREADS) {
            const REAL *element = matrices + (i * n * n + j * (n + 1)) * PARTS;
            const double size = fabs((double)element[0]) + fabs((double)IMAGINARY(element));
            if (!(size > 0) || (has_codes && !IS_FINITE(size))) atomicMin(&first, (int)j + 1);
        }
        __syncthreads();
        if (threadIdx.x == 0) {
            codes[i] = first > n ? 0 : first;
            if (report && codes[i]) report[1] = 1, report[2 + i] = first;
        }
    }
}

// For iterations, whose codes only say whether they converged.
extern "C" __global__ void report_failures(int *report, const int *codes, index_t count, index_t code) {
    FOR_EACH(i, count) if (codes[i]) report[1] = 1, report[2 + i] = (int)code;
}

// Keeps the `below` diagonals under the main one and the `above` over it, as rows are stored. The rest becomes zero
// or, with `mirror` 1 or -1, the element across the diagonal with its imaginary part times that. A matrix that has a
// code becomes NaN.
extern "C" __global__ void keep_band(REAL *matrices, const int *codes, index_t rows, index_t columns, index_t count,
                                     index_t below, index_t above, index_t mirror, REAL nan) {
    FOR_EACH(lane, count * rows * LANES) {
        const index_t i = lane / LANES / rows, row = lane / LANES - i * rows;
        REAL *matrix = matrices + i * rows * columns * PARTS;
        const int failed = codes && codes[i];
        for (index_t column = lane % LANES; column < columns; column += LANES) {
            REAL *element = matrix + (row * columns + column) * PARTS;
            const REAL *across = matrix + (column * columns + row) * PARTS;
            if (failed || row - column > below || column - row > above) {
                element[0] = failed ? nan : mirror ? across[0] : 0;
                if (PARTS == 2) element[PARTS - 1] = failed ? nan : mirror ? mirror * across[PARTS - 1] : 0;
            } else if (PARTS == 2 && mirror < 0 && row == column) {
                element[PARTS - 1] = 0;
            }
        }
    }
}

// From LU factors. With `logarithms`, the results are signs. The product keeps its exponent apart, so that only the
// result can overflow.
extern "C" __global__ void determinants(double *results, double *logarithms, const REAL *factors, const int *pivots,
                                        index_t n, index_t count) {
    FOR_EACH(i, count) {
        double re = 1, im = 0;
        int exponent = 0, step;
        for (index_t j = 0; j < n; j++) {
            const REAL *element = factors + (i * n * n + j * (n + 1)) * PARTS;
            const double sign = pivots[i * n + j] == j + 1 ? 1 : -1;
            const double x = sign * element[0], y = sign * IMAGINARY(element);
            const double next = PARTS == 2 ? re * x - im * y : re * x;
            im = PARTS == 2 ? re * y + im * x : 0;
            frexp(fmax(fabs(next), fabs(im)), &step);
            re = ldexp(next, -step - 1), im = ldexp(im, -step - 1), exponent += step + 1;
        }
        const double size = hypot(re, im);
        if (logarithms) logarithms[i] = log(size) + exponent * 0.6931471805599453;
        results[i * PARTS] = size == 0 ? 0 : logarithms ? re / size : ldexp(re, exponent);
        if (PARTS == 2) results[i * PARTS + PARTS - 1] = size == 0 ? 0 : logarithms ? im / size : ldexp(im, exponent);
    }
}

// Turns each stored row so that its largest element is real and positive, as on the host. Column r of the
// `partners`, which are stored `paired` elements to a row, takes the opposite turn for row r.
extern "C" __global__ void fix_signs(REAL *vectors, index_t rows, index_t length, index_t count, REAL *partners,
                                     index_t partner_rows, index_t paired) {
    __shared__ double sizes[THREADS];
    __shared__ index_t places[THREADS];
    FOR_EACH_BLOCK(r, count * rows) {
        REAL *vector = vectors + r * length * PARTS;
        const unsigned me = threadIdx.x;
        sizes[me] = 0, places[me] = 0;
        for (index_t j = me; j < length; j += THREADS) {
            const double size = hypot((double)vector[j * PARTS], (double)IMAGINARY(vector + j * PARTS));
            if (size > sizes[me]) sizes[me] = size, places[me] = j;
        }
        for (unsigned half = THREADS / 2; half; half /= 2) {
            __syncthreads();
            const unsigned other = me < half ? me + half : me;
            if (sizes[other] > sizes[me] || (sizes[other] == sizes[me] && places[other] < places[me]))
                sizes[me] = sizes[other], places[me] = places[other];
        }
        __syncthreads();
        const index_t pivot = places[0];
        const double size = sizes[0], c = vector[pivot * PARTS] / size, s = -IMAGINARY(vector + pivot * PARTS) / size;
        __syncthreads();
        const index_t partner_length = partners && r % rows < paired ? partner_rows : 0;
        for (index_t j = me; size > 0 && j < length + partner_length; j += THREADS) {
            REAL *element = j < length ? vector + j * PARTS
                                       : partners + ((r / rows * partner_rows + j - length) * paired + r % rows) * PARTS;
            const double turn = j < length ? s : -s, re = element[0], im = IMAGINARY(element);
            element[0] = (REAL)(re * c - im * turn);
            if (PARTS == 2) element[PARTS - 1] = j == pivot ? 0 : (REAL)(re * turn + im * c);
        }
    }
}
