"""Arrays on a device: their layouts and overlap, and their way in and out of other libraries."""

from dualk.arrays import pickling  # noqa: F401 (it tells pickle how to store them)
