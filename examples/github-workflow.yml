# For a project with its kernels in my_kernels.py and its cases in cases/.
# Copy this to .github/workflows/, and set the repository variable OPRUN_SOURCE to the wheel or
# git URL that you install oprun from.
name: kernels
on: pull_request

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 2
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - run: pip install "$OPRUN_SOURCE"
        env:
          OPRUN_SOURCE: ${{ vars.OPRUN_SOURCE }}
      - uses: actions/cache@v6
        with:
          path: ~/.cache/oprun
          key: oprun-${{ github.run_id }}
          restore-keys: oprun-

      - name: Recorded cases
        run: >
          oprun verify-all cases --device my_kernels.py
          --junit reports/cases.xml --html reports/cases.html --markdown "$GITHUB_STEP_SUMMARY"
      - name: Generated calls
        run: oprun fuzz all --device my_kernels.py -o reports/failures --html reports/fuzz.html
      - name: No slower than the base branch, timed side by side on this runner
        run: |
          git show HEAD^1:my_kernels.py > base_kernels.py
          oprun bench all --device my_kernels.py --against base_kernels.py --html reports/speed.html

      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: oprun-reports
          path: reports
