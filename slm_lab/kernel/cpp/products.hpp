// Matrix products and convolutions.

#if defined(__AVX512F__)
constexpr int LANES = 16, TILE_VECTORS = 4;
#elif defined(__AVX__)
constexpr int LANES = 8, TILE_VECTORS = 2;
#elif defined(__aarch64__)
constexpr int LANES = 4, TILE_VECTORS = 4;
#else
constexpr int LANES = 4, TILE_VECTORS = 2;
#endif
constexpr long STRIP = LANES * TILE_VECTORS;  // the columns of the widest tile

template <int W> struct Lanes { typedef float Vector __attribute__((vector_size(4 * W))); };

// What a product is added to: nothing, what c holds, or one row of biases.
enum Start { ZERO, OWN, BIAS };

// c[M, N] = start + a[M, K] b[K, N]. The rows of b and c are contiguous.
template <long M, long N, long K, long C_ROW, Start START, long A_ROW, long A_COLUMN, long B_ROW> struct Product {
    // ROWS x (VECTORS * W) results, held in registers for the whole sum. The rows of b are STEP apart.
    template <int ROWS, int VECTORS, int W, long STEP> INLINE void tile(float* c, const float* a, const float* b, const float* bias) {
        typename Lanes<W>::Vector sum[ROWS][VECTORS], row[VECTORS], before = {};
        UNROLL for (int i = 0; i < ROWS; i++) UNROLL for (int j = 0; j < VECTORS; j++) sum[i][j] = before;
        _Pragma("GCC unroll 2") for (long k = 0; k < K; k++) {
            UNROLL for (int j = 0; j < VECTORS; j++) __builtin_memcpy(&row[j], b + k * STEP + j * W, 4 * W);
            UNROLL for (int i = 0; i < ROWS; i++) UNROLL for (int j = 0; j < VECTORS; j++)
                sum[i][j] += a[i * A_ROW + k * A_COLUMN] * row[j];
        }
        UNROLL for (int i = 0; i < ROWS; i++) UNROLL for (int j = 0; j < VECTORS; j++) {
            if (START) __builtin_memcpy(&before, (START == OWN ? c + i * C_ROW : bias) + j * W, 4 * W), sum[i][j] += before;
            __builtin_memcpy(c + i * C_ROW + j * W, &sum[i][j], 4 * W);
        }
    }

    // Columns from FIRST on: as many tiles of this width as fit, then narrower ones, which can be taller.
    template <long FIRST = 0, int VECTORS = TILE_VECTORS, int W = LANES, class Rows = Whole, class Columns = Whole>
    static void run(float* c, const float* a, const float* b, const float* bias, Rows rows = {}, Columns columns = {}) {
        constexpr long WIDTH = VECTORS * W, END = FIRST + (N - FIRST) / WIDTH * WIDTH;
        constexpr long ROWS = VECTORS < TILE_VECTORS ? 8 : 6, EDGE = M % ROWS;
        // Rows of b that lie far apart evict each other from the first cache, so a strip that fits there is copied.
        constexpr bool PACKS = M >= 48 && B_ROW >= 128 && K >= 64 && K * WIDTH <= 4096;
        constexpr long STEP = PACKS ? WIDTH : B_ROW;
        alignas(64) float packed[PACKS ? K * WIDTH : 1];
        if constexpr (END > FIRST) for (long j = columns.begin(FIRST, WIDTH); j < columns.end(END); j += WIDTH) {
            if constexpr (PACKS) for (long k = 0; k < K; k++)
                __builtin_memcpy(packed + k * WIDTH, b + k * B_ROW + j, 4 * WIDTH);
            const float* strip = PACKS ? packed : b + j;
            if constexpr (M >= ROWS) for (long i = rows.begin(0, ROWS); i < rows.end(M - EDGE); i += ROWS)
                tile<ROWS, VECTORS, W, STEP>(c + i * C_ROW + j, a + i * A_ROW, strip, bias + j);
            if constexpr (EDGE > 0) if (rows.has(M - EDGE))
                tile<EDGE, VECTORS, W, STEP>(c + (M - EDGE) * C_ROW + j, a + (M - EDGE) * A_ROW, strip, bias + j);
        }
        if constexpr (END < N && VECTORS > 1) run<END, VECTORS / 2, W>(c, a, b, bias, rows, columns);
        else if constexpr (END < N) run<END, 1, W / 2>(c, a, b, bias, rows, columns);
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
template <long M, long N, long IN_COLUMN, class Rows = Whole>
INLINE void transpose(float* out, const float* in, Rows span = {}) {
    constexpr long WHOLE_M = M / BLOCK * BLOCK, WHOLE_N = N / BLOCK * BLOCK;
    for (long i = span.begin(0, BLOCK); i < span.end(WHOLE_M); i += BLOCK) for (long j = 0; j < WHOLE_N; j += BLOCK) {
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
    for (long i = span.begin(0, 1); i < span.end(M); i++)
        for (long j = i < WHOLE_M ? WHOLE_N : 0; j < N; j++) out[i * N + j] = in[j * IN_COLUMN + i];
}

// Each of MANY rows times each of FEW, all contiguous and K long. The sums of a block of rows are finished together:
// adding interleaved halves log2(BLOCK) times leaves each in a lane of its own.
template <long MANY, long FEW, long K, bool ADD, long MANY_ROW, long FEW_ROW, long C_MANY, long C_FEW> struct DotProducts {
    template <int ROWS> INLINE void block(float* c, const float* many, const float* one) {
        Lanes<LANES>::Vector wide[ROWS], left, right;
        UNROLL for (int i = 0; i < ROWS; i++) wide[i] = Lanes<LANES>::Vector{};
        for (long k = 0; k + LANES <= K; k += LANES) {
            __builtin_memcpy(&right, one + k, 4 * LANES);
            UNROLL for (int i = 0; i < ROWS; i++) __builtin_memcpy(&left, many + i * MANY_ROW + k, 4 * LANES), wide[i] += left * right;
        }
        Lanes<BLOCK>::Vector sum[BLOCK], part;
        UNROLL for (int i = 0; i < BLOCK; i++) sum[i] = Lanes<BLOCK>::Vector{};
        UNROLL for (int i = 0; i < ROWS; i++) UNROLL for (int j = 0; j < LANES; j += BLOCK)
            __builtin_memcpy(&part, (float*) &wide[i] + j, 4 * BLOCK), sum[i] = j ? sum[i] + part : part;
        UNROLL for (int half = BLOCK / 2; half; half /= 2) UNROLL for (int i = 0; i < half; i++)
            sum[i] = INTERLEAVE(sum[i], sum[i + half], 0) + INTERLEAVE(sum[i], sum[i + half], BLOCK / 2);
        float totals[BLOCK];
        __builtin_memcpy(totals, sum, 4 * BLOCK);
        for (int i = 0; i < ROWS; i++) {
            for (long k = K - K % LANES; k < K; k++) totals[i] += many[i * MANY_ROW + k] * one[k];
            c[i * C_MANY] = ADD ? c[i * C_MANY] + totals[i] : totals[i];
        }
    }

    template <class Rows = Whole> static void run(float* c, const float* many, const float* few, Rows rows = {}) {
        constexpr long WHOLE = MANY - MANY % BLOCK;
        if constexpr (WHOLE > 0) for (long i = rows.begin(0, BLOCK); i < rows.end(WHOLE); i += BLOCK) for (long j = 0; j < FEW; j++)
            block<BLOCK>(c + i * C_MANY + j * C_FEW, many + i * MANY_ROW, few + j * FEW_ROW);
        if constexpr (WHOLE < MANY) if (rows.has(WHOLE)) for (long j = 0; j < FEW; j++)
            block<MANY - WHOLE>(c + WHOLE * C_MANY + j * C_FEW, many + WHOLE * MANY_ROW, few + j * FEW_ROW);
    }
};

// Images [N, H, W, C] to [N, OUT_H, OUT_W, O]. Each output pixel is its patch of the image times the weights, and
// patches are copied to `rows` a CHUNK at a time, so that they stay in the cache. Each function adds to its result.
template <long N, long C, long H, long W, long O, long KERNEL_H, long KERNEL_W, long STRIDE_H, long STRIDE_W,
          long PAD_H, long PAD_W, long DILATE_H, long DILATE_W, long CHUNK>
struct Convolution {
    static constexpr long OUT_H = (H + 2 * PAD_H - DILATE_H * (KERNEL_H - 1) - 1) / STRIDE_H + 1;
    static constexpr long OUT_W = (W + 2 * PAD_W - DILATE_W * (KERNEL_W - 1) - 1) / STRIDE_W + 1;
    static constexpr long PIXELS = N * OUT_H * OUT_W, PATCH = KERNEL_H * KERNEL_W * C;
    static constexpr long RUN = PAD_W == 0 && DILATE_W == 1 ? KERNEL_W : 1;  // a patch's pixels that lie side by side

    // Calls visit(place in rows, place in images, or -1 in the padding) for each run of `count` patches that has
    // any of these columns.
    template <class Columns, class Visit> INLINE void runs(long first, long count, Columns columns, Visit visit) {
        for (long i = 0; i < count; i++) {
            long n = (first + i) / (OUT_H * OUT_W), top = (first + i) / OUT_W % OUT_H * STRIDE_H - PAD_H;
            long left = (first + i) % OUT_W * STRIDE_W - PAD_W;
            for (long r = 0; r < KERNEL_H; r++) for (long s = 0; s < KERNEL_W; s += RUN) {
                if (!columns.meets((r * KERNEL_W + s) * C, RUN * C)) continue;
                long y = top + r * DILATE_H, x = left + s * DILATE_W;
                bool inside = PAD_H + PAD_W == 0 || (y >= 0 && y < H && x >= 0 && x < W);
                visit(i * PATCH + (r * KERNEL_W + s) * C, inside ? ((n * H + y) * W + x) * C : -1);
            }
        }
    }

    template <class Columns> static void gather(float* rows, const float* images, long first, long count, Columns columns) {
        runs(first, count, columns, [=](long to, long from) {
            if (from < 0) __builtin_memset(rows + to, 0, 4 * RUN * C);
            else _Pragma("omp simd") for (long k = 0; k < RUN * C; k++) rows[to + k] = images[from + k];
        });
    }

    // Calls work(first pixel, Count) for each chunk that starts among these pixels, where Count::value is its number of pixels.
    template <long COUNT> struct Count { static constexpr long value = COUNT; };
    template <class Pixels, class Work> INLINE void chunks(Pixels pixels, Work work) {
        constexpr long WHOLE = PIXELS - PIXELS % CHUNK;
        if constexpr (WHOLE > 0) for (long i = pixels.begin(0, CHUNK); i < pixels.end(WHOLE); i += CHUNK) work(i, Count<CHUNK>());
        if constexpr (WHOLE < PIXELS) if (pixels.has(WHOLE)) work(WHOLE, Count<PIXELS - WHOLE>());
    }

    template <class Pixels = Whole>
    static void output(float* out, const float* images, const float* weights /* [PATCH, O] */, float* rows, Pixels pixels = {}) {
        chunks(pixels, [=](long first, auto count) {
            gather(rows, images, first, decltype(count)::value, Whole());
            Product<decltype(count)::value, O, PATCH, O, OWN, PATCH, 1, O>::run(out + first * O, rows, weights, out);
        });
    }

    template <class Columns = Whole>
    static void weight_gradient(float* out /* [O, PATCH] */, const float* gradient, const float* images, float* rows, Columns columns = {}) {
        if (columns.has(columns.begin(0, 1))) chunks(Whole(), [=](long first, auto count) {
            gather(rows, images, first, decltype(count)::value, columns);
            Product<O, PATCH, decltype(count)::value, PATCH, OWN, 1, O, PATCH>::run(out, gradient + first * O, rows, out, Whole(), columns);
        });
    }

    // A chunk that holds other images' pixels too is multiplied whole, and only the patches of `images` are added.
    template <class Images = Whole>
    static void image_gradient(float* out, const float* gradient, const float* weights /* [O, PATCH] */, float* rows, Images images = {}) {
        long begin = images.begin(0, 1) * OUT_H * OUT_W, end = images.end(N) * OUT_H * OUT_W;
        chunks(Span{begin - begin % CHUNK, end}, [=](long first, auto count) {
            Product<decltype(count)::value, PATCH, O, PATCH, ZERO, O, 1, PATCH>::run(rows, gradient + first * O, weights, rows);
            long skipped = at_least(begin - first, 0L), kept = at_most(decltype(count)::value, end - first) - skipped;
            const float* patches = rows + skipped * PATCH;
            runs(first + skipped, kept, Whole(), [=](long from, long to) {
                if (to >= 0) _Pragma("omp simd") for (long k = 0; k < RUN * C; k++) out[to + k] += patches[from + k];
            });
        });
    }
};
