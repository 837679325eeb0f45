// What differs between CUDA and OpenCL. Everything else is written in the C that they share.

#ifdef __OPENCL_VERSION__

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
typedef long int64;
typedef unsigned long uint64;
#define KERNEL(name) __kernel void name
#define DEVICE static inline __attribute__((always_inline))
#define GLOBAL __global
#define LOCAL __local
#define SHARED __local
#define UNROLL_TRANSFERS _Pragma("unroll 4")
#define RESTRICT  // Oclgrind cannot run what it compiles to.
#define THREAD ((unsigned)get_local_id(0))
#define THREADS ((unsigned)get_local_size(0))
#define GROUP ((int64)get_group_id(0))
#define GROUPS ((int64)get_num_groups(0))
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)

DEVICE float from_float16(unsigned short bits) { return vload_half(0, (const half *)&bits); }
DEVICE unsigned short to_float16(float x) {
    unsigned short bits;
    vstore_half_rte(x, 0, (half *)&bits);
    return bits;
}

#else

typedef long long int64;
typedef unsigned long long uint64;
#define KERNEL(name) extern "C" __global__ void name
#define DEVICE __device__ inline
#define GLOBAL
#define LOCAL
#define SHARED __shared__
#define UNROLL_TRANSFERS _Pragma("unroll 32")  // Loads that are in flight together hide each other's latency.
#define RESTRICT __restrict
#define THREAD threadIdx.x
#define THREADS blockDim.x
#define GROUP ((int64)blockIdx.x)
#define GROUPS ((int64)gridDim.x)
#define BARRIER() __syncthreads()

#ifdef __CUDA_ARCH__
#undef DEVICE
#define DEVICE __device__ __forceinline__
#define WARP_BARRIER() __syncwarp()
#ifdef GROUP_SIZE  // It keeps the compiler from taking more registers than a group of that size can have.
#undef KERNEL
#define KERNEL(name) extern "C" __global__ void __launch_bounds__(GROUP_SIZE) name
#endif

DEVICE float from_float16(unsigned short bits) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
}
DEVICE unsigned short to_float16(float x) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}
#else  // A C compiler, which stands in for NVRTC in tests.
typedef union { _Float16 value; unsigned short bits; } Float16;
DEVICE float from_float16(unsigned short bits) { return (Float16){.bits = bits}.value; }
DEVICE unsigned short to_float16(float x) { return (Float16){.value = x}.bits; }
#endif

#endif

typedef union { float value; unsigned bits; } Float32;

DEVICE float float_of_bits(unsigned bits) {
    Float32 word;
    word.bits = bits;
    return word.value;
}

DEVICE float from_bfloat16(unsigned short bits) { return float_of_bits((unsigned)bits << 16); }

// Rounds to the nearest, and ties to even.
DEVICE unsigned short to_bfloat16(float x) {
    Float32 word;
    word.value = x;
    return x != x ? 0x7fc0 : (word.bits + 0x7fff + (word.bits >> 16 & 1)) >> 16;
}
