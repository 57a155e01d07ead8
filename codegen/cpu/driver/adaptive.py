"""Chooses by measurement how many of a pool's threads run a short call.

How fast cores exchange cache lines depends on where the system has put them, so no estimate can say whether a short
call gains from threads. Now and then, a few calls are timed on the current number of threads and a few on half or twice
as many, and the faster number stays. A call's tasks are the same on any number of threads, and so are its results.
"""

from __future__ import annotations

from enum import auto

from llvmlite import ir

from ....runtime.cpu.records import PoolRecord
from ....runtime.program import FrameField
from ....runtime.values.records import Fields
from ...llvm.builder import BIT, WORD, Value
from ...target import Target
from .builder import FunctionBuilder
from .dispatch import store_if_changed

SHORTEST_WORK, LONGEST_WORK = 1_000, 300_000  # estimated nanoseconds; a shorter call is serial, and a longer one gains
SAMPLE_CALLS, SAMPLE_NANOSECONDS = 4, 300_000  # at least; in that time workers wake, and data moves between caches
FIRST_REST = 16  # calls before the first trial
SHORTEST_REST, LONGEST_REST = 64, 1024  # untimed calls for each one of a trial; doubles while trials change nothing
MARGIN = 16  # a trial must gain one part in this many, so that noise alone changes nothing
HISTORY_BITS = 6  # a table of 64 histories; two kinds of call that keep displacing each other use all the threads


class History(Fields):
    """What is known of one program's calls of about one size. Callers may race here, which can only cost speed."""

    KEY = auto()
    THREADS = auto()  # for the next call
    COUNTDOWN = auto()  # calls until timing begins
    CALLS = auto()  # this and the next two describe the sample that is being taken
    NANOSECONDS = auto()
    BEST = auto()  # the least time for a unit of work
    FORMER_THREADS = auto()  # during a trial, what it must beat; otherwise 0
    FORMER_BEST = auto()
    REST = auto()
    TRIES_MORE = auto()  # whether the next trial has more threads, if there are more


def run_program(code: FunctionBuilder, run: Value, frame: Value) -> Value:
    """Call a program's `run`, by way of its pool once that has workers."""
    through = frame[FrameField.POOL][PoolRecord.RUN]
    return code.call((through != 0).select(through, run), frame, run)  # `run` ignores a second argument


def adaptive_run(module: ir.Module, target: Target) -> FunctionBuilder:
    """`adaptive_run(frame, run)` sets the number of active threads, and returns `run(frame)`."""
    table = ir.GlobalVariable(module, ir.ArrayType(WORD, len(History) << HISTORY_BITS), "histories")
    table.initializer, table.linkage = ir.Constant(table.value_type, None), "internal"
    learn = _learn(module, target)
    with FunctionBuilder(module, target, "adaptive_run", 2, inline=False) as code:
        frame, run = code.arguments
        pool, work = frame[FrameField.POOL], frame[FrameField.WORK]
        threads, active = pool[PoolRecord.THREADS], pool + 8 * PoolRecord.ACTIVE
        with code.when((work < SHORTEST_WORK) | (work > LONGEST_WORK)):
            store_if_changed(code, active, threads)
            code.leave(code.call(run, frame))
        key = (run ^ (pool << 16)) + Value(code.builder, code.builder.ctlz(work.raw, BIT(1)))
        slot = (key * 0x9E3779B97F4A7C15).instruction("lshr", 64 - HISTORY_BITS)
        history = Value(code.builder, code.builder.ptrtoint(table, WORD)) + slot * (8 * len(History))
        with code.when(history[History.KEY] != key, likely=False):
            for field in History:
                history[field] = 0
            history[History.KEY], history[History.THREADS], history[History.COUNTDOWN] = key, threads, FIRST_REST
        store_if_changed(code, active, history[History.THREADS])
        with code.when(history[History.COUNTDOWN] > 0, likely=True):
            history[History.COUNTDOWN] -= 1
            code.leave(code.call(run, frame))
        start = code.nanoseconds()
        with code.when((fault := code.call(run, frame)) == 0):
            code.call(learn, history, code.nanoseconds() - start, work, threads)
        code.leave(fault)
    return code


def _learn(module: ir.Module, target: Target) -> FunctionBuilder:
    """`forno_learn(history, nanoseconds, work, most_threads)` takes in one timed call, and plans the next."""
    with FunctionBuilder(module, target, "forno_learn", 4, inline=False) as code:
        history, nanoseconds, work, most = code.arguments
        calls, threads = history[History.CALLS] + 1, history[History.THREADS]
        time, total = (nanoseconds << 10) // work, history[History.NANOSECONDS] + nanoseconds
        best = (calls == 1).select(time, time.intrinsic("smin", history[History.BEST]))
        with code.when((calls < SAMPLE_CALLS) | (total < SAMPLE_NANOSECONDS)):
            history[History.CALLS], history[History.NANOSECONDS], history[History.BEST] = calls, total, best
            code.leave(0)
        history[History.CALLS] = history[History.NANOSECONDS] = 0
        with code.when(history[History.FORMER_THREADS] == 0):
            history[History.FORMER_THREADS], history[History.FORMER_BEST] = threads, best
            tries_more = (threads == 1) | ((history[History.TRIES_MORE] != 0) & (threads < most))
            history[History.THREADS] = tries_more.select((2 * threads).intrinsic("smin", most), (threads + 1) >> 1)
            code.leave(0)
        former, wins = history[History.FORMER_THREADS], best + best // MARGIN < history[History.FORMER_BEST]
        longer = (2 * history[History.REST]).intrinsic("smax", SHORTEST_REST).intrinsic("smin", LONGEST_REST)
        history[History.REST] = wins.select(0, longer)  # after a gain, the next step in its direction is tried at once
        history[History.COUNTDOWN] = history[History.REST] * calls
        history[History.TRIES_MORE] = ((threads > former) == wins).select(1, 0)
        history[History.THREADS], history[History.FORMER_THREADS] = wins.select(threads, former), 0
    return code
