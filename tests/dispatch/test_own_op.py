"""An op from outside the package. Its samples run with the other ops', from `SUITES`."""

import numpy as np
import pytest

import dualk
from dualk import Op, ops
from examples import outer_product
from examples.outer_product import outer


@pytest.fixture
def pair(device):
    return [dualk.asarray(np.arange(n, dtype=np.float32), device=device) for n in (3, 4)]


def test_it_is_dispatched(device, pair):
    wanted = 2 * np.outer(range(3), range(4))
    for variant in ops.variants("outer", *pair):
        np.testing.assert_array_equal(outer(*pair, alpha=2, variant=variant).numpy(), wanted)
    on_host = outer(*(each.numpy() for each in pair), alpha=2, device=device)
    np.testing.assert_array_equal(on_host, wanted.astype(np.float32), strict=True)


def test_it_is_recorded_in_order_with_other_ops(device, pair):
    with dualk.record(device) as step:
        ops.reset(pair[0], 1, inc=True)
        total = ops.reduce(outer(*pair))
    step(times=2)
    assert float(total) == (2 + 3 + 4) * 6
    assert [row.op for row in step.profile()] == ["reset", "outer", "reduce"]


def test_it_is_tuned(pair):
    tuning = dualk.tune(outer, *pair, alpha=3)
    assert tuning.kind == "x=float32[3] y=float32[4]"
    assert set(tuning.seconds) == set(ops.variants("outer", *pair))
    assert ops.variants("outer", *pair)[0] == tuning.variant


def define(function, **changes):
    parts = {name: getattr(outer_product, name) for name in ("prepare", "reference", "cost")}
    return Op(function, **parts, **changes)


def test_a_new_option_counts_for_tuning_by_its_value():
    def blur(x, radius=1, mode="wrap", device=None, variant=None): ...

    key = define(blur).tuning_key({"x": np.ones(100, "f4"), "radius": (2, 3), "mode": "edge"})
    assert key == "x=float32[128] radius=(2,3) mode=edge"


def test_wrong_definitions(pair):
    def copy(src, dst, device, variant): ...

    def unfinished(x, y, alpha, out, device=None, variant=None): ...

    with pytest.raises(ValueError, match=r"an op 'copy' already, in dualk\.ops"):
        define(copy)
    with pytest.raises(TypeError, match="must be device and variant"):
        define(lambda x: None)
    with pytest.raises(ValueError, match="tuning_key names z"):
        define(unfinished, tuning_key={"z": str})
    with pytest.raises(ValueError, match="has variants for cuda already"):
        Op.of(outer).register("cuda", list)
    if pair[0].device.backend != "numpy":
        with pytest.raises(NotImplementedError, match="unfinished has no kernels for"):
            define(unfinished).run(*pair, 1, None, None, None)
