"""The thread pool.

Thread t is given the t-th share of a stage's tasks, so it reads the same weights in every step. One word holds a
share's next task and its end; its owner takes from the front, and other threads steal from the back. Nobody waits for a
task that has not begun, so a worker that sleeps, or never started, costs only speed.
"""

from __future__ import annotations

from enum import IntEnum

from llvmlite import ir

from ....runtime.cpu.records import LINE_WORDS, SHARE_WORDS, PoolRecord
from ...llvm.builder import Value
from ...target import Target
from .adaptive import adaptive_run
from .builder import FunctionBuilder, StackVariable

SPINS = 512  # polls between offers of the CPU to other threads: some 10 us, longer than the gap between stages
AWAKE_NANOSECONDS = 500_000  # long enough for a Python loop to slice its next batch
MAX_TASKS = (1 << 31) - 1  # a task's number must fit in half of a signed word
LOW_HALF, END = (1 << 32) - 1, 1 << 32
DONE = LINE_WORDS  # the pool's count of the tasks that workers have finished, on a cache line of its own


class ShareRecord(IntEnum):
    """The fields of one thread's record."""

    TASKS = 0  # the end in the high half, the next in the low
    TASK = 1
    FRAME = 2
    ASLEEP = 3
    POOL = LINE_WORDS
    NUMBER = LINE_WORDS + 1
    HANDLE = LINE_WORDS + 2
    MUTEX = 2 * LINE_WORDS
    CONDITION = 3 * LINE_WORDS


def build(target: Target) -> ir.Module:
    module = ir.Module("pool")
    drain = _drain(module, target)
    start = _start(module, target, _work(module, target, drain), adaptive_run(module, target))
    with FunctionBuilder(module, target, "forno_parallel", 4) as code:
        pool, task, frame, count = code.arguments
        active, held = code.acquire(pool + 8 * PoolRecord.ACTIVE), pool + 8 * PoolRecord.HELD
        threads = (active > 0).select(active.intrinsic("smin", pool[PoolRecord.THREADS]), pool[PoolRecord.THREADS])
        with code.when((count > 1) & (count <= MAX_TASKS) & (threads > 1)), code.when(code.replace(held, 0, 1)):
            with code.when(pool[PoolRecord.STARTED] == 0, likely=False):
                code.call(start, pool)
            finished_before = code.acquire(pool + 8 * DONE)
            _distribute(code, pool, threads, task, frame, count)
            expected = StackVariable(code, finished_before + count)
            with code.count(0, threads) as thread, code.when(code.acquire(pool + 8 * DONE) != expected.get()):
                expected.set(expected.get() - code.call(drain, _share(pool, thread), 0, thread))
            with code.loop() as stop_if:
                with code.count(0, SPINS):
                    stop_if(code.acquire(pool + 8 * DONE) == expected.get())
                    code.pause()
                code.system.yield_cpu()
            code.release(held, 0)
            code.leave(0)
        with code.count(0, count) as number:
            code.call(task, frame, number, 0)
    return module


def _share(pool: Value, thread: Value) -> Value:
    return pool + (thread + 1) * (8 * SHARE_WORDS)


def _has_tasks(tasks: Value) -> Value:
    return (tasks & LOW_HALF) < (tasks >> 32)


