"""The most that a data set may hold. docs/own-data.md states these."""

MAX_ROWS = 5_000_000
MAX_BYTES = 10 * 10**9
MAX_DOMAINS = 1000
MAX_CLASSES = 500
MAX_TEXT_LENGTH = 1_000_000
# In characters. A line holds a row, or a part of one.
MAX_LINE_LENGTH = 32 * MAX_TEXT_LENGTH
