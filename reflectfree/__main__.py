"""`python -m reflectfree`."""

from reflectfree.cli import main

if __name__ == "__main__":
    main()
