"""Recordings, and their way: calls → entries → dependences → batches → steps → replays."""

from dualk.recording.host_calls import call_on_host
from dualk.recording.replay import Recording, record

__all__ = ["Recording", "call_on_host", "record"]
