"""Tools that test an op, dualk's or your own, against its reference."""

from dualk.testing.sampler import Sampler
from dualk.testing.samples import Refusal, Sample, Suite
from dualk.testing.trials import check, check_refusal

__all__ = ["Refusal", "Sample", "Sampler", "Suite", "check", "check_refusal"]
