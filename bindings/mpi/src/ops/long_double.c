/* The two floats of 16 bytes, which Rust lacks. wide.rs declares these functions. */
#include <string.h>

#ifdef __SIZEOF_FLOAT128__
typedef __float128 quadruple;
#else
typedef long double quadruple;
#endif

/* The bytes of a long double that hold its value. The rest stay zero, so that all ranks get the same bits. */
#define LONG_DOUBLE_BYTES (__LDBL_MANT_DIG__ == 64 ? 10 : sizeof(long double))

/* Does `operation`, one of + - *, and returns the sign of the difference, or 2 if they have no order. */
#define CALCULATE(name, type, bytes) \
    int name(char operation, const void *left, const void *right, void *result) { \
        type a, b; \
        memcpy(&a, left, sizeof a); \
        memcpy(&b, right, sizeof b); \
        type c = operation == '+' ? a + b : operation == '-' ? a - b : a * b; \
        memcpy(result, &c, bytes); \
        return a < b ? -1 : a > b ? 1 : a == b ? 0 : 2; \
    }

CALCULATE(rankwise_long_double, long double, LONG_DOUBLE_BYTES)
CALCULATE(rankwise_quadruple, quadruple, sizeof(quadruple))

#define CONVERT(name, from, to, bytes) \
    void name(const void *number, void *result) { \
        from a; \
        memcpy(&a, number, sizeof a); \
        to b = a; \
        memcpy(result, &b, bytes); \
    }

CONVERT(rankwise_to_quadruple, long double, quadruple, sizeof(quadruple))
CONVERT(rankwise_from_quadruple, quadruple, long double, LONG_DOUBLE_BYTES)
