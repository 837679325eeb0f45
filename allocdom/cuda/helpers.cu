// What cuBLAS, cuSOLVER and the driver's copies leave undone. NVRTC compiles it on first need, with the types
// defined by the caller. Every kernel strides over its items, so any grid serves.

typedef long long index_t;

#define FOR_EACH(i, count) \
    for (index_t i = blockIdx.x * (index_t)blockDim.x + threadIdx.x; i < (count); i += gridDim.x * (index_t)blockDim.x)

#ifdef TARGET

typedef struct {
    index_t count, ndim, shape[16], target[16], source[16];
} Walk;

// Strides are in bytes. A complex number has two PARTS.
extern "C" __global__ void convert(char *target, const char *source, Walk walk) {
    FOR_EACH(i, walk.count) {
        index_t rest = i, to = 0, from = 0;
        for (int axis = (int)walk.ndim - 1; axis >= 0; axis--) {
            to += rest % walk.shape[axis] * walk.target[axis];
            from += rest % walk.shape[axis] * walk.source[axis];
            rest /= walk.shape[axis];
        }
        const SOURCE *in = (const SOURCE *)(source + from);
        TARGET *out = (TARGET *)(target + to);
        if (TO_BOOL)
            out[0] = in[0] != 0 || in[SOURCE_PARTS - 1] != 0;
        else
            for (int part = 0; part < TARGET_PARTS; part++) out[part] = part < SOURCE_PARTS ? (TARGET)in[part] : 0;
    }
}

#else

// The rest take packed n x n matrices of REAL, with PARTS numbers in an element.

#define IS_FINITE(x) ((x) - (x) == 0)

extern "C" __global__ void point_to_each(char **pointers, char *first, index_t step, index_t count) {
    FOR_EACH(i, count) pointers[i] = first + i * step;
}

extern "C" __global__ void flag_nonfinite(int *flag, const REAL *values, index_t count) {
    FOR_EACH(i, count) if (!IS_FINITE(values[i])) *flag = 1;
}

// potrf can carry NaN through and report success. Any NaN reaches the diagonal.
extern "C" __global__ void check_factors(int *codes, const REAL *factors, index_t n, index_t count) {
    FOR_EACH(i, count) {
        for (index_t j = 0; j < (codes[i] > 0 ? codes[i] - 1 : n); j++)
            if (!IS_FINITE(factors[(i * n * n + j * (n + 1)) * PARTS])) {
                codes[i] = (int)j + 1;
                break;
            }
    }
}

extern "C" __global__ void check_diagonals(int *codes, const REAL *triangles, index_t n, index_t count) {
    FOR_EACH(i, count) {
        codes[i] = 0;
        for (index_t j = n - 1; j >= 0; j--) {
            const REAL *element = triangles + (i * n * n + j * (n + 1)) * PARTS;
            if (!(fabs((double)element[0]) + fabs((double)element[PARTS - 1]) > 0)) codes[i] = (int)j + 1;
        }
    }
}

// Zeroes what is outside the triangle, as rows are stored. A factor that failed becomes NaN.
extern "C" __global__ void clean_factors(REAL *factors, const int *codes, index_t n, index_t count, int lower, REAL nan) {
    FOR_EACH(i, count * n * n * PARTS) {
        index_t row = i / PARTS / n % n, column = i / PARTS % n;
        if (codes[i / PARTS / n / n])
            factors[i] = nan;
        else if (lower ? column > row : column < row)
            factors[i] = 0;
    }
}

extern "C" __global__ void log_determinants(REAL *results, const REAL *factors, index_t n, index_t count) {
    FOR_EACH(i, count) {
        double sum = 0;
        for (index_t j = 0; j < n; j++) sum += log(fabs((double)factors[(i * n * n + j * (n + 1)) * PARTS]));
        results[i] = (REAL)(2 * sum);
    }
}

#endif
