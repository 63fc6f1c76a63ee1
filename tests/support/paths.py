from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[2]
EXAMPLES = CHECKOUT / "examples/traces"
SHARED = CHECKOUT.parent / "shared"
TRACES = SHARED / "traces"

needs_real_traces = pytest.mark.skipif(not TRACES.is_dir(), reason="the public traces are not in ../shared/traces")

# Each real job, and each file that belongs to no job.
REAL_INPUTS = sorted([*TRACES.glob("jobs/*"), *TRACES.glob("pairs/*/*"), *TRACES.glob("single/*")])
MLU = TRACES / "jobs/mlu-8rank"
