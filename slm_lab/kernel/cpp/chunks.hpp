// Cutting a loop into chunks that threads can take. Each number is computed by the same instructions, in the same
// order, whichever chunk it falls in, so the count of threads never changes a result.

// The positions from `first` up to `last` along one axis. A tile belongs to the span in which it starts.
struct Span {
    long first, last;
    long begin(long start, long step) const { return first > start ? start + (first - start + step - 1) / step * step : start; }
    long end(long size) const { return last < size ? last : size; }
    bool has(long position) const { return first <= position && position < last; }
    bool meets(long start, long size) const { return first < start + size && start < last; }
};

// The span of an axis that is not cut, which leaves nothing to compute at run time.
struct Whole {
    INLINE long begin(long start, long) { return start; }
    INLINE long end(long size) { return size; }
    INLINE bool has(long) { return true; }
    INLINE bool meets(long, long) { return true; }
};

struct Chunk {
    long index, count, thread;

    // This chunk's share of an axis, which is cut at multiples of `step`. The last chunk also takes what is left over.
    // Cuts are rounded up, so the first chunk is never empty: the caller judges how late others are by its own work.
    Span of(long size, long step) const {
        long steps = at_least(size / step, 1L);
        long first = (steps * index + count - 1) / count * step;
        long last = index + 1 < count ? (steps * (index + 1) + count - 1) / count * step : size;
        return {at_most(first, size), at_most(last, size)};
    }
};

typedef void (*ChunkedLoop)(void** pointers, long index, long count, long thread);

// All that a kernel knows of pool.hpp. The loop is cut into at most `most_chunks`, and `per_thread` for each thread.
struct Threads {
    void (*run)(Threads*, ChunkedLoop, void** pointers, long most_chunks, long per_thread);
};

INLINE int in_chunks(Threads* threads, void** pointers, long most_chunks, long per_thread, ChunkedLoop loop) {
    ChunkedLoop volatile same_code = loop;  // or the compiler would make a copy for one thread, which might round otherwise
    if (threads) threads->run(threads, loop, pointers, most_chunks, per_thread);
    else same_code(pointers, 0, 1, 0);
    return 0;
}
