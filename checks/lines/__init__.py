"""Which lines of a commit cause a finding? Its diff in parts, and the search among them."""
