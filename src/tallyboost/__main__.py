"""`python -m tallyboost`."""

from tallyboost.cli import main

if __name__ == "__main__":
    main()
