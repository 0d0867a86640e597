/* What the C files share, and the Rust functions that they call. src/lib.rs explains the design. */

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))
#define unlikely(condition) __builtin_expect(!!(condition), 0)

/* NEXT(name) is the function that this library's `name` overrides, normally libc's. DECLARE_NEXT(name) must come
 * first. dlsym is not async-signal-safe, so a constructor does the lookup, unless NEXT is used before that has run. */
#define DECLARE_NEXT(name) \
    static __typeof__(name) *next_##name; \
    __attribute__((constructor(101))) static void find_##name(void) { next_##name = look_up_next(#name, NULL); }
#define NEXT(name) (unlikely(!next_##name) ? find_##name() : (void)0, next_##name)

/* Starts the definition of a variant of the wrapper `name` that calls `libc_name` in place of NEXT(name). It is
 * optional, and serves callers that bind to libc directly when a third library wraps `name` too: see bind.c. */
#define DECLARE_DIRECT(name, type, ...) \
    static __typeof__(name) *libc_##name; \
    static type direct_##name(__VA_ARGS__); \
    __attribute__((constructor(101))) static void find_libc_##name(void) \
    { \
        libc_##name = look_up_next(#name, direct_##name); \
    } \
    static type direct_##name(__VA_ARGS__)

/* Must match `Thread` in src/thread.rs. */
struct thread {
    /* IN_* bits: what this thread is doing in the library. Signal handlers are deferred while any is set. */
    uint32_t busy;
    /* Set when another thread calls pthread_cancel on this one. */
    uint32_t is_cancelled;
    /* A bit for each signal whose handler has been deferred: see signals.c. */
    uint64_t deferred_signals;
    /* The futex that a blocked call sleeps on. Setting bit 0 ends the sleep. */
    uint32_t *wake_futex;
    /* The remaining fields are Rust's. */
    void *member;
    uint64_t epoch;
    void *reservation;
    bool is_forking;
};

/* The bits of `busy`: in a System V call, in fork, or in affects_attachments. */
enum { IN_CALL = 1, IN_FORK = 2, IN_MAPPING_CHECK = 4 };

/* The calling thread's state. */
extern __thread struct thread self __attribute__((tls_model("initial-exec")));

extern int cancels_in_progress;

/* The Rust half. Each function in this first group returns a result, or a negated errno. */
long throng_semget(struct thread *, int key, int nsems, int flags);
long throng_semtimedop(struct thread *, int id, const void *ops, size_t count, const void *timeout);
long throng_semctl(struct thread *, int id, int number, int command, uintptr_t argument);
long throng_msgget(struct thread *, int key, int flags);
long throng_msgsnd(struct thread *, int id, const void *message, size_t length, int flags);
long throng_msgrcv(struct thread *, int id, void *message, size_t length, long type, int flags);
long throng_msgctl(struct thread *, int id, int command, void *buffer);
long throng_shmget(struct thread *, int key, size_t size, int flags);
long throng_shmat(struct thread *, int id, const void *address, int flags);
long throng_shmdt(struct thread *, const void *address);
long throng_shmctl(struct thread *, int id, int command, void *buffer);
long throng_mapping_call(struct thread *, long number, const long *arguments, long (*call)(long, const long *));

bool throng_affects_attachments(long number, const long *arguments);
void throng_start(pthread_key_t);
void throng_warn_of_bypass(const char *cause);
void throng_credentials_changed(void);
void throng_after_setfsgid(uint32_t id);
void throng_before_fork(struct thread *);
void throng_after_fork_in_parent(struct thread *);
void throng_after_fork_in_child(struct thread *);
void throng_thread_exit(struct thread *, bool is_in_call);
bool throng_has_joined(void);
long throng_process_exit(struct thread *);

/* Defined in the C files. */
void *look_up_next(const char *name, void *direct);
void bind_libc(void);
long exec_system_call(long number, const long *arguments);
void deliver_deferred_signals(void);
long next_system_call(long number, const long *arguments);
bool affects_attachments(long number, const long *arguments);
long mapping_call(long number, const long *arguments);

/* Sets an IN_* bit, so that signal handlers are deferred. */
static inline void enter(uint32_t state)
{
    self.busy |= state;
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
}

/* Clears an IN_* bit. If it was the last, runs the handlers that were deferred. */
static inline void leave(uint32_t state)
{
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    self.busy &= ~state;
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    if (unlikely(self.deferred_signals) && !self.busy)
        deliver_deferred_signals();
}

/* Calls a Rust function with signal handlers deferred. A handler that was installed with a raw system call has no
 * trampoline, and can still interrupt a call. Any System V call that such a handler makes uses a temporary `struct
 * thread`, and so another member of the namespace. It still deadlocks if it needs a lock that the interrupted call
 * holds, so docs/run.md forbids such calls. */
#define CALL(function, ...) ({ \
    long result_; \
    if (unlikely(self.busy & IN_CALL)) { \
        struct thread nested = { .busy = self.busy }; \
        result_ = function(&nested, ##__VA_ARGS__); \
        throng_thread_exit(&nested, false); \
    } else { \
        enter(IN_CALL); \
        result_ = function(&self, ##__VA_ARGS__); \
        leave(IN_CALL); \
    } \
    result_; \
})

/* Converts a negated errno to libc's convention: sets errno, and returns -1. */
static inline long with_errno(long result)
{
    if (unlikely((unsigned long)result > -4096UL)) {
        errno = -result;
        return -1;
    }
    return result;
}
