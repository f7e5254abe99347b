// The Mersenne Twister (Matsumoto and Nishimura 1998), on the bytes that a torch.Generator's get_state() gives.
// Each method takes from the stream what PyTorch takes, so a draw is the same whichever of the two makes it.

struct Generator {
    unsigned long long seed;
    int left, seeded;
    unsigned long long next, words[624];
    double unused, spare_normal, unused_too;
    int has_spare_normal;

    __attribute__((noinline)) void twist() {
        for (int i = 0; i < 624; i++) {
            unsigned long long y = (words[i] & 0x80000000) | (words[i < 623 ? i + 1 : 0] & 0x7fffffff);
            words[i] = words[i < 227 ? i + 397 : i - 227] ^ (y >> 1) ^ (-(y & 1) & 0x9908b0df);
        }
        left = 624, next = 0;
    }

    unsigned word() {
        if (--left == 0) twist();
        unsigned y = words[next++];
        y ^= y >> 11, y ^= (y << 7) & 0x9d2c5680, y ^= (y << 15) & 0xefc60000;
        return y ^ (y >> 18);
    }

    float uniform() { return (word() & 0xffffff) * 0x1p-24f; }

    double fine_uniform() {
        unsigned long long high = word();
        return ((high << 32 | word()) & 0x1fffffffffffff) * 0x1p-53;
    }

    // Box and Muller 1958: two normal numbers from two uniform ones.
    double normal() {
        has_spare_normal = !has_spare_normal;
        if (!has_spare_normal) return spare_normal;
        double angle = 6.283185307179586 * fine_uniform(), radius = __builtin_sqrt(-2 * __builtin_log1p(-fine_uniform()));
        spare_normal = radius * __builtin_sin(angle);
        return radius * __builtin_cos(angle);
    }

    // From 16 numbers on, PyTorch pairs them in blocks, and draws a last block that is not whole over again.
    template <long N> void normals(float* out) {
        for (long i = 0; i < N; i++) out[i] = N < 16 ? normal() : uniform();
        if constexpr (N >= 16) for (long i = 0; i < N; i += 16) {
            float* block = out + (i + 16 <= N ? i : N - 16);
            if (i + 16 > N) for (int j = 0; j < 16; j++) block[j] = uniform();
            _Pragma("omp simd") for (int j = 0; j < 8; j++) {
                float radius = __builtin_sqrtf(-2 * logarithm(1 - block[j])), angle = 6.2831853f * block[j + 8];
                block[j] = radius * sine<1>(angle), block[j + 8] = radius * sine<0>(angle);
            }
        }
    }
};
