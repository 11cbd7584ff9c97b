"""What a case takes and returns: the arrays of any framework, and the objects that hold them."""
