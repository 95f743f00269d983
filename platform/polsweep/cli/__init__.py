"""The commands. They parse and print; the logic lives in the packages below."""
