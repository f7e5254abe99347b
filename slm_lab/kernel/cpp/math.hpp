// Functions of numbers, without branches, so that loops over them vectorise. No header is included: that keeps builds short.

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")
#define INF __builtin_inff()
#define NAN_ __builtin_nanf("")

// NaN on either side gives NaN, as in PyTorch.
template <class T> INLINE T at_least(T x, T low) { return (x < low) | (low != low) ? low : x; }
template <class T> INLINE T at_most(T x, T high) { return (x > high) | (high != high) ? high : x; }

// C++ leaves the cast undefined for NaN and out of range. There this gives the lowest integer, as PyTorch does on x86.
template <class T, class Float> INLINE T truncated(Float x) {
    const Float limit = 1ULL << (8 * sizeof(T) - 1);
    return (T) ((x > -limit) & (x < limit) ? x : -limit);
}

// e^x = scale * (1 + rest), where scale = 2^n and rest = e^r - 1 for |r| <= ln(2) / 2. Within
// two units in the last place wherever e^x is a normal float.
struct Exponential { float scale, rest; };

INLINE Exponential split_exponential(float x) {
    x = at_most(at_least(x, -87.5f), 89.0f);
    float n = (x * 1.44269504f + 12582912.0f) - 12582912.0f;  // adding 1.5 * 2^23 rounds to a whole number
    n = at_most(n, 127.0f);                                   // 2^128 is not a float, but e^88.7 is
    float r = (x - n * 0.693359375f) + n * 2.12194440e-4f;    // ln(2) in two parts, the first exact
    float tail = 1.0f / 24 + r * (1.0f / 120 + r * (1.0f / 720 + r * (1.0f / 5040)));
    int bits = ((int) (n == n ? n : 0) + 127) << 23;
    float scale;
    __builtin_memcpy(&scale, &bits, sizeof scale);
    return {scale, r + r * r * (0.5f + r * (1.0f / 6 + r * tail))};
}

INLINE float exponential(float x) {
    Exponential e = split_exponential(x);
    float y = e.scale * (1 + e.rest);
    return x < -87.33654f ? 0.0f : y;  // ln of the smallest normal float
}

INLINE float exponential_minus_one(float x) {
    Exponential e = split_exponential(x);
    return e.scale * e.rest + (e.scale - 1);
}

INLINE float logistic(float x) { return 1 / (1 + exponential(-x)); }

// A ratio of polynomials, fitted to a relative error of 2e-8 below 9.02, where tanh rounds to 1.
INLINE float hyperbolic_tangent(float x) {
    x = at_most(at_least(x, -9.5f), 9.5f);
    float z = x * x;
    float above = 1 + z * (0.133826872f + z * (3.49745763e-3f + z * (2.06358215e-5f + z * 1.33842895e-8f)));
    float below = 1 + z * (0.467160085f + z * (2.58843608e-2f + z * (3.28851726e-4f + z * 7.7902486e-7f)));
    return at_most(at_least(x * above / below, -1.0f), 1.0f);
}

// x = 2^n m with m near 1, and ln(m) = 2 atanh((m - 1) / (m + 1)).
INLINE float logarithm(float x) {
    unsigned bits;
    __builtin_memcpy(&bits, &x, sizeof bits);
    int n = (int) (bits - 0x3f3504f3) >> 23;  // the bits of sqrt(1 / 2)
    bits -= (unsigned) n << 23;
    float m;
    __builtin_memcpy(&m, &bits, sizeof m);
    float s = (m - 1) / (m + 1), z = s * s;
    float y = n * 0.693147181f + s * (2 + z * (2.0f / 3 + z * (2.0f / 5 + z * (2.0f / 7 + z * (2.0f / 9)))));
    y = x < 1.17549435e-38f ? -INF : y;
    y = x < INF ? y : x;
    return x < 0 ? NAN_ : y;
}

// The second factor undoes the rounding of 1 + x.
INLINE float logarithm_of_one_plus(float x) {
    float sum = 1 + x, y = logarithm(sum) * (x / (sum - 1));
    return (sum == 1) | (x == INF) ? x : y;
}

// sin(x + QUARTERS * pi / 2). The angle is reduced in double precision, which is enough below about 1e9.
template <int QUARTERS> INLINE float sine(float x) {
    double n = __builtin_nearbyint(x * 0.6366197723675814);
    float r = at_most(at_least((float) (x - n * 1.5707963267948966), -1.0f), 1.0f), z = r * r;
    float quarter = (float) (n + QUARTERS - 4 * __builtin_nearbyint((n + QUARTERS) * 0.25 - 0.375));
    float odd = r + r * z * (-1.0f / 6 + z * (1.0f / 120 + z * (-1.0f / 5040 + z * (1.0f / 362880))));
    float even = 1 + z * (-0.5f + z * (1.0f / 24 + z * (-1.0f / 720 + z * (1.0f / 40320 + z * (-1.0f / 3628800)))));
    float y = (quarter == 1) | (quarter == 3) ? even : odd;
    return quarter >= 2 ? -y : y;
}

// Python's % and //, which PyTorch follows.
INLINE float modulo(float x, float y) {
    float rest = __builtin_fmodf(x, y);
    return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}
template <class T> INLINE T modulo(T x, T y) { return x % y != 0 && (x < 0) != (y < 0) ? x % y + y : x % y; }

INLINE float floor_quotient(float x, float y) {
    if (y == 0) return x / y;
    float rest = __builtin_fmodf(x, y), whole = (x - rest) / y - (rest != 0 && (rest < 0) != (y < 0));
    float below = __builtin_floorf(whole);
    return whole - below > 0.5f ? below + 1 : below;
}
template <class T> INLINE T floor_quotient(T x, T y) { return x / y - (x % y != 0 && (x < 0) != (y < 0)); }

// Measured from the nearer end, so that a weight of 1 gives `end` exactly.
INLINE float interpolate(float start, float end, float weight) {
    bool near = __builtin_fabsf(weight) < 0.5f;
    return (near ? start : end) + (near ? weight : weight - 1) * (end - start);
}

INLINE float power(float x, float y) { return y == 2 ? x * x : y == 1 ? x : __builtin_powf(x, y); }

// The first largest element, with NaN the largest of all, as in PyTorch.
template <long N, long STRIDE, class T> INLINE long argmax(const T* x) {
    long best = 0;
    for (long i = 1; i < N; i++) {
        T top = x[best * STRIDE];
        if (top == top && !(x[i * STRIDE] <= top)) best = i;
    }
    return best;
}
