// Running a program: (function, pointer count, pointers...) over and over, then a zero.

// Optimiser averages decay into subnormal numbers, on which arithmetic is many times slower.
struct WithoutSubnormals {
#if defined(__SSE__)
    unsigned flags = __builtin_ia32_stmxcsr();
    WithoutSubnormals() { __builtin_ia32_ldmxcsr(flags | 0x8040); }
    ~WithoutSubnormals() { __builtin_ia32_ldmxcsr(flags); }
#endif
};

INLINE int call_all(void** program) {
    for (; program[0]; program += 2 + (long) program[1]) if (((int (*)(void**)) program[0])(program + 2)) return 1;
    return 0;
}

// Returns 1 for a bad index.
extern "C" int run(void** program) {
    WithoutSubnormals scope;
    return call_all(program);
}

// `moves` is (a place in the program, the bytes by which its pointer moves on after each run) over and over, then a
// zero. Returns the runs made, which end once *watched is above the limit, or -1 for a bad index.
extern "C" long repeat(void** program, long times, long* moves, const float* watched, double limit) {
    WithoutSubnormals scope;
    for (long done = 1; done <= times; done++) {
        if (call_all(program)) return -1;
        if (watched && *watched > limit) return done;
        for (long* move = moves; move[0]; move += 2) program[move[0]] = (char*) program[move[0]] + move[1];
    }
    return times;
}
