"""The frame store against a list of whole transitions, on random episodes."""

import dataclasses
import functools

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxrl import Spec
from jaxrl.agents import Agent
from jaxrl.buffers import Draw
from jaxrl.buffers.frame_rings import HostRing
from jaxrl.buffers.samplers import Prioritized
from jaxrl.streams import Stream
from jaxrl.training import frame_store, run_axis, sampling, updates
from jaxrl.training.bookmark import Bookmark
from jaxrl.training.regime import Regime
from jaxrl.training.stack import Stack
from jaxrl.training.steppers import host, messages
from jaxrl.types import Batch, Frames, ObservationPart

WIDTH, DISCOUNT, SIDE = 2, 0.5, 2


class Idle(Agent):
    discount: float = DISCOUNT

    def init(self, key, spec):
        return {}


def regime_of(stack, envs=1, side=SIDE, **others):
    spec = Spec.create((ObservationPart((), (side, side)),), [-1], [1])
    spec = dataclasses.replace(spec, frames=Frames(stack, (0,)))
    return Regime(spec, 8, 1, 1, "float32", num_envs=envs, **others)


def new_stack(regime, capacity, step=0):
    stack = Stack(Idle(), regime, WIDTH, capacity)
    stack.step = step
    for slot in range(WIDTH):
        stack.admit(slot, slot, Idle(), None)
    return stack


def play(rng, stack, longest, colours, pads_with_zeros, frame_bytes=SIDE**2):
    """Yields one environment's transitions for ever. With few `colours`, frames repeat."""

    def frame():
        return rng.integers(colours, size=frame_bytes, dtype=np.uint8)

    def begin(first):
        return np.stack([*[0 * first if pads_with_zeros else first] * (stack - 1), first])

    while True:
        before, length = begin(frame()), rng.integers(1, longest + 1)
        for time in range(1, length + 1):
            # An end that is not `done` is a lost life, and a break is an inexact resume.
            ends, is_break = rng.random() < (0.5 if time == length else 0.1), rng.random() < 0.1
            after = np.stack([*before[1:], frame()])
            after = begin(after[-1]) if ends and time < length else after
            done = time == length and not is_break
            yield Batch(before, rng.normal(size=1), rng.normal(), not ends, done, after)
            before = after


def take_step(stack, transitions):
    """Stores a transition from each environment, as `HostStepper` does."""
    stack.make_room_for_frames()
    stack.step += 1
    batch = Batch(*map(np.array, zip(*transitions, strict=True)))
    step = stack.frame_store.number(batch, list(range(WIDTH)))
    sent = messages.join(step, batch.next_observations, WIDTH)
    stack.learners = host.store(
        stack.learners, sent, step=np.int32(stack.step), regime=stack.regime
    )


def saved_and_loaded(stack, capacity, first_saved, piece):
    """A new stack, from pieces of a checkpoint. The oldest may hold overwritten rows too."""
    loaded, inserted = new_stack(stack.regime, capacity, stack.step), stack.step * envs_of(stack)
    for slot in range(WIDTH):
        earlier = [
            (n, x) for n, x in first_saved[slot] if n + len(x["dones"]) > inserted - capacity
        ]
        start = earlier[-1][0] + len(earlier[-1][1]["dones"]) if earlier else inserted - capacity
        for first in range(max(start, 0), inserted, piece):
            earlier.append((first, stack.replay(slot).read(first, min(first + piece, inserted))))
        first_saved[slot] = earlier
        loaded.load_replay(slot, earlier)
    return loaded


def envs_of(stack):
    return stack.regime.num_envs


@functools.partial(run_axis.over_runs, static=["regime"])
def every_row(learner, *, step, regime):
    rows = np.arange(len(learner.buffer.rewards))
    guess = Draw(buffer=(rows + step) % len(rows))  # right for some rows and steps, and else wrong
    return sampling.batch_of(learner, Draw(buffer=rows), step, regime, None, upcoming=guess)


def seen(stored):
    """An observation as an agent gets it: `(height, width, stack)`."""
    return np.stack([frame.reshape(SIDE, SIDE) for frame in stored], axis=-1)


def oracle(history, number, regime):
    """Transition `number` of a run, joined with those that follow it, one step at a time."""
    first = last = history[number]
    reward, factor = first.rewards, 1.0
    for _ in range(regime.n_step - 1):
        number += regime.num_envs
        if last.dones or not last.masks or number >= len(history):
            break
        last, factor = history[number], factor * DISCOUNT
        reward += factor * last.rewards
    before, after = seen(first.observations), seen(last.next_observations)
    return Batch(before, first.actions, reward, factor * last.masks, last.dones, after)


def assert_holds(stack, histories, capacity):
    rows = jax.device_get(every_row(stack.learners, step=np.int32(stack.step), regime=stack.regime))
    for slot, history in enumerate(histories):
        numbers = np.arange(max(len(history) - capacity, 0), len(history))
        expected = zip(*(oracle(history, n, stack.regime) for n in numbers), strict=True)
        for ours, theirs in zip(rows, expected, strict=True):
            np.testing.assert_allclose(ours[slot, numbers % capacity], theirs, atol=1e-5)


@pytest.fixture
def growing_once(monkeypatch):
    """Makes rings on the device grow to one size, so that the examples share compilations."""
    real = frame_store.FrameStore._at_least

    def at_least(self, rings, size):
        return real(self, rings, size if size <= self._size or self._on_host else 400)

    monkeypatch.setattr(frame_store.FrameStore, "_at_least", at_least)


