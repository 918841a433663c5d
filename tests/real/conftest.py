"""The order in which `make test` hands its files to the workers."""

from collections import Counter
from pathlib import Path


def pytest_collection_modifyitems(items):
    """Start the files on real pins first, and then the others, those with the most tests first.

    A real file has few tests but takes minutes, so at the end it would leave the other cores idle.
    """
    sizes = Counter(item.path for item in items)
    items.sort(key=lambda item: (item.path.parent != Path(__file__).parent, -sizes[item.path]))
