"""`download`: fetch the backbone before its first use."""

from pathlib import Path

import click

from reflectfree.cli.options import PATH, add_quiet_option
from reflectfree.cli.terminal import print_path, show_progress_bar
lazy from reflectfree.models.backbone_download import download_backbone


@click.command(short_help="Download the backbone now, for later use offline.")
@click.option(
    "-o",
    "--output",
    "output_directory",
    type=PATH,
    metavar="DIRECTORY",
    help="Save it here, for use with --backbone. Default: the Hugging Face cache.",
)
@add_quiet_option
def download(output_directory: Path | None, quiet: bool) -> None:
    """Download the backbone, facebook/dinov2-small (88 MB), verify it and print its path.

    The other commands download it on first use. HF_HOME and HF_ENDPOINT select the cache and a
    mirror.
    """
    with show_progress_bar(quiet=quiet) as progress:
        path = download_backbone(output_directory, progress)
    print_path(str(path))
