"""Clean the bundled flash pair and burst from Python: python examples/script.py [DIRECTORY]"""

import sys
from pathlib import Path

import reflectfree

examples_directory = Path(__file__).parent
output_directory = Path(sys.argv[1] if len(sys.argv) > 1 else "cleaned")
output_directory.mkdir(parents=True, exist_ok=True)

results = [
    reflectfree.flash(
        examples_directory / "flash/ambient.dng", examples_directory / "flash/flash.dng"
    ),
    reflectfree.burst(sorted(examples_directory.glob("burst/frame_*.jpg"))),
]
for result in results:
    height, width, _ = result.transmission.shape
    path = result.save(output_directory / f"{result.mode}.png")
    result.save_comparison(output_directory / f"{result.mode}_compare.jpg")
    print(f"{path}: {width} x {height}, confidence {result.confidence:.0%}")
    for warning in result.warnings:
        print(f"  {warning.message} {warning.advice}")
