import pytest


@pytest.fixture
def run_batch(command, card, engine):
    """Run `batch --json` on `card` with the fake engine."""

    def run_command(*options, output_directory="out"):
        return command("batch", card, "-o", output_directory, "--json", *options)

    return run_command
