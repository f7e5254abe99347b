// A session's threads. The caller works on a loop's chunks itself, and workers help if they get there in time.

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <time.h>

// Times are in nanoseconds. They decide who computes a chunk, and never what it comes to.
constexpr long long SPIN = 100'000;  // how long a thread waits actively, before it sleeps
constexpr long long NAP = 20'000;
constexpr long long LATE = 1'000'000;  // a worker that takes this long to get its core is sharing it

INLINE long long now() {
    timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1'000'000'000LL + time.tv_nsec;
}

INLINE void relax() {
#if defined(__SSE__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

// <atomic> would triple the time of this build.
template <class T> struct Atomic {
    T value = 0;
    T get() const { return __atomic_load_n(&value, __ATOMIC_ACQUIRE); }
    void set(T to) { __atomic_store_n(&value, to, __ATOMIC_RELEASE); }
    T add(T amount) { return __atomic_fetch_add(&value, amount, __ATOMIC_ACQ_REL); }
    bool replace(T from, T to) { return __atomic_compare_exchange_n(&value, &from, to, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE); }
};

// How many threads the machine has room for. On a busy one, workers only cost time, so they are given a rest.
struct Room {
    static constexpr long long REST = 32;  // times as long as what was lost
    static constexpr long long FORGIVEN = 200'000'000;  // of that rest, so that a hiccup on a quiet machine costs none
    static constexpr long long LONGEST_REST = 2'000'000'000;  // after the process was suspended, say
    static constexpr long long BETWEEN_RETURNS = 20'000'000;

    long threads;
    long long rest_until = 0, last_return = 0;

    // Sends a quarter of the threads that were `in_use` to rest, unless little has been lost of late.
    void lose(long long lost, long in_use, long long time) {
        rest_until = at_most(at_least(rest_until, time - FORGIVEN) + REST * lost, time + LONGEST_REST);
        if (rest_until > time) threads = at_least(at_most(threads, in_use) * 3 / 4, 1L);
    }

    // Lets workers return one at a time, once their rest is over.
    void recover(long size, long long time) {
        if (threads < size && time >= at_least(rest_until, last_return + BETWEEN_RETURNS)) threads++, last_return = time;
    }
};

// A forked process has none of its parent's threads, and tells so by this count.
static long forks = 0;
static int counting_forks = pthread_atfork(nullptr, nullptr, [] { forks++; });

struct Pool;

// One thread's place in the pool. Seat 0 is the caller's. The padding keeps seats on separate cache lines.
struct Seat {
    Atomic<long> claimed;  // how many of this seat's chunks have been taken
    char padding[128];
    Atomic<bool> is_asleep;
    long long woken_at = 0;
    pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_cond_t alarm = PTHREAD_COND_INITIALIZER;
    pthread_t thread;
    Pool* pool;
    char more_padding[128];
};

// The door is one word, so that a worker gets in only while the job that it saw is open. From the lowest bits up, it
// holds how many workers are inside, how many seats are invited (none once it is shut), and the job's number.
typedef unsigned long long Door;
constexpr Door INVITED = 1 << 16, JOB = 1ULL << 32;

struct Pool : Threads {
    long size;
    long started = 1;  // seats that have a thread
    long forks_seen = forks;
    Seat* seats;
    Room room = {size};
    Atomic<long long> lateness;  // that workers have reported since the last job
    Atomic<bool> is_in_use;
    char padding[128];
    Atomic<Door> door;
    Atomic<bool> is_stopping;
    struct { ChunkedLoop loop; void** pointers; long seats, per_seat; } job;

    explicit Pool(long size) : size(size), seats(new Seat[size]) {
        run = [](Threads* self, ChunkedLoop loop, void** pointers, long most_chunks, long per_thread) {
            if (!((Pool*) self)->share(loop, pointers, most_chunks, per_thread)) loop(pointers, 0, 1, 0);
        };
    }

    ~Pool() {
        stop();
        delete[] seats;
    }

    // Runs a loop with the workers, or returns false if the caller is to run it alone.
    bool share(ChunkedLoop loop, void** pointers, long most_chunks, long per_thread) {
        forget_parents_threads();
        if (!is_in_use.replace(false, true)) return false;
        long long time = now();
        long long late = lateness.get();
        if (late) lateness.add(-late), room.lose(at_most(late, 8 * LATE), started, time);
        room.recover(size, time);
        start(at_most(at_most(size, room.threads), most_chunks));
        long invited = at_most(at_most(started, room.threads), most_chunks);
        if (invited > 1) {
            job = {loop, pointers, invited, at_most(per_thread, most_chunks / invited)};
            lead();
        }
        is_in_use.set(false);
        return invited > 1;
    }

    // Ends the workers. They start again if a loop needs them.
    void stop() {
        forget_parents_threads();
        while (!is_in_use.replace(false, true)) sched_yield();
        is_stopping.set(true);
        for (; started > 1; started--) {
            Seat& seat = seats[started - 1];
            pthread_mutex_lock(&seat.lock);
            wake_and_unlock(seat);
            pthread_join(seat.thread, nullptr);
        }
        is_stopping.set(false);
        is_in_use.set(false);
    }

    // The caller's side

    void lead() {
        for (long i = 0; i < job.seats; i++) seats[i].claimed.set(0);
        door.add(JOB + job.seats * INVITED);
        for (long i = 1; i < job.seats; i++) {  // a worker that is missed here is woken for the next job
            if (seats[i].is_asleep.get() && pthread_mutex_trylock(&seats[i].lock) == 0) wake_and_unlock(seats[i]);
        }
        long long began = now();
        take_chunks(0);
        door.add(-job.seats * INVITED);
        wait_for_those_inside(began);
    }

    // A wait that is far longer than the caller's own work means that a worker has lost its core to another process.
    void wait_for_those_inside(long long began) {
        long long finished = now(), time = finished;
        timespec nap = {0, NAP};
        for (; door.get() % INVITED; time = now()) {
            if (time - finished < SPIN) relax();
            else nanosleep(&nap, nullptr);  // which frees this core for that worker
        }
        long long lost = (time - finished) - 2 * (finished - began);  // its core may be a slower kind
        if (lost > SPIN) room.lose(lost, job.seats, time);
    }

    static void wake_and_unlock(Seat& seat) {
        seat.woken_at = now();
        seat.is_asleep.set(false);
        pthread_mutex_unlock(&seat.lock);
        pthread_cond_signal(&seat.alarm);
    }

    // Workers block every signal, so that Ctrl-C reaches Python's threads. If the system refuses one, fewer will do.
    void start(long wanted) {
        if (started >= wanted) return;
        sigset_t all, before;
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &before);
        for (; started < wanted; started++) {
            seats[started].pool = this;
            if (pthread_create(&seats[started].thread, nullptr, work, &seats[started])) {
                size = started;
                break;
            }
        }
        pthread_sigmask(SIG_SETMASK, &before, nullptr);
    }

    void forget_parents_threads() {
        if (forks_seen == forks) return;
        forks_seen = forks;
        for (long i = 0; i < size; i++) seats[i] = Seat();
        started = 1;
        room = {size};
        lateness.set(0);
        door.set(0);
        is_stopping.set(false);
        is_in_use.set(false);
    }

    // Both sides

    // Takes a seat's own chunks first, since the loop before left their numbers in its core's cache, and then others'.
    void take_chunks(long thread) {
        for (long i = 0; i < job.seats; i++) {
            long owner = (thread + i) % job.seats;
            while (seats[owner].claimed.get() < job.per_seat) {
                long chunk = seats[owner].claimed.add(1);
                if (chunk < job.per_seat) job.loop(job.pointers, owner * job.per_seat + chunk, job.seats * job.per_seat, thread);
            }
        }
    }

    // A worker's side

    static void* work(void* place) {
#if defined(__linux__)
        pthread_setname_np(pthread_self(), "slm-lab kernels");
#endif
        WithoutSubnormals scope;
        Seat& seat = *(Seat*) place;
        Pool& pool = *seat.pool;
        Door last_job = 0;
        for (long long last_busy = now(); !pool.is_stopping.get();) {
            if (pool.help(&seat - pool.seats, last_job)) {
                last_busy = now();
            } else if (now() - last_busy < SPIN) {
                long long ready_at = now();
                sched_yield();  // any other process takes the core now, and not in the middle of a chunk
                pool.report_if_late(ready_at);
            } else {
                pool.sleep(seat);
                last_busy = now();
            }
        }
        return nullptr;
    }

    // Watches the door for a moment, and returns whether it found a new job and helped with it.
    bool help(long thread, Door& last_job) {
        for (int look = 0; look < 128; look++) {
            Door seen = door.get();
            bool is_invited = thread < (long) (seen % JOB / INVITED);
            if (is_invited && seen / JOB != last_job && door.replace(seen, seen + 1)) {
                last_job = seen / JOB;
                take_chunks(thread);
                door.add(-1);
                return true;
            }
            relax();
        }
        return false;
    }

    void sleep(Seat& seat) {
        pthread_mutex_lock(&seat.lock);
        seat.is_asleep.set(true);
        while (seat.is_asleep.get() && !is_stopping.get()) pthread_cond_wait(&seat.alarm, &seat.lock);
        if (!is_stopping.get()) report_if_late(seat.woken_at);
        pthread_mutex_unlock(&seat.lock);
    }

    void report_if_late(long long ready_at) {
        long long delay = now() - ready_at;
        if (delay > LATE) lateness.add(delay);
    }
};

extern "C" Threads* make_pool(long size) { return new Pool(size); }
extern "C" void stop_pool(Threads* pool) { ((Pool*) pool)->stop(); }
extern "C" void free_pool(Threads* pool) { delete (Pool*) pool; }
