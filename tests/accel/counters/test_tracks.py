import itertools
import random

import pytest

from tilespad.accel.counters.tracks import Track


def test_a_long_repeat_shows_how_busy_each_stretch_was():
    """Busy for 3 cycles in every 10."""
    track = Track("core0.load")
    track.add(2, 5, 64)
    track.repeat(track.since(0, 0), 10, 10**6)
    opening = list(itertools.islice(track.unrolled(), 24))
    assert opening == [(2 + 10 * n, 5 + 10 * n, 3, 64, 0) for n in range(24)]
    assert (track.end, track.busy_cycles) == (10**7 + 5, 3 * (10**6 + 1))
    spans = track.spans(300)
    assert 200 < len(spans) <= 300
    assert sum(busy for _, _, busy in spans) == track.busy_cycles
    assert all(abs(busy - 0.3 * (end - start)) <= 3 for start, end, busy in spans)


def nested(rng, track, commands, depth):
    """Adds loops of random commands to the track as repeats, and to the list one by one."""
    for _ in range(rng.randint(1, 3)):
        if not depth or rng.random() < 0.3:
            start = track.end + rng.randint(0, 9)
            commands.append((start, start + rng.randint(1, 9), rng.randint(0, 99)))
            track.add(*commands[-1])
            continue
        before, count = (track.end, track.busy_cycles), len(commands)
        nested(rng, track, commands, depth - 1)
        body, times = commands[count:], rng.randint(1, 6)
        period = track.end - body[0][0] + rng.randint(0, 30)
        track.repeat(track.since(*before), period, times)
        shifts = range(period, (times + 1) * period, period)
        commands += [(a + shift, b + shift, size) for shift in shifts for a, b, size in body]


@pytest.mark.parametrize("seed", range(25))
def test_repeats_within_repeats_stand_for_the_very_commands(seed):
    track, commands = Track("core0.load"), []
    nested(random.Random(seed), track, commands, depth=3)
    assert [(a, b, size) for a, b, _, size, _ in track.unrolled()] == commands
    for start, end, busy in track.spans(40):
        assert busy == sum(max(0, min(b, end) - max(a, start)) for a, b, _ in commands)


def test_every_stage_keeps_its_first_commands_and_the_sum_stays_exact():
    track, starts = Track("core0.vector"), []
    for _ in range(20):
        track.begin()
        starts.append(track.end + 5)
        for _ in range(3000):
            track.add(track.end + 5, track.end + 12)
    entries = track.thinned(2000)
    assert len(entries) <= 2000 < len(track.entries) < 20_000
    assert sum(entry[2] for entry in entries) == 20 * 3000 * 7
    assert {
        (start + 12 * n, start + 12 * n + 7, 7, 0, 0) for start in starts for n in range(50)
    } <= {*entries}
