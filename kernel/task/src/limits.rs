//! Task counts and limits, in total and for each user. A thread counts from its reservation until
//! its release.

use crate::records::UserRecord;
use crate::store::{Ix, Vacancy};
use crate::{Error, Host, Table, ThreadHandle, Uid};

impl<H: Host> Table<H> {
    /// The number of threads, including those that are reserved or not yet released. Constant time.
    pub fn task_count(&self) -> usize {
        self.threads.len() as usize
    }

    /// The limit on [`task_count`](Self::task_count). A new table has no limit. Constant time.
    pub fn task_limit(&self) -> usize {
        self.task_limit
    }

    /// Sets the limit, like `threads-max`. Existing tasks are not affected. Constant time.
    pub fn set_task_limit(&mut self, limit: usize) {
        self.task_limit = limit;
    }

    /// The number of threads charged to `user`. Logarithmic in the users who have tasks.
    pub fn user_task_count(&self, user: Uid) -> usize {
        self.find_user(user)
            .map_or(0, |user| self.users[user].threads as usize)
    }

    /// Charges a thread, and the tasks that it creates from now on, to `user`. As with `setuid`, no
    /// limit is checked. Logarithmic in the users who have tasks.
    ///
    /// # Errors
    /// [`Error::NotFound`], or [`Error::OutOfMemory`].
    pub fn set_user(&mut self, thread: ThreadHandle, user: Uid) -> Result<(), Error> {
        let thread = self.find_living(thread)?;
        self.users.reserve(1)?;
        let new = self.add_user(user);
        self.users[new].threads += 1;
        let old = core::mem::replace(&mut self.threads[thread].user, new);
        self.uncharge_user(old);
        Ok(())
    }

    fn find_user(&self, uid: Uid) -> Result<Ix<UserRecord>, Vacancy<UserRecord>> {
        self.users_by_uid
            .find(&self.users, |user| user.uid.cmp(&uid))
    }

    /// Finds a user's record, or adds one. The caller must have called `users.reserve`, and must
    /// then charge a thread to the user.
    pub(crate) fn add_user(&mut self, uid: Uid) -> Ix<UserRecord> {
        self.find_user(uid).unwrap_or_else(|vacancy| {
            let user = self.users.insert(UserRecord {
                uid,
                ..UserRecord::default()
            });
            self.users_by_uid.insert(&mut self.users, vacancy, user);
            user
        })
    }

    /// Subtracts one thread from a user's count, and removes the record when that reaches 0.
    #[inline]
    pub(crate) fn uncharge_user(&mut self, user: Ix<UserRecord>) {
        self.users[user].threads -= 1;
        if self.users[user].threads == 0 {
            self.users_by_uid.remove(&mut self.users, user);
            self.users.remove(user);
        }
    }
}
