// What the generated loops call. No headers are included, which keeps a build under a second or two.

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")
#define INF __builtin_inff()
#define NAN_ __builtin_nanf("")

// NaN on either side gives NaN, as in PyTorch.
template <class T> INLINE T at_least(T x, T low) { return (x < low) | (low != low) ? low : x; }
template <class T> INLINE T at_most(T x, T high) { return (x > high) | (high != high) ? high : x; }

// e^x = scale * (1 + rest), where scale = 2^n and rest = e^r - 1 for |r| <= ln(2) / 2. Branch-free, so that
// loops over it vectorise; within two units in the last place wherever e^x is a normal float.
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

INLINE float hyperbolic_tangent(float x) {
    float y = exponential_minus_one(2 * at_most(x, 20.0f));
    return y / (y + 2);
}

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

#if defined(__AVX512F__)
constexpr int LANES = 16, TILE_VECTORS = 4;
#elif defined(__AVX__)
constexpr int LANES = 8, TILE_VECTORS = 2;
#elif defined(__aarch64__)
constexpr int LANES = 4, TILE_VECTORS = 4;
#else
constexpr int LANES = 4, TILE_VECTORS = 2;
#endif
constexpr int TILE_ROWS = 6;

template <int W> struct Lanes { typedef float Vector __attribute__((vector_size(4 * W))); };

// c[M, N] = a[M, K] b[K, N], added to c if ADD. The rows of b and c are contiguous.
template <long M, long N, long K, long C_ROW, bool ADD, long A_ROW, long A_COLUMN, long B_ROW> struct Product {
    // ROWS x (VECTORS * W) results, held in registers for the whole sum.
    template <int ROWS, int VECTORS, int W> INLINE void tile(float* c, const float* a, const float* b) {
        typename Lanes<W>::Vector sum[ROWS][VECTORS], row[VECTORS], before = {};
        UNROLL for (int i = 0; i < ROWS; i++) UNROLL for (int j = 0; j < VECTORS; j++) sum[i][j] = before;
        for (long k = 0; k < K; k++) {
            UNROLL for (int j = 0; j < VECTORS; j++) __builtin_memcpy(&row[j], b + k * B_ROW + j * W, 4 * W);
            UNROLL for (int i = 0; i < ROWS; i++) UNROLL for (int j = 0; j < VECTORS; j++)
                sum[i][j] += a[i * A_ROW + k * A_COLUMN] * row[j];
        }
        UNROLL for (int i = 0; i < ROWS; i++) UNROLL for (int j = 0; j < VECTORS; j++) {
            if (ADD) __builtin_memcpy(&before, c + i * C_ROW + j * W, 4 * W), sum[i][j] += before;
            __builtin_memcpy(c + i * C_ROW + j * W, &sum[i][j], 4 * W);
        }
    }

    // Columns from FIRST on: as many tiles of this width as fit, then narrower ones.
    template <long FIRST = 0, int VECTORS = TILE_VECTORS, int W = LANES>
    static void run(float* c, const float* a, const float* b) {
        constexpr long WIDTH = VECTORS * W, END = FIRST + (N - FIRST) / WIDTH * WIDTH, EDGE = M % TILE_ROWS;
        if constexpr (END > FIRST) for (long j = FIRST; j < END; j += WIDTH) {
            for (long i = 0; i < M - EDGE; i += TILE_ROWS) tile<TILE_ROWS, VECTORS, W>(c + i * C_ROW + j, a + i * A_ROW, b + j);
            if constexpr (EDGE > 0) tile<EDGE, VECTORS, W>(c + (M - EDGE) * C_ROW + j, a + (M - EDGE) * A_ROW, b + j);
        }
        if constexpr (END < N && VECTORS > 1) run<END, VECTORS / 2, W>(c, a, b);
        else if constexpr (END < N) run<END, 1, W / 2>(c, a, b);
    }
};

