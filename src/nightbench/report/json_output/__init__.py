"""What `--format json` prints. docs/json.md has every field, and scripts rely on them.

So these are records of their own: ours may change, and these may only gain fields.
"""
