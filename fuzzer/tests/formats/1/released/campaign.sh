#!/usr/bin/env bash
# The steps that make the sample campaign, in the working folder, with the `squall` that is on the path.
#   build    compiles sources/ into build/
#   write    makes squall-out/ and the farm's store/, and saves what Squall says about them in expected/
#   resume   gives each fuzzed target of squall-out/ its program in build/, and runs the corpus and the findings once
set -euo pipefail

build() {
    mkdir -p build/data
    squall cc -g -fsanitize=fuzzer sources/harness.c -o build/harness "$@"
    squall cc -g -fno-sanitize=all sources/reader.c -o build/reader
    squall cc -g sources/allocator.c -o build/allocator
    squall cc -g -DSEVEN=14 sources/sum.c -o build/sum
    cc -g -DSEVEN=7 sources/sum.c -o build/reference
    cc -g sources/reader.c -o build/external
    cc -g sources/saver.c -o build/data/saver
    echo "the old notes" >build/data/notes
}

# Runs a command of Squall's that is expected to report findings, which it does with exit status 1.
failing() {
    local status=0
    squall "$@" || status=$?
    [ $status = 1 ] || { echo "squall $* exited with $status" >&2; return 2; }
}

# Makes a folder with one seed for each word, and prints its name.
seeds() {
    local word folder=build/seeds-$1
    mkdir -p "$folder"
    for word in "$@"; do printf %s "$word" >"$folder/$word"; done
    echo "$folder"
}

fuzz() { failing run -j 1 --rng-seed 1 "$@"; }

id_of() { squall findings | awk -v title="$1" 'index($0, title) { print $1 }'; }

write() {
    build -DBEFORE_THE_FIX
    echo '"overflow"' >build/words.dict
    fuzz --runs 0 --timeout 200ms --dict build/words.dict -i "$(seeds arm fire leak overflow repaired spin wrap)" -- build/harness
    build
    fuzz --runs 0 --store store -- build/harness
    fuzz --runs 200 -i "$(seeds n y)" -- build/reader
    fuzz --runs 500 --faults memory --store store -- build/allocator
    fuzz --runs 200 -i "$(seeds 12 1273)" --against build/reference -- build/sum
    failing triage -j 1 "$(seeds null)" -- build/external
    (
        cd build/data
        failing stress -j 1 -C ../../squall-out --faults process --check 'test -s notes' -- ./saver overwrite
        failing stress -j 1 -C ../../squall-out --faults power --check 'test -s notes || test -s moved' -- ./saver move
        failing stress -j 1 -C ../../squall-out --faults memory -- ./saver buffer
    )
    squall mark "$(id_of 'memory-leak in leak')" known --note 'reported upstream'

    mkdir expected
    squall status --json >expected/status.json
    squall findings --json >expected/findings.json
    # A store does not record when a finding was last seen, so that field is only the time of reading.
    squall findings --json --store store | grep -v '"last_seen":' >expected/findings-in-store.json
    failing replay --json >expected/replay.json
    for id in $(squall findings | awk 'NR > 1 { print $1 }'); do
        squall show --json "$id" >"expected/show-$id.json"
    done
}

resume() {
    fuzz --runs 0 -- build/harness
    fuzz --runs 0 -- build/reader
    fuzz --runs 0 --faults memory -- build/allocator
    fuzz --runs 0 --against build/reference -- build/sum
    fuzz --runs 0 -- build/external
}

case ${1-} in
    build | write | resume) "$1" ;;
    *) echo "usage: campaign.sh build | write | resume" >&2; exit 2 ;;
esac
