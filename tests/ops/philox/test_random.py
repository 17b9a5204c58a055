"""random against Philox's published vectors, its documented mapping, and its distributions."""

import math

import numpy as np
import pytest
from scipy import stats

import dualk
from dualk import ops
from dualk.arrays import dtypes
from dualk.ops.philox.generator import philox, random_values
from dualk.testing import check
from tests.ops.philox.samples import call

KNOWN_ANSWERS = [
    "00000000 00000000 00000000 00000000 00000000 00000000 6627e8d5 e169c58d bc57ac4c 9b00dbd8",
    "ffffffff ffffffff ffffffff ffffffff ffffffff ffffffff 408f276d 41c83b0e a20bc7c6 6d5451fd",
    "243f6a88 85a308d3 13198a2e 03707344 a4093822 299f31d0 d16cfe09 94fdcceb 5001e420 24126ea1",
]
"""The lines for philox4x32 with 10 rounds in Random123's kat_vectors: counter, key and block."""
ZEROS, _, DIGITS = ([int(word, 16) for word in line.split()] for line in KNOWN_ANSWERS)


def drawn(device, size, dtype="float32", *arguments, **options):
    if device.kind == "simulator" and size > 1000:
        pytest.skip("too large for a simulator")
    out = dualk.empty(size, dtype, device=device)
    assert ops.random(out, *arguments, **options) is out
    return out.numpy().astype(np.float64)


@pytest.mark.parametrize("line", KNOWN_ANSWERS)
def test_the_published_vectors(line):
    words = [int(word, 16) for word in line.split()]
    assert [*map(int, philox(words[:4], words[4:6]))] == words[6:]


def test_where_place_counter_and_seed_go():
    block, counter, seed = (DIGITS[k] | DIGITS[k + 1] << 32 for k in (0, 2, 4))
    places = range(4 * block, 4 * block + 4)
    values, _ = random_values(places, np.dtype(np.float32), False, seed, counter)
    assert values.tolist() == [(word >> 8) / 2**24 for word in DIGITS[6:]]


@pytest.mark.parametrize(("dtype", "bits"), [*zip(dtypes.FLOATS, (11, 8, 24, 53), strict=True)])
def test_uniform_values_are_the_highest_bits(device, dtype, bits):
    a, b, c, d = ZEROS[6:]
    draws = [a << 32 | b, c << 32 | d] if bits > 32 else [word << 32 for word in ZEROS[6:]]
    assert drawn(device, len(draws), dtype).tolist() == [(w >> 64 - bits) / 2**bits for w in draws]


def test_normal_values_are_box_mullers(device):
    expected = []
    for first, second in ZEROS[6:8], ZEROS[8:]:
        radius, angle = math.sqrt(-2 * math.log(first / 2**32)), math.tau * second / 2**32
        expected += radius * math.cos(angle), radius * math.sin(angle)
    np.testing.assert_allclose(drawn(device, 4, "float32", "normal"), expected, atol=3e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("name", "law"), [("uniform", stats.uniform), ("normal", stats.norm)])
def test_moments_tails_and_independence(device, name, law, dtype):
    """Each figure is within five standard errors."""
    size = 1 << 20
    values = drawn(device, size, dtype, name, seed=5)
    for power in 1, 2, 3, 4:
        spread = math.sqrt((law.moment(2 * power) - law.moment(power) ** 2) / size)
        assert abs((values**power).mean() - law.moment(power)) < 5 * spread
    for share in 0.3, 1e-2, 1e-4:
        for count in (values < law.ppf(share)).sum(), (values > law.isf(share)).sum():
            assert abs(count - share * size) < 5 * math.sqrt(share * size)
    others = [
        drawn(device, size, dtype, name, seed=6),
        drawn(device, size, dtype, name, seed=5, counter=1),
    ]
    for other in *others, np.roll(values, 1), np.roll(values, 4):
        assert abs(np.corrcoef(values, other)[0, 1]) < 5 / math.sqrt(size)


@pytest.mark.parametrize("dtype", dtypes.NARROW_FLOATS)
def test_narrow_uniform_values_never_round_to_one(device, dtype):
    levels = 2 << dtypes.float_limits(dtype).nmant
    assert np.unique(drawn(device, 50_000, dtype)).tolist() == (np.arange(levels) / levels).tolist()


def test_each_replay_reads_the_counter(device):
    out, counter = dualk.empty(6, device=device), dualk.zeros((), "int32", device=device)
    with dualk.record(device) as step:
        ops.random(out, seed=3, counter=counter)
        ops.reset(counter, 1, inc=True)
    for count in range(3):
        step()
        assert out.numpy().tolist() == drawn(device, 6, seed=3, counter=count).tolist()


def test_a_new_seed_needs_no_new_plan(device):
    out = dualk.empty(6, device=device)
    calls = (dualk.Op.of(ops.random).prepare_call(out, seed=n, counter=-n) for n in (1, 2**63))
    assert len({each.plan() for each in calls}) == 1


@pytest.mark.thorough
@pytest.mark.parametrize("counter", dtypes.INTEGERS)
@pytest.mark.parametrize("dtype", dtypes.NARROW_FLOATS)
def test_counters_of_every_dtype(device, counter, dtype):
    def arguments(s):
        return call(s.poisoned(99), distribution="normal", counter=s.random(dtype=counter))

    assert check("random", arguments, dtype, device)
