/* Doubles of cuBLAS and cuSOLVER. They compute with the LAPACK that the tests hand in, and scribble where the
   real ones may: in the workspace, and in the triangle that a factorization does not use. */
#define AS_STATUS(code) 1 /* The driver's codes mean nothing here, and both libraries know this one. */
#include "double.h"
#include <stdlib.h>
#include <string.h>

enum Routine { GEMM, TRSM, POTRF, GETRF, GETRS, SYEV, GESVD, GEQRF, ORGQR, ROUTINES };
enum { WORKSPACE = 24, BAD_VALUE = 7 };

void (*double_lapack[ROUTINES][4])();

typedef struct { int device; Stream *stream; Point last_use; /* of its state on the device */ } Handle;

/* One matrix, a strided batch, or (with step -1) an array of pointers. */
typedef struct { void *data; int rows, columns, ld; int64_t step; } Matrices;
#define POINTERS -1

typedef struct {
    enum Routine routine;
    int type, count, flags[4];
    Matrices a, b, c;
    int *pivots, *info;
    char *workspace;
    void *values;
    double alpha[2], beta[2];
} Problem;

static size_t size_of(int type) { return (size_t[]){4, 8, 8, 16}[type]; }

static void *matrix(const Problem *p, const Matrices *m, int i) {
    return m->step == POINTERS ? ((void **)m->data)[i] : (char *)m->data + i * m->step * size_of(p->type);
}

static void scribble_on_other_triangle(const Problem *p, char *a) {
    for (int column = 0; column < p->a.rows; column++)
        for (int row = 0; row < p->a.rows; row++)
            if (p->flags[0] ? row > column : row < column)
                memset(a + ((size_t)column * p->a.ld + row) * size_of(p->type), 0xFF, size_of(p->type));
}

/* The complex routines take an array of reals before `info`. */
static void decompose(Problem *p, void (*routine)(), void *a, int i) {
    int m = p->a.rows, n = p->a.columns, length = 70 * (m + n), is_complex = p->type >= 2, one = 1;
    void *work = calloc(length, 16), *reals = calloc(length, 8), *last = is_complex ? reals : p->info + i;
    void *eigenvalues = (char *)p->values + i * n * size_of(p->type % 2);
    char job = p->flags[0];
    if (p->routine == SYEV)
        routine(&"NV"[p->flags[0]], &"LU"[p->flags[1]], &n, a, &p->a.ld, eigenvalues, work, &length, last,
                p->info + i);
    else if (p->routine == GESVD)
        routine(&job, &job, &m, &n, a, &p->a.ld, p->values, p->b.data, p->b.data ? &p->b.ld : &one, p->c.data,
                p->c.data ? &p->c.ld : &one, work, &length, last, p->info);
    else if (p->routine == GEQRF)
        routine(&m, &n, a, &p->a.ld, p->values, work, &length, p->info);
    else
        routine(&m, &n, &p->flags[0], a, &p->a.ld, p->values, work, &length, p->info);
    free(work);
    free(reals);
}

static void run(void *payload) {
    Problem *p = payload;
    void (*routine)() = double_lapack[p->routine][p->type];
    int *f = p->flags, ignored;
    if (p->workspace) memset(p->workspace, 0xFF, WORKSPACE * size_of(p->type));
    for (int i = 0; i < p->count; i++) {
        void *a = matrix(p, &p->a, i), *b = matrix(p, &p->b, i), *c = matrix(p, &p->c, i);
        int *pivots = p->pivots + (size_t)i * p->a.rows, depth = f[0] ? p->a.rows : p->a.columns;
        if (p->routine >= SYEV)
            decompose(p, routine, a, i);
        else if (p->routine == GEMM)
            routine(&"NTC"[f[0]], &"NTC"[f[1]], &p->c.rows, &p->c.columns, &depth, p->alpha, a, &p->a.ld, b, &p->b.ld,
                    p->beta, c, &p->c.ld);
        else if (p->routine == TRSM)
            routine(&"LR"[f[0]], &"LU"[f[1]], &"NTC"[f[2]], &"NU"[f[3]], &p->b.rows, &p->b.columns, p->alpha, a,
                    &p->a.ld, b, &p->b.ld);
        else if (p->routine == POTRF) {
            routine(&"LU"[f[0]], &p->a.rows, a, &p->a.ld, p->info + i);
            scribble_on_other_triangle(p, a);
        } else if (p->routine == GETRF)
            routine(&p->a.rows, &p->a.rows, a, &p->a.ld, pivots, p->info + i);
        else
            routine(&"NTC"[f[0]], &p->a.rows, &p->b.columns, a, &p->a.ld, pivots, b, &p->b.ld, p->info ? p->info : &ignored);
    }
}

