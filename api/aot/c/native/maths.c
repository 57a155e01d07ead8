/* For machines with no maths library. Adam needs powf, so it is kept small: two short series, in double. */

#include <stdint.h>

typedef union {
    double value;
    uint64_t bits;
} Double;

static const double LOG_2 = 0.6931471805599453;

/* log(m) = 2 atanh((m - 1) / (m + 1)), for m between the square roots of 1/2 and of 2. */
static double logarithm(double x) {
    Double mantissa = {x};
    int exponent = (int)((int64_t)(mantissa.bits - 0x3FE6A09E667F3BCD) >> 52);
    mantissa.bits -= (uint64_t)exponent << 52;
    double ratio = (mantissa.value - 1) / (mantissa.value + 1), square = ratio * ratio, sum = 0;
    static const double FACTORS[] = {2. / 15, 2. / 13, 2. / 11, 2. / 9, 2. / 7, 2. / 5, 2. / 3, 2};
    for (int term = 0; term < 8; term++) sum = sum * square + FACTORS[term];
    return exponent * LOG_2 + ratio * sum;
}

static double exponential(double x) {
    static const double FACTORS[] = {1. / 362880, 1. / 40320, 1. / 5040, 1. / 720, 1. / 120, 1. / 24, 1. / 6, 1. / 2, 1, 1};
    int exponent = (int)(x * (1 / LOG_2) + 1023.5) - 1023;
    double rest = x - exponent * LOG_2, sum = 0;
    for (int term = 0; term < 10; term++) sum = sum * rest + FACTORS[term];
    return sum * (Double){.bits = (uint64_t)(exponent + 1023) << 52}.value;
}

__attribute__((weak)) float powf(float base, float exponent) {
    const float infinity = __builtin_inff(), size = __builtin_fabsf(base);
    if (base == 1 || exponent == 0) return 1;
    if (base != base || exponent != exponent) return base + exponent;
    int is_small = __builtin_fabsf(exponent) < 1 << 24, whole = is_small ? (int)exponent : 0;
    int is_whole = !is_small || (float)whole == exponent;
    if (base < 0 && size < infinity && !is_whole) return __builtin_nanf("");
    float result = size == 1 ? 1 : (size > 1) == (exponent > 0) ? infinity : 0;
    if (size > 0 && size < infinity && size != 1) {
        double power = exponent * logarithm(size);
        if (__builtin_fabsf((float)power) < 200) result = (float)exponential(power);
    }
    return is_whole && whole & 1 ? __builtin_copysignf(result, base) : result;
}

/* Adding a number whose last bit is worth 1 rounds the fraction away. */
__attribute__((weak)) float rintf(float x) {
    float size = __builtin_fabsf(x);
    return size < 0x1p23f ? __builtin_copysignf(size + 0x1p23f - 0x1p23f, x) : x;
}

__attribute__((weak)) double rint(double x) {
    double size = __builtin_fabs(x);
    return size < 0x1p52 ? __builtin_copysign(size + 0x1p52 - 0x1p52, x) : x;
}
