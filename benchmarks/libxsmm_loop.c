/* Batched products of square matrices stored by rows, through the kernels that LIBXSMM generates for their size. */
#include <libxsmm.h>

#define DEFINE_LOOP(name, real, letter)                                                                       \
    void name(const real *a, const real *b, real *c, int n, long count, int threads) {                        \
        const real beta = 0;                                                                                  \
        const int prefetch = LIBXSMM_GEMM_PREFETCH_NONE;                                                      \
        const long size = (long)n * n;                                                                        \
        libxsmm_##letter##mmfunction kernel =                                                                 \
            libxsmm_##letter##mmdispatch(n, n, n, NULL, NULL, NULL, NULL, &beta, NULL, &prefetch);            \
        _Pragma("omp parallel for num_threads(threads)")                                                      \
        for (long i = 0; i < count; i++) kernel(b + i * size, a + i * size, c + i * size); /* by columns */   \
    }

DEFINE_LOOP(multiply_float32, float, s)
DEFINE_LOOP(multiply_float64, double, d)
