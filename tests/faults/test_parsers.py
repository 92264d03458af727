import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.faults.parsers import PARSERS


@pytest.mark.parametrize("parser", PARSERS)
@given(data=st.data())
def test_parser_invariants_hold_for_sample_with_random_splice(parser, data):
    check_invariants, samples = PARSERS[parser]
    sample = data.draw(st.sampled_from(samples))
    start, end = sorted(data.draw(st.integers(0, len(sample))) for _ in range(2))
    check_invariants(sample[:start] + data.draw(st.text()) + sample[end:])
