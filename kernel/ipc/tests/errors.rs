//! Each error keeps the errno and the message that it had in release 0.1.0.

use throng_ipc::Error::*;

#[test]
fn each_error_has_its_errno_and_message() {
    for (error, errno, message) in [
        (
            NotPermitted,
            1,
            "only the owner, the creator or a privileged caller may do that",
        ),
        (NoKey, 2, "no object has that key"),
        (Interrupted, 4, "the wait was given up"),
        (
            TooBig,
            7,
            "too many operations, or a message longer than the buffer",
        ),
        (WouldBlock, 11, "the call would have to wait"),
        (OutOfMemory, 12, "the store has no room"),
        (Denied, 13, "the object's mode forbids it"),
        (Exists, 17, "an object has that key already"),
        (
            Invalid,
            22,
            "the id names nothing, or an argument is out of bounds",
        ),
        (NoSemaphore, 27, "the set has no semaphore of that number"),
        (Limit, 28, "a limit of the namespace is reached"),
        (
            OutOfRange,
            34,
            "a semaphore or its undo adjustment would leave its range",
        ),
        (NoMessage, 42, "the queue has no such message"),
        (Removed, 43, "the object was removed during the wait"),
    ] {
        assert_eq!((error.errno(), &*error.to_string()), (errno, message));
    }
}