// Two vectors' low halves, or their high halves, interleaved.
#if defined(__AVX512F__)
#define ZIP(h) h, h + 16, h + 1, h + 17, h + 2, h + 18, h + 3, h + 19, h + 4, h + 20, h + 5, h + 21, h + 6, h + 22, h + 7, h + 23
constexpr int BLOCK = 16;
#else
#define ZIP(h) h, h + 4, h + 1, h + 5
constexpr int BLOCK = 4;
#endif
#if defined(__clang__)
#define INTERLEAVE(a, b, h) __builtin_shufflevector(a, b, ZIP(h))
#else
typedef int Order __attribute__((vector_size(4 * BLOCK)));
#define INTERLEAVE(a, b, h) __builtin_shuffle(a, b, Order{ZIP(h)})
#endif

// out[M, N], contiguous, from a matrix whose columns are contiguous and IN_COLUMN apart. Interleaving the two halves
// of a square block log2(BLOCK) times transposes it.
template <long M, long N, long IN_COLUMN> INLINE void transpose(float* out, const float* in) {
    constexpr long WHOLE_M = M / BLOCK * BLOCK, WHOLE_N = N / BLOCK * BLOCK;
    for (long i = 0; i < WHOLE_M; i += BLOCK) for (long j = 0; j < WHOLE_N; j += BLOCK) {
        Lanes<BLOCK>::Vector rows[BLOCK], next[BLOCK];
        UNROLL for (int k = 0; k < BLOCK; k++) __builtin_memcpy(&rows[k], in + (j + k) * IN_COLUMN + i, 4 * BLOCK);
        UNROLL for (int width = 1; width < BLOCK; width *= 2) {
            UNROLL for (int k = 0; k < BLOCK / 2; k++) {
                next[2 * k] = INTERLEAVE(rows[k], rows[k + BLOCK / 2], 0);
                next[2 * k + 1] = INTERLEAVE(rows[k], rows[k + BLOCK / 2], BLOCK / 2);
            }
            UNROLL for (int k = 0; k < BLOCK; k++) rows[k] = next[k];
        }
        UNROLL for (int k = 0; k < BLOCK; k++) __builtin_memcpy(out + (i + k) * N + j, &rows[k], 4 * BLOCK);
    }
    for (long i = 0; i < M; i++) for (long j = i < WHOLE_M ? WHOLE_N : 0; j < N; j++) out[i * N + j] = in[j * IN_COLUMN + i];
}

// A product where the rows of a and the columns of b are contiguous, for very few rows or columns.
template <long M, long N, long K, long C_ROW, bool ADD, long A_ROW, long B_COLUMN>
INLINE void dot_products(float* c, const float* a, const float* b) {
    for (long j = 0; j < N; j++) for (long i = 0; i < M; i++) {
        float total = 0;
        _Pragma("omp simd reduction(+:total)") for (long k = 0; k < K; k++) total += a[i * A_ROW + k] * b[j * B_COLUMN + k];
        c[i * C_ROW + j] = ADD ? c[i * C_ROW + j] + total : total;
    }
}

// Images [N, H, W, C] to [N, OUT_H, OUT_W, O]. Each output pixel is its patch of the image times the weights, and
// patches are copied to `rows` a CHUNK at a time, so that they stay in the cache. Each function adds to its result.
template <long N, long C, long H, long W, long O, long KERNEL_H, long KERNEL_W, long STRIDE_H, long STRIDE_W,
          long PAD_H, long PAD_W, long DILATE_H, long DILATE_W, long CHUNK>
struct Convolution {
    static constexpr long OUT_H = (H + 2 * PAD_H - DILATE_H * (KERNEL_H - 1) - 1) / STRIDE_H + 1;
    static constexpr long OUT_W = (W + 2 * PAD_W - DILATE_W * (KERNEL_W - 1) - 1) / STRIDE_W + 1;
    static constexpr long PIXELS = N * OUT_H * OUT_W, PATCH = KERNEL_H * KERNEL_W * C;
    static constexpr long RUN = PAD_W == 0 && DILATE_W == 1 ? KERNEL_W : 1;  // a patch's pixels that lie side by side

