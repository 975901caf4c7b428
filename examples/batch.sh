#!/bin/sh
# Clean a whole card into JPEGs: show the sets, process them, and name the report.
#
#     examples/batch.sh [CARD [OUTPUT [JOBS]]]
#
# With no CARD it uses the bundled examples. JOBS above 1 needs GNU parallel.
set -eu

card=${1:-$(dirname "$0")}
output=${2:-cleaned}
jobs=${3:-1}

# An unreadable file gives exit code 1, which is no reason not to process the others.
reflectfree batch --dry-run -- "$card" || [ $? -eq 1 ]

if [ "$jobs" -eq 1 ]; then
    reflectfree batch --format jpg -o "$output" -- "$card"
else
    # The names travel in the environment, as parallel would expand any {} in them.
    export card output jobs
    seq "$jobs" | parallel --jobs "$jobs" \
        'reflectfree batch --format jpg --shard {}/"$jobs" -o "$output" -- "$card"'
fi

printf 'Open %s/report.html\n' "$output"
