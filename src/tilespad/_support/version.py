"""The program's version, and that of the files it saves."""

VERSION = "0.1.0"
FORMAT = 2
