"""`python -m tilespad`."""

from tilespad._cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
