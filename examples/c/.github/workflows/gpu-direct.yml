# Runs a project's GPU-direct tests in peerbuf's guest, with no GPU and no NIC.
#
# Set two repository variables: PEERBUF_REPOSITORY to peerbuf's git URL, and PEERBUF_REVISION to the
# hash of a commit. Only the first run with each commit builds Linux.
name: GPU-direct

on: [push, pull_request]

permissions:
  contents: read

env:
  PEERBUF_REPOSITORY: ${{ vars.PEERBUF_REPOSITORY }}
  PEERBUF_REVISION: ${{ vars.PEERBUF_REVISION }}
  PEERBUF_PROFILE: fast

jobs:
  bundle:
    runs-on: ubuntu-24.04
    steps:
      - id: cache
        uses: actions/cache@v4
        with:
          path: ${{ runner.temp }}/peerbuf
          key: peerbuf-${{ env.PEERBUF_REVISION }}-${{ env.PEERBUF_PROFILE }}
          lookup-only: true

      - name: Build peerbuf and its bundle
        if: steps.cache.outputs.cache-hit != 'true'
        run: |
          sudo sysctl --ignore kernel.apparmor_restrict_unprivileged_userns=0
          cargo install --locked --git "$PEERBUF_REPOSITORY" --rev "$PEERBUF_REVISION" \
            --root "$RUNNER_TEMP/peerbuf" peerbuf
          "$RUNNER_TEMP/peerbuf/bin/peerbuf" bundle --profile "$PEERBUF_PROFILE" \
            "$RUNNER_TEMP/peerbuf/guest.bundle"

  test:
    needs: bundle
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4

      - uses: actions/cache/restore@v4
        with:
          path: ${{ runner.temp }}/peerbuf
          key: peerbuf-${{ env.PEERBUF_REVISION }}-${{ env.PEERBUF_PROFILE }}
          fail-on-cache-miss: true

      - name: Allow the sandbox and KVM
        run: |
          sudo sysctl --ignore kernel.apparmor_restrict_unprivileged_userns=0
          if [ -e /dev/kvm ]; then sudo chmod a+rw /dev/kvm; fi

      # For a CUDA program, add: --gpu-api cuda --moves 20ms
      - name: Build and test in the guest
        run: |
          "$RUNNER_TEMP/peerbuf/bin/peerbuf" run --bundle "$RUNNER_TEMP/peerbuf/guest.bundle" \
            --require-dmabuf --share . -- sh -ec '
              cmake -G Ninja -B build
              cmake --build build
              ctest --test-dir build --output-on-failure --output-junit junit.xml'

      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: junit
          path: build/junit.xml
