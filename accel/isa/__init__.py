"""The contract between tilers and the machine: types, programs, commands and stages."""
