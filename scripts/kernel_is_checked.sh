#!/usr/bin/env bash
# Succeeds if the kernel is as it was in the last commit on which qemu and the sanitizers passed.
# That commit is named in .ci/kernel-checked. Where the history cannot tell, it fails.
set -euo pipefail
cd "$(dirname "$0")/.."

inputs=(src/anypad/kernel tests/test_kernel CMakeLists.txt scripts/sanitize.sh scripts/test_arm.sh)
commit=$(cat .ci/kernel-checked 2>/dev/null || true)

# A name such as HEAD would move with the history, and so always match.
if [[ ! $commit =~ ^[0-9a-f]{40,}$ ]] || ! git cat-file -e "$commit^{commit}" 2>/dev/null; then
    echo "The history does not show a commit on which qemu and the sanitizers passed."
    exit 1
fi
if ! git diff --quiet "$commit" -- "${inputs[@]}" ||
    [[ -n $(git ls-files --others --exclude-standard -- "${inputs[@]}") ]]; then
    echo "The kernel has changed since qemu and the sanitizers passed on $commit."
    exit 1
fi
echo "The kernel is unchanged since qemu and the sanitizers passed on $commit."
