/* What the C half shares, and what it calls of the Rust half. src/lib.rs has the theory. */

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))
#define unlikely(condition) __builtin_expect(!!(condition), 0)

/* The definition that ours hides. dlsym is not for signal handlers, so a constructor looks it up. */
#define DECLARE_NEXT(name) \
    static __typeof__(name) *next_##name; \
    __attribute__((constructor)) static void find_##name(void) { next_##name = dlsym(RTLD_NEXT, #name); }
#define NEXT(name) (unlikely(!next_##name) ? find_##name() : (void)0, next_##name)

/* `Thread` in src/thread.rs. */
struct thread {
    uint32_t depth;
    uint32_t is_cancelled;
    uint64_t deferred_signals;
    uint32_t *bell;
    void *member;
    uint64_t epoch;
    void *bequest;
    bool is_forking;
};

/* In `depth`. */
enum { IN_CALL = 1, IN_FORK = 2, IN_CHECK = 4 };

extern __thread struct thread self __attribute__((tls_model("initial-exec")));

extern int cancels_under_way;

/* Each returns a result, or an errno below zero. */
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
long throng_remap(struct thread *, long number, const long *arguments, long (*call)(long, const long *));

bool throng_affects_attachments(long number, const long *arguments);
void throng_start(pthread_key_t);
void throng_credentials_changed(void);
void throng_before_fork(struct thread *);
void throng_after_fork_in_parent(struct thread *);
void throng_after_fork_in_child(struct thread *);
void throng_thread_ends(struct thread *, bool is_in_call);
bool throng_has_joined(void);
long throng_process_ends(struct thread *);

void deliver_deferred_signals(void);
long next_system_call(long number, const long *arguments);
bool affects_attachments(long number, const long *arguments);
long remap(long number, const long *arguments);

static inline void enter(uint32_t state)
{
    self.depth |= state;
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
}

static inline void leave(uint32_t state)
{
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    self.depth &= ~state;
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    if (unlikely(self.deferred_signals) && !self.depth)
        deliver_deferred_signals();
}

/* Calls Rust with signals deferred. A handler that we do not know of can still interrupt a call, and its
 * own calls then borrow another member. */
#define CALL(function, ...) ({ \
    long result_; \
    if (unlikely(self.depth & IN_CALL)) { \
        struct thread guest = { .depth = self.depth }; \
        result_ = function(&guest, ##__VA_ARGS__); \
        throng_thread_ends(&guest, false); \
    } else { \
        enter(IN_CALL); \
        result_ = function(&self, ##__VA_ARGS__); \
        leave(IN_CALL); \
    } \
    result_; \
})

static inline long with_errno(long result)
{
    if (unlikely((unsigned long)result > -4096UL)) {
        errno = -result;
        return -1;
    }
    return result;
}