def _distribute(code: FunctionBuilder, pool: Value, threads: Value, task: Value, frame: Value, count: Value) -> None:
    """Publish the shares and wake the workers. The caller's comes last, or an idle worker would steal from it."""
    with code.count(0, threads) as later:
        thread = threads - 1 - later
        first, end = ((count * each + threads - 1) // threads for each in (thread, thread + 1))
        share = _share(pool, thread)
        with code.when(first < end):
            share[ShareRecord.TASK], share[ShareRecord.FRAME] = task, frame
            code.release(share, end * END + first)
    code.builder.fence("seq_cst")  # with the fence in `work`: either it sees its tasks, or we see it sleep
    with code.count(1, threads) as thread:
        share = _share(pool, thread)
        with code.when(
            (code.acquire(share + 8 * ShareRecord.ASLEEP) != 0) & _has_tasks(code.acquire(share)), likely=False
        ):
            code.system.lock(share + 8 * ShareRecord.MUTEX)
            code.release(share + 8 * ShareRecord.ASLEEP, 0)
            code.system.unlock(share + 8 * ShareRecord.MUTEX)
            code.system.wake(share + 8 * ShareRecord.CONDITION)


def _drain(module: ir.Module, target: Target) -> FunctionBuilder:
    """`drain(share, thread, stealing)` runs tasks of a share until none is left, and returns how many."""
    with FunctionBuilder(module, target, "drain", 3, inline=False) as code:
        share, thread, stealing = code.arguments
        finished = StackVariable(code, 0)
        with code.loop() as stop_if:
            tasks = code.acquire(share)
            stop_if(~_has_tasks(tasks))
            with code.when(code.replace(share, tasks, tasks + (stealing != 0).select(-END, 1))):
                # Read these after taking the task: until it is counted, the stage cannot end and change them.
                number = (stealing != 0).select((tasks >> 32) - 1, tasks & LOW_HALF)
                code.call(share[ShareRecord.TASK], share[ShareRecord.FRAME], number, thread)
                finished.set(finished.get() + 1)
        code.leave(finished.get())
    return code


def _work(module: ir.Module, target: Target, drain: FunctionBuilder) -> FunctionBuilder:
    """`work(share)` is a worker thread's main loop, which never ends."""
    with FunctionBuilder(module, target, "work", 1) as code:
        (share,) = code.arguments
        pool, thread = share[ShareRecord.POOL], share[ShareRecord.NUMBER]
        threads = pool[PoolRecord.THREADS]
        with code.flushing_denormals(), code.loop():
            _await_tasks(code, share)
            with code.count(0, threads) as distance:
                other = thread + distance
                victim = _share(pool, (other < threads).select(other, other - threads))
                # New tasks in our own share mean a new stage, in which those come first.
                with (
                    code.when(_has_tasks(code.acquire(victim))),
                    code.when((distance == 0) | ~_has_tasks(code.acquire(share))),
                ):
                    code.add_atomically(pool + 8 * DONE, code.call(drain, victim, thread, distance))
    return code


def _await_tasks(code: FunctionBuilder, share: Value) -> None:
    """Spin, then sleep. A worker that wakes to find its tasks stolen spins again, ready for the next stage."""
    mutex, asleep = share + 8 * ShareRecord.MUTEX, share + 8 * ShareRecord.ASLEEP
    deadline = StackVariable(code, 0)
    with code.loop() as stop_if:
        with code.count(0, SPINS):
            stop_if(_has_tasks(code.acquire(share)))
            code.pause()
        code.system.yield_cpu()
        now = code.nanoseconds()
        deadline.set((deadline.get() == 0).select(now + AWAKE_NANOSECONDS, deadline.get()))
        with code.when(now > deadline.get()):
            code.system.lock(mutex)
            code.release(asleep, 1)
            code.builder.fence("seq_cst")
            with code.loop() as wake_if:
                wake_if(_has_tasks(code.acquire(share)) | (code.acquire(asleep) == 0))
                code.system.wait(share + 8 * ShareRecord.CONDITION, mutex)
            code.release(asleep, 0)
            code.system.unlock(mutex)
            deadline.set(0)


def _start(module: ir.Module, target: Target, work: FunctionBuilder, run: FunctionBuilder) -> FunctionBuilder:
    with FunctionBuilder(module, target, "start", 1, inline=False) as code:
        (pool,) = code.arguments
        pool[PoolRecord.STARTED], pool[PoolRecord.RUN] = 1, code.address_of(run)
        with code.count(1, pool[PoolRecord.THREADS]) as thread:
            share = _share(pool, thread)
            share[ShareRecord.POOL], share[ShareRecord.NUMBER] = pool, thread
            code.system.initialise(share + 8 * ShareRecord.MUTEX, share + 8 * ShareRecord.CONDITION)
            code.system.start_thread(share + 8 * ShareRecord.HANDLE, code.address_of(work), share)
    return code
