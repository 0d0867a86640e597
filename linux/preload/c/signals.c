/* Makes signal handlers run only between System V calls, as they do when the kernel implements those calls.
 *
 * Masking signals around each call would cost more than the call. So every handler is installed behind a trampoline.
 * During a call, the trampoline blocks the signal, queues it again for this thread, and sets the thread's wake
 * futex. When the call ends the signal is unblocked, and the kernel delivers it with the right mask, stack and
 * context. */

#include "shim.h"

#include <signal.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

typedef void handler(int, siginfo_t *, void *);
typedef void simple_handler(int);

DECLARE_NEXT(sigaction)

/* The program's own handler for each signal. The kernel is given a trampoline in its place. */
static handler *handlers[NSIG];
/* The signals for which siginterrupt has turned SA_RESTART off. */
static uint64_t interrupting;

static uint64_t bit(int number)
{
    return 1ULL << (number - 1);
}

/* A fault cannot be deferred, since the instruction would only fault again. */
static bool is_fault(int number, const siginfo_t *info)
{
    uint64_t faults = bit(SIGSEGV) | bit(SIGBUS) | bit(SIGFPE) | bit(SIGILL) | bit(SIGTRAP) | bit(SIGSYS);
    return faults & bit(number) && info->si_code > 0;
}

/* Blocks the signal and queues it again for this thread. Returns whether that worked. `trampoline` is the handler
 * that the kernel has just called. */
static bool defer(int number, siginfo_t *info, ucontext_t *context, handler *trampoline)
{
    int saved = errno;
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, number);
    pthread_sigmask(SIG_BLOCK, &only, NULL);

    /* rt_tgsigqueueinfo keeps the siginfo. If it fails, tgkill at least sends the signal. */
    long arguments[6] = { getpid(), next_system_call(SYS_gettid, (long[6]){ 0 }), number, (long)info };
    bool is_queued = !next_system_call(SYS_rt_tgsigqueueinfo, arguments) || !next_system_call(SYS_tgkill, arguments);
    if (is_queued) {
        /* Under SA_RESETHAND the kernel has just reset the action. Restore it for the second delivery. */
        struct sigaction action;
        if (!NEXT(sigaction)(number, NULL, &action) && action.sa_flags & SA_RESETHAND && action.sa_handler == SIG_DFL) {
            action.sa_sigaction = trampoline;
            NEXT(sigaction)(number, &action, NULL);
        }
        /* Keep the signal blocked after the trampoline returns. */
        sigaddset(&context->uc_sigmask, number);
        __atomic_fetch_or(&self.deferred_signals, bit(number), __ATOMIC_SEQ_CST);
        if (self.wake_futex)
            __atomic_fetch_or(self.wake_futex, 1, __ATOMIC_SEQ_CST);
    }
    errno = saved;
    return is_queued;
}

/* Defers the signal, or calls the program's handler. `entry` is the trampoline that the kernel called.
 *
 * Every handler is called with three arguments. On every 64-bit ABI, a handler that takes only the signal's number
 * ignores the other two. */
static void trampoline(int number, siginfo_t *info, void *context, handler *entry)
{
    if ((self.busy || self.deferred_signals) && !is_fault(number, info) && defer(number, info, context, entry))
        return;
    __atomic_load_n(&handlers[number], __ATOMIC_ACQUIRE)(number, info, context);
}

/* There are two trampolines, so that the installed one records whether the program asked for SA_SIGINFO. */
static void trampoline_simple(int number, siginfo_t *info, void *context)
{
    trampoline(number, info, context, trampoline_simple);
}

static void trampoline_siginfo(int number, siginfo_t *info, void *context)
{
    trampoline(number, info, context, trampoline_siginfo);
}

/* Unblocks the deferred signals, so that the kernel delivers them. */
void deliver_deferred_signals(void)
{
    sigset_t all, mask;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &mask);
    uint64_t deferred = __atomic_exchange_n(&self.deferred_signals, 0, __ATOMIC_SEQ_CST);
    for (; deferred; deferred &= deferred - 1)
        sigdelset(&mask, __builtin_ctzll(deferred) + 1);
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
}

static bool is_trampoline(const struct sigaction *action)
{
    return action->sa_sigaction == trampoline_simple || action->sa_sigaction == trampoline_siginfo;
}

