//! One budget of bytes for the blocks and snapshots of several models.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};

use crate::pool::UnitPool;

/// An index whose units come from a budget.
pub(crate) trait Member {
    fn pool(&self) -> &UnitPool;

    fn pool_mut(&mut self) -> &mut UnitPool;

    /// When the longest unused of its cached units was last used.
    fn oldest_use(&self) -> Option<u64>;

    /// Frees one cached unit, unless leases hold them all.
    fn evict_one(&mut self) -> Option<()>;
}

/// The memory that some caches share. When it is full, the one with the least recently used entry makes room, so the
/// busier model ends up with more of it. Clones are the same budget.
#[derive(Clone)]
pub struct Budget(Rc<Shared>);

struct Shared {
    bytes: Cell<usize>,
    members: RefCell<Vec<Weak<RefCell<dyn Member>>>>,
    /// Counts uses in all members, so that their entries' ages compare.
    clock: Rc<Cell<u64>>,
}

impl Budget {
    /// A budget that no cache uses yet.
    pub fn new(bytes: usize) -> Self {
        Self(Rc::new(Shared { bytes: bytes.into(), members: RefCell::default(), clock: Rc::default() }))
    }

    /// Tells it apart from every other budget that exists.
    pub fn id(&self) -> usize {
        Rc::as_ptr(&self.0).addr()
    }

    /// Its size.
    pub fn bytes(&self) -> usize {
        self.0.bytes.get()
    }

    /// The bytes that hold something to reuse, or are held by a lease.
    pub fn used(&self) -> usize {
        self.sum(UnitPool::used_bytes)
    }

    /// The bytes that leases could still get, if all else were evicted.
    pub fn available(&self) -> usize {
        self.bytes().saturating_sub(self.sum(UnitPool::leased_bytes))
    }

    /// The bytes that no cache has taken.
    pub fn uncommitted(&self) -> usize {
        self.bytes().saturating_sub(self.sum(UnitPool::committed_bytes))
    }

    /// How many pools of blocks and of state slots draw on it.
    pub fn pools(&self) -> usize {
        self.sum(|_| 1)
    }

    /// Changes the size, and evicts what no longer fits.
    pub fn resize(&self, bytes: usize) {
        self.0.bytes.set(bytes);
        self.trim();
    }

    pub(crate) fn trim(&self) {
        while self.sum(UnitPool::committed_bytes) > self.bytes() && self.make_room().is_some() {}
    }

    pub(crate) fn join<M: Member + 'static>(&self, member: impl FnOnce(Rc<Cell<u64>>) -> M) -> Rc<RefCell<M>> {
        let member = Rc::new(RefCell::new(member(self.0.clock.clone())));
        let mut members = self.0.members.borrow_mut();
        members.retain(|member| member.strong_count() > 0);
        members.push(Rc::<RefCell<M>>::downgrade(&member));
        member
    }

    /// Takes a free unit of `member`, unless leases hold the whole budget. Its bytes are those that its last user left.
    pub(crate) fn allocate(&self, member: &RefCell<impl Member>) -> Option<u32> {
        loop {
            let uncommitted = self.uncommitted();
            let mut own = member.borrow_mut();
            let pool = own.pool_mut();
            if let Some(unit) = pool.free.pop() {
                return Some(unit);
            } else if pool.committed() == pool.capacity {
                own.evict_one()?;
            } else if pool.growth_bytes() <= uncommitted {
                pool.grow();
            } else {
                drop(own);
                self.make_room()?;
            }
        }
    }

    /// Takes a free unit back from a member, or else has the one with the oldest entry free one.
    fn make_room(&self) -> Option<()> {
        let members: Vec<_> = self.0.members.borrow().iter().filter_map(Weak::upgrade).collect();
        if let Some(member) = members.iter().find(|member| member.borrow().pool().can_shrink()) {
            member.borrow_mut().pool_mut().shrink();
            return Some(());
        }
        let with_time = members.iter().filter_map(|member| Some((member.borrow().oldest_use()?, member)));
        with_time.min_by_key(|&(time, _)| time)?.1.borrow_mut().evict_one()
    }

    fn sum(&self, count: impl Fn(&UnitPool) -> usize) -> usize {
        self.0.members.borrow().iter().filter_map(Weak::upgrade).map(|member| count(member.borrow().pool())).sum()
    }
}
