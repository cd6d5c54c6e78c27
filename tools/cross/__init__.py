"""Builds the library for other platforms from Linux, and runs those builds in emulators."""