static int submit(const char *name, Handle *handle, Problem p, const void *alpha, const void *beta) {
    Range ranges[MOST_RANGES];
    int count = 0;
    size_t size = size_of(p.type);
    if (handle->device != double_device()) return double_violation(1, name, "the handle is of another context");
    if (handle->last_use.stream != double_end_of(handle->stream).stream && !double_has_passed(handle->last_use))
        return double_violation(1, name, "the handle is still in use on another stream");
    for (Matrices *m = &p.a; m <= &p.c; m++) {
        if (!m->data) continue;
        if (m->rows < 1 || m->columns < 1 || m->ld < m->rows || (uint64_t)m->data % (m->step == POINTERS ? 8 : size))
            return double_violation(BAD_VALUE, name, "bad size, leading dimension or alignment");
        uint64_t elements = (p.count - 1) * m->step + (uint64_t)(m->columns - 1) * m->ld + m->rows;
        ranges[count++] = (Range){(uint64_t)m->data, m->step == POINTERS ? 8ull * p.count : elements * size};
    }
    if (p.values) ranges[count++] = (Range){(uint64_t)p.values, 4};
    if (p.pivots) ranges[count++] = (Range){(uint64_t)p.pivots, 4ull * p.count * p.a.rows};
    if (p.info) ranges[count++] = (Range){(uint64_t)p.info, 4ull * p.count};
    if (p.workspace) ranges[count++] = (Range){(uint64_t)p.workspace, WORKSPACE * size};
    for (int i = 0; i < count; i++)
        if (!double_reachable(ranges[i], handle->device)) return double_violation(BAD_VALUE, name, "out of range");
    if (alpha) memcpy(p.alpha, alpha, size);
    if (beta) memcpy(p.beta, beta, size);
    int status = double_enqueue(name, handle->stream, run, &p, sizeof p, ranges, count);
    handle->last_use = double_end_of(handle->stream);
    return status;
}

static int create(Handle **handle) {
    *handle = malloc(sizeof **handle);
    **handle = (Handle){double_device(), NULL};
    return 0;
}

int cublasCreate_v2(Handle **handle) { ENTER_IN_CONTEXT(); return create(handle); }
int cusolverDnCreate(Handle **handle) { ENTER_IN_CONTEXT(); return create(handle); }
int cublasSetStream_v2(Handle *handle, Stream *stream) { ENTER(); handle->stream = stream; return 0; }
int cusolverDnSetStream(Handle *handle, Stream *stream) { ENTER(); handle->stream = stream; return 0; }

#define SUBMIT(type_, alpha_, beta_, ...) \
    { ENTER_IN_CONTEXT(); return submit(__func__, h, (Problem){.type = type_, __VA_ARGS__}, alpha_, beta_); }
#define GEMM_OF(count_, step_a, step_b, step_c) \
    .routine = GEMM, .count = count_, .flags = {ta, tb}, .a = {a, ta ? k : m, ta ? m : k, lda, step_a}, \
    .b = {b, tb ? n : k, tb ? k : n, ldb, step_b}, .c = {c, m, n, ldc, step_c}
#define TRSM_OF(count_, step) \
    .routine = TRSM, .count = count_, .flags = {side, uplo, trans, unit}, \
    .a = {a, side ? n : m, side ? n : m, lda, step}, .b = {b, m, n, ldb, step}

#define ROOM(length) { ENTER(); *length = WORKSPACE; return 0; }

/* cudaDataType numbers the four types 0, 1, 4 and 5. */
#define TYPE_OF(data_type) ((data_type) % 2 + (data_type) / 4 * 2)

int cusolverDnCreateParams(void **parameters) { *parameters = malloc(1); return 0; }

int cusolverDnXsyevBatched_bufferSize(Handle *h, void *parameters, int job, int uplo, int64_t n, int type, void *a,
                                      int64_t lda, int w_type, void *w, int computed, size_t *on_device,
                                      size_t *on_host, int64_t count) {
    ENTER();
    *on_device = WORKSPACE * size_of(TYPE_OF(type)), *on_host = 0;
    return 0;
}

int cusolverDnXsyevBatched(Handle *h, void *parameters, int job, int uplo, int64_t n, int type, void *a, int64_t lda,
                           int w_type, void *w, int computed, void *workspace, size_t on_device, void *host_workspace,
                           size_t on_host, int *info, int64_t count) {
    REQUIRE(computed == type && w_type == type % 2, BAD_VALUE, "the types do not go together");
    SUBMIT(TYPE_OF(type), NULL, NULL, .routine = SYEV, .count = count, .flags = {job, uplo},
           .a = {a, n, n, lda, n * lda}, .values = w, .info = info, .workspace = workspace)
}

