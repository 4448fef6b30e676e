// The reduction kernels. They give the same bits as those in core/src/op, and include no headers.
// After a change, run build_ptx.py.

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef __int128 i128;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef unsigned __int128 u128;
typedef float f32;
typedef double f64;
struct f16 { u16 bits; };
struct bf16 { u16 bits; };
// See core/src/types/fp8.rs.
template <u32 MANTISSA_BITS, u32 BIAS, u32 GREATEST, u32 NAN_BITS> struct f8 { u8 bits; };
typedef f8<3, 7, 0x7e, 0x7f> f8e4m3;
typedef f8<2, 15, 0x7b, 0x7e> f8e5m2;

#define INLINE __device__ __forceinline__

// Every NaN that an operator produces is the same one.
INLINE f32 canonical(f32 value) {
    u32 bits = __float_as_uint(value);
    return __uint_as_float(bits << 1 > 0xff000000u ? 0x7fc00000u : bits);
}

INLINE f64 canonical(f64 value) {
    u64 bits = __double_as_longlong(value);
    return __longlong_as_double(bits << 1 > 0xffe0000000000000ull ? 0x7ff8000000000000ull : bits);
}

template <class T> INLINE T canonical(T integer) { return integer; }

INLINE f32 either_bits(f32 a, f32 b) { return __uint_as_float(__float_as_uint(a) | __float_as_uint(b)); }
INLINE f64 either_bits(f64 a, f64 b) { return __longlong_as_double(__double_as_longlong(a) | __double_as_longlong(b)); }

// An element as it is computed with, and back. 16-bit floats compute in f32 and round to nearest.
template <class T> INLINE T load(T value) { return value; }
INLINE f32 load(bf16 value) { return __uint_as_float((u32)value.bits << 16); }

INLINE f32 load(f16 value) {
    f32 wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
    return wide;
}

template <class T, class Wide> INLINE void store(T &into, Wide value) { into = canonical((T)value); }

INLINE void store(bf16 &into, f32 value) {
    u32 bits = __float_as_uint(canonical(value));
    into.bits = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

INLINE void store(f16 &into, f32 value) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    into.bits = value != value ? 0x7e00 : bits;
}

template <u32 M, u32 BIAS, u32 GREATEST, u32 NAN_BITS> INLINE f32 load(f8<M, BIAS, GREATEST, NAN_BITS> value) {
    u32 sign = (u32)value.bits >> 7 << 31, magnitude = value.bits & 0x7f;
    if (magnitude > GREATEST + 1 || magnitude == NAN_BITS) return __uint_as_float(0x7fc00000u);
    u32 subnormal = __float_as_uint((f32)magnitude * __uint_as_float((128 - BIAS - M) << 23));
    u32 finite = magnitude >> M ? (magnitude << (23 - M)) + ((127 - BIAS) << 23) : subnormal;
    return __uint_as_float(sign | (magnitude > GREATEST ? 0x7f800000u : finite));
}

template <u32 M, u32 BIAS, u32 GREATEST, u32 NAN_BITS> INLINE void store(f8<M, BIAS, GREATEST, NAN_BITS> &into, f32 value) {
    u32 bits = __float_as_uint(value) & 0x7fffffffu, anchor = (151 - BIAS - M) << 23;
    u32 subnormal = __float_as_uint(__uint_as_float(bits) + __uint_as_float(anchor)) - anchor;
    u32 normal = ((bits + (1u << (22 - M)) - 1 + (bits >> (23 - M) & 1)) >> (23 - M)) - ((127 - BIAS) << M);
    u32 magnitude = bits < (128 - BIAS) << 23 ? subnormal : normal > GREATEST ? GREATEST + 1 : normal;
    into.bits = bits > 0x7f800000u || magnitude == NAN_BITS ? NAN_BITS : __float_as_uint(value) >> 31 << 7 | magnitude;
}

// The picks differ only for two zeros, where the sign bit wins, or for a NaN.
template <class F> INLINE F least_float(F a, F b) { return either_bits(a < b ? a : b, b < a ? b : a); }

struct sum { template <class T> INLINE static T of(T a, T b) { return a + b; } };

struct prod {
    template <class T> INLINE static T of(T a, T b) { return a * b; }
    // Left to itself, C++ would multiply these as signed, and overflow.
    INLINE static u16 of(u16 a, u16 b) { return (u32)a * b; }
};

struct min_ {
    template <class T> INLINE static T of(T a, T b) { return b < a ? b : a; }
    INLINE static f32 of(f32 a, f32 b) { return least_float(a, b); }
    INLINE static f64 of(f64 a, f64 b) { return least_float(a, b); }
};

struct max_ {
    template <class T> INLINE static T of(T a, T b) { return a < b ? b : a; }
    INLINE static f32 of(f32 a, f32 b) { return -least_float(-a, -b); }
    INLINE static f64 of(f64 a, f64 b) { return -least_float(-a, -b); }
};

