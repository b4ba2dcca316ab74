"""The one reader and writer of the user's tables."""

from fedsocial_common.data.tables.features import read_features, read_item_features
from fedsocial_common.data.tables.files import STANDARD_INPUT, Sites
from fedsocial_common.data.tables.interactions import Period, read_interactions
from fedsocial_common.data.tables.opening import name_of
from fedsocial_common.data.tables.readers import (
    read_item_names,
    read_labels,
    read_links,
    read_names,
    read_questions,
    require_shared_ids,
)
from fedsocial_common.data.tables.table import Source
from fedsocial_common.data.tables.times import moment
from fedsocial_common.data.tables.writers import write_data, write_names, write_table

__all__ = [
    "STANDARD_INPUT",
    "Period",
    "Sites",
    "Source",
    "moment",
    "name_of",
    "read_features",
    "read_interactions",
    "read_item_features",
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
