"""Merging of the `Feature` objects."""

import pytest

from coffer.lsp.feature import Feature, merge_features
from coffer.lsp.features import organizer, sidebar, sync


def test_merge_features_preserves_list_order():
    merged = merge_features([sync.FEATURE, organizer.FEATURE, sidebar.FEATURE])
    assert merged.tree_roots == [sync.list_sync_roots, organizer.list_proposal_roots, sidebar.list_store_roots]


@pytest.mark.parametrize(
    "field_name", ["handlers", "commands", "store_views", "namespace_views", "tree_branches", "search_sources"]
)
def test_merge_features_raises_on_duplicate_key(field_name):
    features = [Feature(**{field_name: {"duplicate-key": handler}}) for handler in (str, repr)]
    with pytest.raises(ValueError, match="duplicate-key"):
        merge_features(features)
