"""The tables and the conclusion as a page, a brief, exports and terminal text."""