CASES = {
    "plain": (regime_of(3), 24),
    "windows": (regime_of(4, envs=2, n_step=3), 41),
    "unstacked": (regime_of(1, envs=3), 20),
    "host": (regime_of(3, envs=2, n_step=2, frames_on_host=True), 31),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.usefixtures("growing_once")
def test_every_row_is_the_oracles_through_wrapping_growth_and_checkpoints(case):
    regime, capacity = CASES[case]

    @settings(max_examples=15, deadline=None, database=None)
    @given(
        seed=st.integers(0, 2**31),
        longest=st.tuples(*[st.sampled_from([1, 2, 6, 40])] * WIDTH),
        colours=st.sampled_from([1, 2, 256]),
        pads_with_zeros=st.booleans(),
        resumes=st.sets(st.integers(1, 60), max_size=3),
        piece=st.integers(1, 20),
    )
    def check(seed, longest, colours, pads_with_zeros, resumes, piece):
        rng, depth, envs = np.random.default_rng(seed), regime.spec.frames.stack, regime.num_envs
        games = [play(rng, depth, x, colours, pads_with_zeros) for x in np.repeat(longest, envs)]
        stack, histories, saved = new_stack(regime, capacity), [[], []], [[], []]
        for step in range(1, 61):
            transitions = [next(game) for game in games]
            take_step(stack, transitions)
            for env, transition in enumerate(transitions):
                histories[env // envs].append(transition)
            if step in resumes:
                stack = saved_and_loaded(stack, capacity, saved, piece)
            if step in resumes or step % 3 == 0:
                assert_holds(stack, histories, capacity)

    check()


def test_a_step_that_is_taken_back_leaves_the_oldest_rows_whole():
    regime, capacity = CASES["plain"]
    games = [play(np.random.default_rng(slot), 3, 1, 256, True) for slot in range(WIDTH)]
    stack, histories = new_stack(regime, capacity), [[], []]
    for _ in range(40):
        transitions = [next(game) for game in games]
        bookmark = Bookmark(stack)
        take_step(stack, transitions)
        if stack.step > 1:
            taken = run_axis.copy(stack.learners), stack.step
            bookmark.restore()
            assert_holds(stack, histories, capacity)
            stack.learners, stack.step = taken
        for history, transition in zip(histories, transitions, strict=True):
            history.append(transition)
    assert stack.learners.frames.rows.shape[1] > frame_store.first_size(regime, capacity)


def test_rows_drawn_by_priority_have_their_own_frames():
    regime = regime_of(3, sampler=Prioritized(0.6, 0.4, 10, 24))
    games = [play(np.random.default_rng(slot), 3, 40, 256, False) for slot in range(WIDTH)]
    stack, by_action = new_stack(regime, 24), {}
    for _ in range(30):
        transitions = [next(game) for game in games]
        take_step(stack, transitions)
        by_action |= {np.float32(x.actions[0]): x for x in transitions}

    def draw(learner):
        return updates.Updater(learner, 30, regime, None).draw(0, learner.priorities)[1]

    drawn = jax.device_get(run_axis.over_runs(draw)(stack.learners))
    assert drawn.weights.shape == (WIDTH, 8)
    for batch in (jax.tree.map(np.concatenate, drawn), stack.sample(Stream.DIAGNOSTICS, 8)[1]):
        for before, action, *_, after in zip(*batch[:6], strict=True):
            np.testing.assert_array_equal(before, seen(by_action[action[0]].observations))
            np.testing.assert_array_equal(after, seen(by_action[action[0]].next_observations))


def test_a_checkpoint_holds_each_new_frame_once_and_only_the_stack_before_them():
    regime, capacity = CASES["plain"]
    stack = new_stack(regime, capacity)
    frames = np.random.default_rng(0).integers(256, size=(23, 4), dtype=np.uint8)
    for n in range(20):
        one = Batch(frames[n : n + 3], np.zeros(1), 0, True, False, frames[n + 1 : n + 4])
        take_step(stack, [one] * WIDTH)
    np.testing.assert_array_equal(stack.replay(1).read(12, 20)["frames"], frames[12:])


@pytest.mark.parametrize("updates_per_step", [1, 2])
def test_the_host_gathers_nearly_all_of_a_batch_before_it_is_asked_for(
    monkeypatch, updates_per_step
):
    regime = dataclasses.replace(CASES["host"][0], updates_per_epoch=updates_per_step)
    stack, hits, real = new_stack(regime, 200), [], HostRing.read_ahead

    def counting(ring, numbers, upcoming):
        if ring._prefetched and stack.step > 20:
            hits.append((ring._prefetched.numbers == numbers).mean())
        return real(ring, numbers, upcoming)

    def draw(learner, *, number, step):
        return updates.Updater(learner, step, regime, None).draw(number, None)[1]

    monkeypatch.setattr(HostRing, "read_ahead", counting)
    draw = run_axis.over_runs(draw)
    games = [play(np.random.default_rng(env), 3, 40, 256, False) for env in range(2 * WIDTH)]
    for step in range(1, 41):
        take_step(stack, [next(game) for game in games])
        for number in range(regime.updates_before(step), regime.updates_before(step + 1)):
            jax.block_until_ready(draw(stack.learners, number=number, step=step))
    # Only rows whose window reaches the newest step, 4 of 40 or more, can be guessed wrongly.
    assert np.mean(hits) > 0.85


def test_a_step_never_copies_the_ring():
    regime = regime_of(3, side=32)

    class Summing(Idle):
        def update(self, state, batch, key, step):
            return state, {"loss": batch.observations.sum() + batch.next_observations.sum() + 0.0}

        def explore(self, state, observations, key):
            return np.zeros(1, np.float32)

    for width in (1, 2):
        learners = Stack(Summing(), regime, width, 4000).learners
        memory = host.trace(learners, regime, None, False).lower().compile().memory_analysis()
        ring = learners.frames.rows.nbytes
        assert memory.alias_size_in_bytes > ring > 10 * memory.temp_size_in_bytes