struct and_ { INLINE static u8 of(u8 a, u8 b) { return a & b; } };
struct or_ { INLINE static u8 of(u8 a, u8 b) { return a | b; } };
struct xor_ { INLINE static u8 of(u8 a, u8 b) { return a ^ b; } };

INLINE u64 thread() { return (u64)blockIdx.x * blockDim.x + threadIdx.x; }
INLINE u64 threads() { return (u64)gridDim.x * blockDim.x; }

template <class T> union Pack {
    uint4 bytes;
    T elements[16 / sizeof(T)];
};

// The 16 bytes at any address, from the one or two aligned accesses that cover them.
INLINE uint4 load_pack(const void *address) {
    u32 skew = (u64)address % 16;
    const uint4 *aligned = (const uint4 *)((const u8 *)address - skew);
    uint4 low = aligned[0];
    if (skew == 0) return low;
    uint4 high = aligned[1];
    if (skew & 8) low = {low.z, low.w, high.x, high.y}, high = {high.z, high.w, 0, 0};
    if (skew & 4) low = {low.y, low.z, low.w, high.x}, high.x = high.y;
    u32 bits = skew % 4 * 8;
    return {__funnelshift_r(low.x, low.y, bits), __funnelshift_r(low.y, low.z, bits),
            __funnelshift_r(low.z, low.w, bits), __funnelshift_r(low.w, high.x, bits)};
}

// `into` may be `left`. The middle goes 16 bytes at a time. Each edge is at least that long, so that
// `load_pack` stays within its operand; the first is longer, so that warps write whole cache lines.
template <class T, class Op> INLINE void fold(T *into, const T *left, const T *right, u64 count) {
    const u64 lanes = 16 / sizeof(T);
    u64 head = lanes + (0 - (u64)(into + lanes)) % 128 / sizeof(T);
    u64 packs = count > head + lanes ? (count - head) / lanes - 1 : 0;

#pragma unroll 1
    for (u64 index = thread(); index < packs; index += threads()) {
        Pack<T> a, b;
        a.bytes = load_pack(left + head + index * lanes);
        b.bytes = load_pack(right + head + index * lanes);
#pragma unroll
        for (u64 lane = 0; lane < lanes; lane++) {
            store(a.elements[lane], Op::of(load(a.elements[lane]), load(b.elements[lane])));
        }
        ((uint4 *)(into + head))[index] = a.bytes;
    }
#pragma unroll 1
    for (u64 edge = thread(); edge < count - packs * lanes; edge += threads()) {
        u64 index = edge < head ? edge : edge + packs * lanes;
        store(into[index], Op::of(load(left[index]), load(right[index])));
    }
}

// Stores `from / divisor * factor`.
template <class Into, class From> INLINE void convert(Into *into, const From *from, u64 count, f64 divisor, f32 factor) {
#pragma unroll 1
    for (u64 index = thread(); index < count; index += threads()) {
        auto value = load(from[index]);
        store(into[index], value / (decltype(value))divisor * factor);
    }
}

#define KERNEL(name, Into, From) \
    extern "C" __global__ void name(Into *into, const From *left, const From *right, u64 count, f64 divisor, f32 factor)
#define FOLD(verb, Op, T) KERNEL(verb##_##T, T, T) { fold<T, Op>(into, left, right, count); }
#define CONVERT(name, Into, From) KERNEL(name, Into, From) { convert(into, left, count, divisor, factor); }
#define ORDERED(T) FOLD(min, min_, T) FOLD(max, max_, T)
#define NUMBER(T) FOLD(sum, sum, T) FOLD(prod, prod, T) ORDERED(T)

NUMBER(u8) NUMBER(u16) NUMBER(u32) NUMBER(u64) NUMBER(u128)
NUMBER(f16) NUMBER(bf16) NUMBER(f32) NUMBER(f64)
ORDERED(i8) ORDERED(i16) ORDERED(i32) ORDERED(i64) ORDERED(i128)
// `bitand` and `bitor` are operators in C++, so their names are spelled out.
KERNEL(bitand_u8, u8, u8) { fold<u8, and_>(into, left, right, count); }
KERNEL(bitor_u8, u8, u8) { fold<u8, or_>(into, left, right, count); }
FOLD(bitxor, xor_, u8)

CONVERT(import_f16, f32, f16) CONVERT(import_bf16, f32, bf16)
CONVERT(export_f16, f16, f32) CONVERT(export_bf16, bf16, f32)
CONVERT(import_f8e4m3, f32, f8e4m3) CONVERT(import_f8e5m2, f32, f8e5m2)
CONVERT(export_f8e4m3, f8e4m3, f32) CONVERT(export_f8e5m2, f8e5m2, f32)
CONVERT(export_f32, f32, f32) CONVERT(export_f64, f64, f64)
