// What the code from translate.py is made of. Every register is 64 raw bits.
#pragma once

#include <algorithm>
#include <type_traits>

#include "driver.h"

using s8 = int8_t;
using s16 = int16_t;
using s32 = int32_t;
using s64 = int64_t;
using pred = bool;
using b16 = u16;
using b32 = u32;
using b64 = u64;
#ifdef __aarch64__
using f16 = __fp16;
#else
using f16 = _Float16;
#endif
using f32 = float;
using f64 = double;

template <class T> T as(u64 bits) {
    T value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

template <class T> u64 bits_of(T value) {
    if constexpr (std::is_integral_v<T>) return value;
    u64 bits = 0;
    memcpy(&bits, &value, sizeof value);
    return bits;
}

// A GPU's f32 arithmetic gives one NaN, where a CPU's passes an operand's on.
template <class T> T computed(T value) { return value; }
inline f32 computed(f32 value) { return value != value ? as<f32>(0x7fffffff) : value; }

template <class T> T *access(const Thread &thread, u64 address, u64 count) {
    if (address % (count * sizeof(T))) fault("a kernel makes a misaligned access");
    return (T *)thread.view.at(address, count * sizeof(T));
}

inline u32 permute(u32 low, u32 high, u32 selectors) {
    u32 result = 0;
    for (int byte = 0; byte < 4; byte++, selectors >>= 4) {
        s8 picked = ((u64)high << 32 | low) >> selectors % 8 * 8;
        result |= (u32)(u8)(selectors & 8 ? picked >> 7 : picked) << 8 * byte;
    }
    return result;
}

inline u64 insert_field(u64 field, u64 into, u64 position, u64 length) {
    u64 mask = (length < 64 ? (1ull << length) - 1 : ~0ull) << position;
    return (into & ~mask) | (field << position & mask);
}

inline u64 add_with_carry(u64 a, u64 b, bool carry_in, bool &carry_out) {
    auto sum = (unsigned __int128)a + b + carry_in;
    carry_out = sum >> 64;
    return sum;
}
