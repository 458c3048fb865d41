"""`python -m synaptum` is the `synaptum` command."""

from synaptum.cli import main

if __name__ == "__main__":
    main()
