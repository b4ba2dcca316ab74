"""The one reader and writer of the user's tables."""

from fedsocial_common.data.tables.readers import (
    read_features,
    read_interactions,
    read_item_names,
    read_labels,
    read_links,
    read_names,
    read_questions,
    require_shared_ids,
)
from fedsocial_common.data.tables.table import Source
from fedsocial_common.data.tables.writers import write_data, write_names, write_table

__all__ = [
    "Source",
    "read_features",
    "read_interactions",
    "read_item_names",
    "read_labels",
    "read_links",
    "read_names",
    "read_questions",
    "require_shared_ids",
    "write_data",
    "write_names",
    "write_table",
]
