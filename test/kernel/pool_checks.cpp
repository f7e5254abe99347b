// Checks of cpp/pool.hpp, which test_threads.py puts before this text. Each returns whether it passed.

#include <stdio.h>
#include <string.h>
#include <unistd.h>

struct Seen {
    long totals[64], chunks;
    Atomic<bool> worker_came;
    float subnormal;
    bool worker_blocks_signals;
    long long worker_delay, began;
};

static void add_one(void** p, long index, long count, long) {
    Seen& seen = *(Seen*) p;
    Span span = Chunk{index, count, 0}.of(64, 1);
    for (long i = span.first; i < span.last; i++) seen.totals[i]++;
    if (index == 0) seen.chunks = count;
}

// Of its two chunks, the caller's ends only once a worker has begun the other.
static void meet(void** p, long, long count, long thread) {
    Seen& seen = *(Seen*) p;
    if (thread == 0) {
        while (count > 1 && !seen.worker_came.get() && now() - seen.began < 20'000'000'000) usleep(100);
        return;
    }
    if (seen.worker_came.get()) return;
    volatile float tiny = 1e-30f;
    seen.subnormal = tiny * 1e-10f;
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
    seen.worker_blocks_signals = sigismember(&blocked, SIGINT) && sigismember(&blocked, SIGTERM);
    seen.worker_came.set(true);
    if (seen.worker_delay) usleep((seen.worker_delay + 2 * (now() - seen.began)) / 1000);
}

// Ends any rest, for which the machine that runs these checks may have given cause.
static void call_back(Pool& pool) {
    pool.room = {pool.size};
    pool.lateness.set(0);
}

static Seen meeting(Pool& pool, long long worker_delay = 0) {
    Seen seen = {};
    seen.worker_delay = worker_delay;
    seen.began = now();
    call_back(pool);
    pool.run(&pool, meet, (void**) &seen, 2, 1);
    return seen;
}

static bool counts(Pool& pool, long jobs, bool may_rest = false) {
    Seen seen = {};
    for (long job = 0; job < jobs; job++) {
        if (!may_rest) call_back(pool);
        pool.run(&pool, add_one, (void**) &seen, 2 + job % 40, 1 + job % 4);
        if (job % 100 == 99) usleep(300);  // so that workers fall asleep
    }
    for (long total : seen.totals) if (total != jobs) return false;
    return true;
}

static void wait_until_asleep(Seat& seat) {
    while (!seat.is_asleep.get()) usleep(100);
}

static bool every_chunk_is_done_once() {
    Pool pool(5);
    bool before_a_stop = counts(pool, 3000);
    pool.stop();
    return before_a_stop && counts(pool, 300);
}

static bool two_callers_may_share_a_pool() {
    Pool pool(3);
    pthread_t other;
    pthread_create(&other, nullptr, [](void* pool) { return counts(*(Pool*) pool, 1000, true) ? pool : nullptr; }, &pool);
    bool passed = counts(pool, 1000, true);
    void* other_passed;
    pthread_join(other, &other_passed);
    return passed && other_passed;
}

static bool a_worker_sleeps_wakes_and_leaves_signals_alone() {
    Pool pool(2);
    meeting(pool);
    wait_until_asleep(pool.seats[1]);
    pthread_mutex_lock(&pool.seats[1].lock);  // which is free once the worker really waits
    pthread_mutex_unlock(&pool.seats[1].lock);
    Seen seen = meeting(pool);
#if defined(__SSE__)
    if (seen.subnormal != 0) return false;
#endif
    return seen.worker_came.get() && seen.worker_blocks_signals;
}

static bool the_caller_does_not_wait_for_a_worker_that_cannot_begin() {
    Pool pool(2);
    meeting(pool);
    wait_until_asleep(pool.seats[1]);
    pthread_mutex_lock(&pool.seats[1].lock);
    bool passed = counts(pool, 10);
    pthread_mutex_unlock(&pool.seats[1].lock);
    return passed;
}

static bool the_caller_works_alone_after_a_worker_was_held_up() {
    Pool pool(2);
    meeting(pool, 300'000'000);
    Seen seen = {};
    pool.run(&pool, add_one, (void**) &seen, 8, 4);
    return seen.chunks == 1;
}

static bool a_worker_that_is_slow_to_wake_is_sent_to_rest() {
    Pool pool(2);
    meeting(pool);
    Seat& seat = pool.seats[1];
    wait_until_asleep(seat);
    call_back(pool);
    pthread_mutex_lock(&seat.lock);
    seat.woken_at = now() - 50 * LATE;
    seat.is_asleep.set(false);
    pthread_cond_signal(&seat.alarm);
    pthread_mutex_unlock(&seat.lock);
    wait_until_asleep(seat);
    pool.room.last_return = now() + Room::LONGEST_REST;
    Seen seen = {};
    pool.run(&pool, add_one, (void**) &seen, 8, 4);
    return seen.chunks == 1;
}

static bool rests_follow_losses_and_end() {
    constexpr long long MS = 1'000'000, START = 10'000 * MS;
    Room room = {16};
    room.lose(5 * MS, 16, START);
    if (room.threads != 16) return false;
    room.lose(5 * MS, 16, START);  // which leaves 120 ms of rest
    room.recover(16, START + 119 * MS);
    if (room.threads != 12) return false;
    for (long long time = 120; time < 150; time++) room.recover(16, START + time * MS);
    if (room.threads != 14) return false;
    room.lose(3'600'000 * MS, 2, START + 150 * MS);
    if (room.threads != 1) return false;
    for (long long time = 2150; time < 3000; time++) room.recover(16, START + time * MS);
    return room.threads == 16;
}

#define CHECK(name) if (!strcmp(arguments[1], #name)) return !name();

int main(int, char** arguments) {
    CHECK(every_chunk_is_done_once)
    CHECK(two_callers_may_share_a_pool)
    CHECK(a_worker_sleeps_wakes_and_leaves_signals_alone)
    CHECK(the_caller_does_not_wait_for_a_worker_that_cannot_begin)
    CHECK(the_caller_works_alone_after_a_worker_was_held_up)
    CHECK(a_worker_that_is_slow_to_wake_is_sent_to_rest)
    CHECK(rests_follow_losses_and_end)
    return 2;
}