#define ROUTINES_FOR(X, T, GQR) \
    int cusolverDn##X##gesvd_bufferSize(Handle *h, int m, int n, int *length) ROOM(length) \
    int cusolverDn##X##geqrf_bufferSize(Handle *h, int m, int n, void *a, int lda, int *length) ROOM(length) \
    int cusolverDn##X##GQR##_bufferSize(Handle *h, int m, int n, int k, void *a, int lda, void *tau, int *length) \
        ROOM(length) \
    int cusolverDn##X##gesvd(Handle *h, char job, char jobvt, int m, int n, void *a, int lda, void *s, void *u, \
                             int ldu, void *vt, int ldvt, void *workspace, int length, void *reals, int *info) { \
        REQUIRE(m >= n && job == jobvt, BAD_VALUE, "only tall matrices are supported"); \
        SUBMIT(T, NULL, NULL, .routine = GESVD, .count = 1, .flags = {job}, .a = {a, m, n, lda}, .values = s, \
               .b = {job == 'N' ? NULL : u, m, job == 'A' ? m : n, ldu}, .c = {job == 'N' ? NULL : vt, n, n, ldvt}, \
               .info = info, .workspace = workspace) } \
    int cusolverDn##X##geqrf(Handle *h, int m, int n, void *a, int lda, void *tau, void *workspace, int length, \
                             int *info) \
        SUBMIT(T, NULL, NULL, .routine = GEQRF, .count = 1, .a = {a, m, n, lda}, .values = tau, .info = info, \
               .workspace = workspace) \
    int cusolverDn##X##GQR(Handle *h, int m, int n, int k, void *a, int lda, void *tau, void *workspace, int length, \
                           int *info) { \
        REQUIRE(m >= n && n >= k, BAD_VALUE, "bad sizes"); \
        SUBMIT(T, NULL, NULL, .routine = ORGQR, .count = 1, .flags = {k}, .a = {a, m, n, lda}, .values = tau, \
               .info = info, .workspace = workspace) } \
    int cublas##X##gemm_v2(Handle *h, int ta, int tb, int m, int n, int k, void *alpha, void *a, int lda, void *b, \
                           int ldb, void *beta, void *c, int ldc) SUBMIT(T, alpha, beta, GEMM_OF(1, 0, 0, 0)) \
    int cublas##X##gemmStridedBatched(Handle *h, int ta, int tb, int m, int n, int k, void *alpha, void *a, int lda, \
                                      int64_t sa, void *b, int ldb, int64_t sb, void *beta, void *c, int ldc, \
                                      int64_t sc, int count) SUBMIT(T, alpha, beta, GEMM_OF(count, sa, sb, sc)) \
    int cublas##X##trsm_v2(Handle *h, int side, int uplo, int trans, int unit, int m, int n, void *alpha, void *a, \
                           int lda, void *b, int ldb) SUBMIT(T, alpha, NULL, TRSM_OF(1, 0)) \
    int cublas##X##trsmBatched(Handle *h, int side, int uplo, int trans, int unit, int m, int n, void *alpha, \
                               void *a, int lda, void *b, int ldb, int count) \
        SUBMIT(T, alpha, NULL, TRSM_OF(count, POINTERS)) \
    int cublas##X##getrfBatched(Handle *h, int n, void *a, int lda, int *pivots, int *info, int count) \
        SUBMIT(T, NULL, NULL, .routine = GETRF, .count = count, .a = {a, n, n, lda, POINTERS}, .pivots = pivots, \
               .info = info) \
    int cublas##X##getrsBatched(Handle *h, int trans, int n, int columns, void *a, int lda, int *pivots, void *b, \
                                int ldb, int *host_info, int count) { \
        *host_info = 0; \
        SUBMIT(T, NULL, NULL, .routine = GETRS, .count = count, .flags = {trans}, .a = {a, n, n, lda, POINTERS}, \
               .b = {b, n, columns, ldb, POINTERS}, .pivots = pivots) } \
    int cusolverDn##X##potrf_bufferSize(Handle *h, int uplo, int n, void *a, int lda, int *length) ROOM(length) \
    int cusolverDn##X##getrf_bufferSize(Handle *h, int m, int n, void *a, int lda, int *length) ROOM(length) \
    int cusolverDn##X##potrf(Handle *h, int uplo, int n, void *a, int lda, void *workspace, int length, int *info) \
        SUBMIT(T, NULL, NULL, .routine = POTRF, .count = 1, .flags = {uplo}, .a = {a, n, n, lda}, .info = info, \
               .workspace = workspace) \
    int cusolverDn##X##potrfBatched(Handle *h, int uplo, int n, void *a, int lda, int *info, int count) \
        SUBMIT(T, NULL, NULL, .routine = POTRF, .count = count, .flags = {uplo}, .a = {a, n, n, lda, POINTERS}, \
               .info = info) \
    int cusolverDn##X##getrf(Handle *h, int m, int n, void *a, int lda, void *workspace, int *pivots, int *info) \
        SUBMIT(T, NULL, NULL, .routine = GETRF, .count = 1, .a = {a, m, n, lda}, .pivots = pivots, .info = info, \
               .workspace = workspace) \
    int cusolverDn##X##getrs(Handle *h, int trans, int n, int columns, void *a, int lda, int *pivots, void *b, \
                             int ldb, int *info) \
        SUBMIT(T, NULL, NULL, .routine = GETRS, .count = 1, .flags = {trans}, .a = {a, n, n, lda}, \
               .b = {b, n, columns, ldb}, .pivots = pivots, .info = info)

ROUTINES_FOR(S, 0, orgqr)
ROUTINES_FOR(D, 1, orgqr)
ROUTINES_FOR(C, 2, ungqr)
ROUTINES_FOR(Z, 3, ungqr)