    // Calls visit(place in rows, place in images, or -1 in the padding) for each run of `count` patches.
    template <class Visit> INLINE void runs(long first, long count, Visit visit) {
        for (long i = 0; i < count; i++) {
            long n = (first + i) / (OUT_H * OUT_W), top = (first + i) / OUT_W % OUT_H * STRIDE_H - PAD_H;
            long left = (first + i) % OUT_W * STRIDE_W - PAD_W;
            for (long r = 0; r < KERNEL_H; r++) for (long s = 0; s < KERNEL_W; s += RUN) {
                long y = top + r * DILATE_H, x = left + s * DILATE_W;
                bool inside = PAD_H + PAD_W == 0 || (y >= 0 && y < H && x >= 0 && x < W);
                visit(i * PATCH + (r * KERNEL_W + s) * C, inside ? ((n * H + y) * W + x) * C : -1);
            }
        }
    }

    static void gather(float* rows, const float* images, long first, long count) {
        runs(first, count, [=](long to, long from) {
            if (from < 0) __builtin_memset(rows + to, 0, 4 * RUN * C);
            else _Pragma("omp simd") for (long k = 0; k < RUN * C; k++) rows[to + k] = images[from + k];
        });
    }

    // Calls work(first pixel, Count) for each chunk, where Count::value is its number of pixels.
    template <long COUNT> struct Count { static constexpr long value = COUNT; };
    template <class Work> INLINE void chunks(Work work) {
        if constexpr (PIXELS >= CHUNK) for (long i = 0; i + CHUNK <= PIXELS; i += CHUNK) work(i, Count<CHUNK>());
        if constexpr (PIXELS % CHUNK > 0) work(PIXELS - PIXELS % CHUNK, Count<PIXELS % CHUNK>());
    }

    static void output(float* out, const float* images, const float* weights /* [PATCH, O] */, float* rows) {
        chunks([=](long first, auto count) {
            gather(rows, images, first, decltype(count)::value);
            Product<decltype(count)::value, O, PATCH, O, true, PATCH, 1, O>::run(out + first * O, rows, weights);
        });
    }

    static void weight_gradient(float* out /* [O, PATCH] */, const float* gradient, const float* images, float* rows) {
        chunks([=](long first, auto count) {
            gather(rows, images, first, decltype(count)::value);
            Product<O, PATCH, decltype(count)::value, PATCH, true, 1, O, PATCH>::run(out, gradient + first * O, rows);
        });
    }

    static void image_gradient(float* out, const float* gradient, const float* weights /* [O, PATCH] */, float* rows) {
        chunks([=](long first, auto count) {
            Product<decltype(count)::value, PATCH, O, PATCH, false, O, 1, PATCH>::run(rows, gradient + first * O, weights);
            runs(first, decltype(count)::value, [=](long from, long to) {
                if (to >= 0) _Pragma("omp simd") for (long k = 0; k < RUN * C; k++) out[to + k] += rows[from + k];
            });
        });
    }
};

// A program is (function, pointer count, pointers...) over and over, then a zero. Returns 1 for a bad index.
extern "C" int run(void** program) {
#if defined(__SSE__)
    // Optimiser averages decay into subnormal numbers, on which arithmetic is many times slower.
    unsigned flags = __builtin_ia32_stmxcsr();
    __builtin_ia32_ldmxcsr(flags | 0x8040);
#endif
    int failed = 0;
    for (; program[0] && !failed; program += 2 + (long) program[1]) failed = ((int (*)(void**)) program[0])(program + 2);
#if defined(__SSE__)
    __builtin_ia32_ldmxcsr(flags);
#endif
    return failed;
}
