"""From a culprit to its lines, and to a patch that is measured to undo them."""
