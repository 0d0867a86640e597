//! Task counts and limits, in total and for each user. A thread counts from its reservation until
//! its release.

use crate::records::{Records, ThreadRecord, UserRecord};
use crate::store::Vacancy;
use crate::supply::Supply;
use crate::{Error, Host, Table, ThreadHandle, Uid};

impl<H: Host> Table<H> {
    /// The number of threads, including those that are reserved or not yet released. Constant time.
    pub fn task_count(&self) -> usize {
        self.records.threads.taken() as usize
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
        (self.records.find_user(user)).map_or(0, |user| user.threads.get() as usize)
    }

    /// Charges a thread, and the tasks that it creates from now on, to `user`. As with `setuid`, no
    /// limit is checked. Logarithmic in the users who have tasks.
    ///
    /// # Errors
    /// [`Error::NotFound`], or [`Error::OutOfMemory`].
    pub fn set_user(&mut self, thread: ThreadHandle, user: Uid) -> Result<(), Error> {
        let mut pool = self.pool();
        let records = pool.records;
        records.set_user(&mut pool, records.find_living(thread)?.thread, user)
    }
}

impl Records {
    fn find_user(&self, Uid(uid): Uid) -> Result<&UserRecord, Vacancy<'_, UserRecord>> {
        (self.users_by_uid).find(self, |user| user.uid.get().cmp(&uid))
    }

    /// Finds a user's record, or adds one. The caller must have locked the pool, and must then charge a
    /// thread to the user.
    pub(crate) fn add_user(&self, uid: Uid) -> Result<&UserRecord, Error> {
        self.find_user(uid).or_else(|vacancy| {
            let user = self.users.take()?;
            user.uid.set(uid.0);
            self.users_by_uid.insert(self, vacancy, user);
            Ok(user)
        })
    }

    pub(crate) fn set_user<'r>(
        &'r self,
        supply: &mut impl Supply<'r>,
        thread: &ThreadRecord,
        uid: Uid,
    ) -> Result<(), Error> {
        supply.lock_pool();
        let (old, new) = (thread.user.at(self), self.add_user(uid)?);
        supply.charge(new, None)?;
        thread.user.point_at(new);
        supply.uncharge(old);
        Ok(())
    }
}
