"""The mapper: how one op runs, wherever its operands live and whatever its user has pinned."""