/* sigaction, with the trampoline hidden from the program. `handlers` is written only when a handler is installed,
 * because a child of vfork shares it with its parent, and usually resets signals to SIG_DFL. */
static int install(int number, const struct sigaction *action, struct sigaction *old)
{
    if (number < 1 || number >= NSIG)
        return NEXT(sigaction)(number, action, old);
    struct sigaction wrapped;
    handler *previous = __atomic_load_n(&handlers[number], __ATOMIC_ACQUIRE);
    if (action && action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN && !is_trampoline(action)) {
        previous = __atomic_exchange_n(&handlers[number], action->sa_sigaction, __ATOMIC_ACQ_REL);
        wrapped = *action;
        wrapped.sa_sigaction = action->sa_flags & SA_SIGINFO ? trampoline_siginfo : trampoline_simple;
        wrapped.sa_flags |= SA_SIGINFO;
        action = &wrapped;
    }
    int result = NEXT(sigaction)(number, action, old);
    if (!result && old && is_trampoline(old)) {
        if (old->sa_sigaction == trampoline_simple)
            old->sa_flags &= ~SA_SIGINFO;
        old->sa_sigaction = previous;
    }
    return result;
}

/* signal() with BSD's semantics if `flags` is SA_RESTART, and otherwise with System V's. */
static simple_handler *install_simple(int number, simple_handler *function, int flags)
{
    struct sigaction action = { .sa_handler = function, .sa_flags = flags }, old;
    if (function == SIG_ERR || number < 1 || number >= NSIG) {
        errno = EINVAL;
        return SIG_ERR;
    }
    if (flags & SA_RESTART) {
        sigaddset(&action.sa_mask, number);
        if (interrupting & bit(number))
            action.sa_flags &= ~SA_RESTART;
    }
    return install(number, &action, &old) ? SIG_ERR : old.sa_handler;
}

/* libc's signal() and its relatives call libc's sigaction directly, so each must be overridden too. DEFINE gives the
 * exported symbol as an assembler name, because libc's headers can redirect a C name: signal to __sysv_signal, say. */
#define DEFINE(symbol, type, name, ...) \
    EXPORT type name(__VA_ARGS__) __asm__(symbol); \
    type name(__VA_ARGS__)
#define ALIAS(symbol, name, of) EXPORT void name(void) __asm__(symbol) __attribute__((alias(of)))
#pragma GCC diagnostic ignored "-Wpragmas"
#pragma GCC diagnostic ignored "-Wattribute-alias"

DEFINE("sigaction", int, our_sigaction, int number, const struct sigaction *action, struct sigaction *old)
{
    return install(number, action, old);
}

DEFINE("signal", simple_handler *, our_signal, int number, simple_handler *function)
{
    return install_simple(number, function, SA_RESTART);
}

DEFINE("sysv_signal", simple_handler *, our_sysv_signal, int number, simple_handler *function)
{
    return install_simple(number, function, SA_RESETHAND | SA_NODEFER);
}

ALIAS("__sigaction", our_other_sigaction, "sigaction");
ALIAS("bsd_signal", our_bsd_signal, "signal");
ALIAS("ssignal", our_ssignal, "signal");
ALIAS("__sysv_signal", our_iso_signal, "sysv_signal");

DEFINE("siginterrupt", int, our_siginterrupt, int number, int interrupts)
{
    struct sigaction action;
    if (install(number, NULL, &action))
        return -1;
    interrupting = interrupts ? interrupting | bit(number) : interrupting & ~bit(number);
    action.sa_flags = interrupts ? action.sa_flags & ~SA_RESTART : action.sa_flags | SA_RESTART;
    return install(number, &action, NULL);
}

DEFINE("sigset", simple_handler *, our_sigset, int number, simple_handler *function)
{
    sigset_t only, before;
    struct sigaction action = { .sa_handler = function }, old;
    sigemptyset(&only);
    if (sigaddset(&only, number) || install(number, function == SIG_HOLD ? NULL : &action, &old))
        return SIG_ERR;
    sigprocmask(function == SIG_HOLD ? SIG_BLOCK : SIG_UNBLOCK, &only, &before);
    return sigismember(&before, number) ? SIG_HOLD : old.sa_handler;
}
