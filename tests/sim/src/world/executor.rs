//! Runs every task of every machine, in an order that the seed chooses. Time jumps ahead whenever none can run.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::machine::{self, MachineId};
use super::{memory, random};

/// What one step of a task takes.
const STEP: Duration = Duration::from_micros(1);

/// The tasks that end together: those of one executor on one machine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Group {
    machine: MachineId,
    number: u64,
}

type TaskId = (Group, u64);

struct Task {
    /// `None` while it is being polled, and once it has ended.
    future: Cell<Option<LocalBoxFuture<'static, ()>>>,
    signal: Arc<Signal>,
}

struct Signal {
    id: TaskId,
    is_queued: AtomicBool,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.is_queued.swap(true, Ordering::Relaxed) {
            READY.with_borrow_mut(|ready| ready.push(self.id));
        }
    }
}

/// When a timer is due, and a number that keeps it apart from others.
type TimerId = (Duration, u64);

thread_local! {
    static NOW: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    static DIGEST: Cell<u64> = const { Cell::new(0) };
    static CURRENT: Cell<Group> = const { Cell::new(Group { machine: 0, number: 0 }) };
    static LAST_NUMBER: Cell<u64> = const { Cell::new(0) };
    static TASKS: RefCell<BTreeMap<TaskId, Rc<Task>>> = RefCell::default();
    static LIVE_GROUPS: RefCell<Vec<Group>> = RefCell::default();
    static READY: RefCell<Vec<TaskId>> = RefCell::default();
    static PAUSED: RefCell<Vec<TaskId>> = RefCell::default();
    static TIMERS: RefCell<BTreeMap<TimerId, Waker>> = RefCell::default();
    static CHORES: RefCell<Vec<Box<dyn FnOnce()>>> = RefCell::default();
}

/// The true time since the run began.
pub fn now() -> Duration {
    NOW.get()
}

/// A hash of which task took each step so far, and when.
pub fn digest() -> u64 {
    DIGEST.get()
}

pub(super) fn has_begun() -> bool {
    !now().is_zero()
}

pub(super) fn next_number() -> u64 {
    LAST_NUMBER.replace(LAST_NUMBER.get() + 1) + 1
}

pub(super) fn current_group() -> Group {
    CURRENT.get()
}

pub fn current_machine() -> MachineId {
    CURRENT.get().machine
}

pub(super) fn new_group(machine: MachineId) -> Group {
    let group = Group { machine, number: next_number() };
    LIVE_GROUPS.with_borrow_mut(|groups| groups.push(group));
    group
}

pub(super) fn spawn_in(group: Group, future: LocalBoxFuture<'static, ()>) {
    if !LIVE_GROUPS.with_borrow(|groups| groups.contains(&group)) {
        return;
    }
    let signal = Arc::new(Signal { id: (group, next_number()), is_queued: AtomicBool::new(false) });
    signal.wake_by_ref();
    TASKS.with_borrow_mut(|tasks| {
        tasks.insert(signal.id, Rc::new(Task { future: Cell::new(Some(future)), signal }))
    });
}

/// Runs `future` on a machine, until it ends or the machine's process does.
pub fn spawn_on(machine: MachineId, future: impl Future<Output = ()> + 'static) {
    spawn_in(new_group(machine), Box::pin(future));
}

/// Runs `work` as code of `group` does.
pub(super) fn within<T>(group: Group, work: impl FnOnce() -> T) -> T {
    let (outer, owner) = (CURRENT.replace(group), memory::charge(machine::get(group.machine).process));
    let result = work();
    CURRENT.set(outer);
    memory::charge(owner);
    result
}

/// Ends the tasks of a group that the caller is not in.
pub(super) fn drop_group(group: Group) {
    LIVE_GROUPS.with_borrow_mut(|groups| groups.retain(|&live| live != group));
    let ids: Vec<TaskId> =
        TASKS.with_borrow(|tasks| tasks.range((group, 0)..(group, u64::MAX)).map(|(&id, _)| id).collect());
    for id in ids {
        let task = TASKS.with_borrow_mut(|tasks| tasks.remove(&id));
        within(group, || drop(task));
    }
}

pub(super) fn drop_tasks_of(machine: MachineId) {
    while let Some(group) =
        LIVE_GROUPS.with_borrow(|groups| groups.iter().copied().find(|it| it.machine == machine))
    {
        drop_group(group);
    }
}

/// Runs `chore` when no task is in the middle of a step.
pub(super) fn after_this_step(chore: impl FnOnce() + 'static) {
    CHORES.with_borrow_mut(|chores| chores.push(Box::new(chore)));
}

pub fn resume_unpaused() {
    READY.with_borrow_mut(|ready| ready.extend(PAUSED.take()));
}

/// Wakes `waker` at `time`.
pub(super) fn wake_at(time: Duration, waker: Waker) {
    TIMERS.with_borrow_mut(|timers| timers.insert((time, next_number()), waker));
}

/// A wait on the true clock.
pub struct Timer(TimerId);

pub fn wait_until(time: Duration) -> Timer {
    Timer((time, next_number()))
}

pub fn wait(duration: Duration) -> Timer {
    wait_until(now() + duration)
}

impl Future for Timer {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        if self.0.0 <= now() {
            return Poll::Ready(());
        }
        drop(TIMERS.with_borrow_mut(|timers| timers.insert(self.0, context.waker().clone())));
        Poll::Pending
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        drop(TIMERS.with_borrow_mut(|timers| timers.remove(&self.0)));
    }
}

/// Runs `main` on the simulator's own machine, and everything else until it ends.
pub fn run<T: 'static>(main: impl Future<Output = T> + 'static, after_each_step: fn()) -> T {
    let result = Rc::new(Cell::new(None));
    let slot = result.clone();
    spawn_on(0, async move { slot.set(Some(main.await)) });
    loop {
        NOW.set(now() + STEP);
        while let Some(waker) = due_timer() {
            waker.wake();
        }
        let pick = |ready: &mut Vec<TaskId>| {
            (!ready.is_empty()).then(|| ready.swap_remove(random(|random| random.usize(..ready.len()))))
        };
        match READY.with_borrow_mut(pick) {
            Some(id) => step(id),
            None => NOW.set(
                TIMERS.with_borrow(|timers| timers.keys().next().expect("a task that waits for time").0),
            ),
        }
        CHORES.take().into_iter().for_each(|chore| chore());
        after_each_step();
        if let Some(result) = result.take() {
            // Their destructors would need a world that is itself being taken apart.
            std::mem::forget((TASKS.take(), TIMERS.take()));
            return result;
        }
    }
}

fn due_timer() -> Option<Waker> {
    TIMERS
        .with_borrow_mut(|timers| Some(timers.first_entry().filter(|first| first.key().0 <= now())?.remove()))
}

fn step(id @ (group, number): TaskId) {
    let Some(task) = TASKS.with_borrow(|tasks| tasks.get(&id).cloned()) else { return };
    if machine::get(group.machine).is_paused {
        return PAUSED.with_borrow_mut(|paused| paused.push(id));
    }
    let Some(mut future) = task.future.take() else { return };
    DIGEST.set(xxh3_64_with_seed(&number.to_le_bytes(), DIGEST.get() ^ now().as_nanos() as u64));
    task.signal.is_queued.store(false, Ordering::Relaxed);
    let waker = Waker::from(task.signal.clone());
    within(group, || match future.as_mut().poll(&mut Context::from_waker(&waker)) {
        Poll::Pending => task.future.set(Some(future)),
        Poll::Ready(()) => drop((TASKS.with_borrow_mut(|tasks| tasks.remove(&id)), future)),
    });
}
