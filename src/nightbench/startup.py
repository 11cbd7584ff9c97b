"""What nightbench's own programs do first. A process that measures keeps Python's defaults."""

import atexit
import gc

NEW_OBJECTS_PER_COLLECTION = 50_000


def collect_garbage_less() -> None:
    """Airflow and Great Expectations make millions of objects as they are imported.

    Python's default walks them again and again, and once more at exit, for a third of the time.
    """
    gc.set_threshold(NEW_OBJECTS_PER_COLLECTION)
    atexit.register(gc.freeze)
