/* Atomic operations and compiler built-ins that Cython has no words for. */
#ifndef ALLOCDOM_ATOMICS_H
#define ALLOCDOM_ATOMICS_H

#define atomic_get(p) __atomic_load_n(p, __ATOMIC_SEQ_CST)
#define atomic_set(p, value) __atomic_store_n(p, value, __ATOMIC_SEQ_CST)
#define atomic_add(p, value) __atomic_fetch_add(p, value, __ATOMIC_SEQ_CST)
#define atomic_or(p, value) __atomic_fetch_or(p, value, __ATOMIC_SEQ_CST)
#define atomic_swap(p, value) __atomic_exchange_n(p, value, __ATOMIC_SEQ_CST)

/* Plain loads and stores on x86. A store is ordered before later loads only by another thread's fence_all_threads(). */
#define unfenced_get(p) __atomic_load_n(p, __ATOMIC_ACQUIRE)
#define unfenced_set(p, value) (__atomic_store_n(p, value, __ATOMIC_RELEASE), __atomic_signal_fence(__ATOMIC_SEQ_CST))

#if defined(__GLIBC__)
#include <malloc.h>
#define trim_malloc() ((void)malloc_trim(0))
#else
#define trim_malloc() ((void)0) /* Other allocators do it unasked. */
#endif

#if defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>
#define mark_unusable(address, size) __asan_poison_memory_region((void *)(address), size)
#define mark_usable(address, size) __asan_unpoison_memory_region((void *)(address), size)
#else
#define mark_unusable(address, size) ((void)0)
#define mark_usable(address, size) ((void)0)
#endif

#if defined(Py_GIL_DISABLED)
#define force_unlock(object) ((object)->ob_mutex = (PyMutex){0})
#else
#define force_unlock(object) ((void)0)
#endif

#if defined(__x86_64__)
#define cpu_relax() __builtin_ia32_pause()
#define cpu_has_avx2() (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
#define cpu_has_avx512()                                                       \
    (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") && \
     __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw"))
#else
#define cpu_relax() __asm__ __volatile__("" ::: "memory")
#define cpu_has_avx2() 0
#define cpu_has_avx512() 0
#endif

#endif
