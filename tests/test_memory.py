from itertools import pairwise

import pytest

import dualk
from dualk import memory
from dualk.bounded import BoundedCache
from dualk.host import NumpyDevice

MIB = 1 << 20


@pytest.fixture
def fresh():
    return NumpyDevice()


def test_small_arrays_share_a_slab_and_no_bytes(fresh):
    arrays = [dualk.empty(size, device=fresh) for size in range(1, 2000)]
    assert len({array.place.buffer for array in arrays}) == 1
    bounds = sorted(array.bounds for array in arrays)
    assert all(end <= start for (_, end), (start, _) in pairwise(bounds))


def test_memory_is_reused_only_when_its_last_view_is_gone(fresh):
    array = dualk.empty(1000, device=fresh)
    address, view = array.place.address, array[10:]
    del array
    other = dualk.empty(1000, device=fresh)
    assert other.place.address != address
    del view
    assert dualk.empty(990, device=fresh).place.address == address


def test_idle_memory_stays_bounded_as_sizes_change(fresh):
    for size in range(5, 200):
        dualk.empty(size * MIB, "u1", device=fresh)
        assert fresh.pool.reserved <= memory.IDLE_ALLOWANCE + 2 * size * MIB
    fresh.pool.release()
    assert fresh.pool.reserved == 0


def test_out_of_memory_frees_the_pool_and_tries_again(fresh, monkeypatch):
    allocate = fresh.allocate

    def scarce(nbytes):
        if fresh.pool.reserved + nbytes > 100 * MIB:
            raise MemoryError
        return allocate(nbytes)

    monkeypatch.setattr(fresh, "allocate", scarce)
    dualk.empty(60 * MIB, "u1", device=fresh)
    kept = dualk.empty(80 * MIB, "u1", device=fresh)
    with pytest.raises(MemoryError):
        dualk.empty(30 * MIB, "u1", device=fresh)
    del kept
    assert dualk.empty(30 * MIB, "u1", device=fresh).size == 30 * MIB


def test_bounded_cache_drops_its_oldest():
    cache = BoundedCache(max_entries=3, max_bytes=100)
    for key in "abcd":
        cache.put(key, key, 10)
    assert [cache.get(key) for key in "abcd"] == [None, "b", "c", "d"]
    cache.put("e", "e", 85)
    assert [cache.get(key) for key in "bcde"] == [None, None, "d", "e"]
    cache.put("f", "f", 1000)
    assert [cache.get(key) for key in "def"] == [None, None, "f"]
